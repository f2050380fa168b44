"""A terminal result as the agent's output."""

from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext, ToolDefinition, UserError
from pydantic_core import from_json

from .. import _native


def _text_key(tool: ToolDefinition) -> str | None:
    """The name of its argument, if it has only one and that is a string."""
    properties = tool.parameters_json_schema.get("properties", {})
    if len(properties) != 1:
        return None
    [(key, schema)] = properties.items()
    return str(key) if schema.get("type") == "string" else None


async def submit(ctx: RunContext[Any], value: object) -> None:
    """Gives the value to the output type of its class's name, or else to the first of its kind."""
    tools = ctx.output_tools
    if not tools:
        raise UserError("a terminal tool ended the turn, but the agent has no output type that can take its result")

    def fit(name: str) -> tuple[bool, bool, bool]:
        is_of_its_kind = (_text_key(tools[name]) is not None) == isinstance(value, str)
        return name.endswith(f"_{type(value).__name__}"), is_of_its_kind, is_of_its_kind and name.endswith("_text")

    name = max(tools, key=fit)
    json = _native.encode(value, "result")
    args = from_json(json)
    text_key = _text_key(tools[name])
    outer_key = tools[name].outer_typed_dict_key
    if text_key is not None and not (isinstance(args, dict) and args.keys() == {text_key}):
        args = {text_key: args if isinstance(args, str) else json}
    elif outer_key is not None:
        args = {outer_key: args}
    await ctx.submit_output(name, args)


class Submissions:
    """Lets a nested tool call `ctx.submit_output`. The framework takes output only from a call that the model made."""

    def __init__(self, ctx: RunContext[Any]) -> None:
        self._ctx = ctx
        self.context = replace(ctx, _output_submitter=self)
        """For the nested calls."""
        self.calls: set[str | None] = set()
        """The ids of those that have submitted."""

    @property
    def tools(self) -> dict[str, ToolDefinition]:
        return self._ctx.output_tools

    async def submit(self, ctx: RunContext[Any], tool_name: str, args: dict[str, Any]) -> None:
        await self._ctx.submit_output(tool_name, args)
        self.calls.add(ctx.tool_call_id)

    def record_prepared_tool_defs(self, tool_defs: list[ToolDefinition]) -> None:
        """Only a model request prepares them."""

    def discard_submission(self, tool_call_id: str) -> None:
        if tool_call_id in self.calls and self._ctx._output_submitter is not None:
            self.calls.remove(tool_call_id)
            self._ctx._output_submitter.discard_submission(str(self._ctx.tool_call_id))
