"""The toolset that offers `exec` in place of an agent's tools."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from .._adapter import Conversation, Conversations, Declared
from .._tool import Traits
from .script import Script

# The core checks the arguments of its own tools, and words the error for the model.
ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema())


@dataclass(kw_only=True)
class _OwnTool(ToolsetTool[AgentDepsT]):
    conversation: Conversation
    declared: list[Declared]
    nested: dict[str, ToolsetTool[AgentDepsT]]


def conversation_of(ctx: RunContext[Any], conversations: Conversations) -> Conversation:
    return conversations.get(ctx.conversation_id or str(ctx.run_id))


def _can_be_nested(tool: ToolDefinition) -> bool:
    """Not a tool whose call the framework or the provider has to see in the history, such as `load_capability`."""
    is_for_model = tool.tool_kind is not None or (tool.annotations is not None and bool(tool.annotations.model_facing))
    waits_for_capability = tool.defer_loading and tool.capability_id is not None
    has_native_twin = tool.unless_native is not None or (tool.with_native is not None and not tool.defer_loading)
    return tool.kind != "output" and not (is_for_model or waits_for_capability or has_native_twin)


def _declare(tool: ToolDefinition, all_in_turn: bool) -> Declared:
    traits: Traits = {}
    if tool.sequential or all_in_turn:
        traits["barrier"] = True
    if tool.defer_loading:
        traits["deferred"] = True
    if tool.annotations is not None and tool.annotations.read_only:
        traits["read_only"] = True
    return Declared(tool.name, tool.description or "", tool.parameters_json_schema, tool.return_schema or None, traits)


@dataclass
class CodeModeToolset(WrapperToolset[AgentDepsT]):
    conversations: Conversations

    async def get_tools(self, ctx: RunContext[AgentDepsT]) -> dict[str, ToolsetTool[AgentDepsT]]:
        tools = await self.wrapped.get_tools(ctx)
        all_in_turn = ToolManager(self.wrapped).get_parallel_execution_mode() == "sequential"
        conversation = conversation_of(ctx, self.conversations)
        declared = [_declare(tool.tool_def, all_in_turn) for tool in tools.values() if _can_be_nested(tool.tool_def)]
        conversation.offer(declared)
        nested = {name: _loaded(tools[name]) for name in conversation.nested}
        offered = {name: tool for name, tool in tools.items() if name not in conversation.taken}
        if not any(tool.tool_def.defer_loading for tool in offered.values()):
            offered = {name: tool for name, tool in offered.items() if tool.tool_def.tool_kind != "tool-search"}
        for own in conversation.definitions:
            definition = ToolDefinition(
                name=own["name"],
                description=own["description"],
                parameters_json_schema=own["inputSchema"],
                strict=False,
                sequential=any(tool.tool_def.sequential for tool in nested.values()),
            )
            offered[definition.name] = _OwnTool(
                toolset=self,
                tool_def=definition,
                max_retries=ctx.max_retries,
                args_validator=ANY_ARGUMENTS,
                conversation=conversation,
                declared=declared,
                nested=nested,
            )
        return offered

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[AgentDepsT], tool: ToolsetTool[AgentDepsT]
    ) -> Any:
        if not isinstance(tool, _OwnTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        # Another run of this conversation may have other tools.
        tool.conversation.offer(tool.declared)
        return await Script(ctx, self.wrapped, tool.nested).run(tool.conversation, name, tool_args)


def _loaded(tool: ToolsetTool[AgentDepsT]) -> ToolsetTool[AgentDepsT]:
    """A deferred tool is found with our `tool_search`, so the framework need not have seen it found."""
    if not tool.tool_def.defer_loading:
        return tool
    return replace(tool, tool_def=replace(tool.tool_def, defer_loading=False, with_native=None))
