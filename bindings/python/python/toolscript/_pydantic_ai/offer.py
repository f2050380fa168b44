"""Decides, for one step of a run, which tools go behind `exec`."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import ToolsetTool

from .._adapter import Conversation, ToolDeclaration
from .._tool import Traits
from .pauses import last_response


def serves_a_chat_ui(ctx: RunContext[Any]) -> bool:
    """Whether the run is one of a UI adapter, such as Vercel's. Those carry only the model's own calls to a person."""
    return any("ui_message_id" in (message.metadata or {}).get("__pydantic_ai__", ()) for message in ctx.messages)


def _can_be_nested(tool: ToolDefinition) -> bool:
    """Not a tool whose call the framework or the provider has to see in the history, such as `load_capability`."""
    is_for_model = tool.tool_kind is not None or (tool.annotations is not None and bool(tool.annotations.model_facing))
    waits_for_capability = tool.defer_loading and tool.capability_id is not None
    has_native_twin = tool.unless_native is not None or (tool.with_native is not None and not tool.defer_loading)
    return tool.kind != "output" and not (is_for_model or waits_for_capability or has_native_twin)


def _declare(tool: ToolDefinition, all_in_turn: bool) -> ToolDeclaration:
    traits: Traits = {}
    if tool.sequential or all_in_turn:
        traits["barrier"] = True
    if tool.defer_loading:
        traits["deferred"] = True
    if tool.annotations is not None and tool.annotations.read_only:
        traits["read_only"] = True
    is_idempotent = tool.annotations is not None and bool(tool.annotations.idempotent)
    schemas = tool.parameters_json_schema, tool.return_schema or None
    return ToolDeclaration(tool.name, tool.description or "", *schemas, traits, is_idempotent)


def _loaded(tool: ToolsetTool[AgentDepsT]) -> ToolsetTool[AgentDepsT]:
    """A deferred tool is found with our `tool_search`, so the framework need not have seen it found."""
    if not tool.tool_def.defer_loading:
        return tool
    return replace(tool, tool_def=replace(tool.tool_def, defer_loading=False, with_native=None))


@dataclass
class Offer(Generic[AgentDepsT]):
    conversation: Conversation
    declared: list[ToolDeclaration]
    nested: dict[str, ToolsetTool[AgentDepsT]]
    not_at_top_level: set[str]
    hooks_saw_nested_tools: bool = False
    withheld: list[str] = field(default_factory=list)
    """The nested tools that the hooks took away."""

    @classmethod
    def of(
        cls,
        ctx: RunContext[AgentDepsT],
        conversation: Conversation,
        tools: dict[str, ToolsetTool[AgentDepsT]],
        all_in_turn: bool,
    ) -> Self:
        movable = [tool.tool_def for tool in tools.values() if _can_be_nested(tool.tool_def)]
        declared = [_declare(tool, all_in_turn) for tool in movable]
        conversation.offer(declared)
        nested = {name: _loaded(tools[name]) for name in conversation.nested}
        not_at_top_level = conversation.not_at_top_level
        if serves_a_chat_ui(ctx):
            response = last_response(ctx.messages)
            # A call of the last response may have waited for its approval in another process.
            called = {call.tool_name for call in response.tool_calls} if response else set()
            waiting = {tool.name for tool in movable if tool.kind in ("unapproved", "external")}
            not_at_top_level = not_at_top_level - (nested.keys() & (waiting | called | conversation.also_direct))
            return cls(conversation, declared, nested, not_at_top_level).without(waiting)
        return cls(conversation, declared, nested, not_at_top_level)

    def without(self, names: Collection[str]) -> Self:
        """This offer without these tools. It is registered anew, since another run may have changed the session's."""
        declared = [tool for tool in self.declared if tool.name not in names]
        self.conversation.offer(declared)
        return replace(self, declared=declared, nested={key: self.nested[key] for key in self.conversation.nested})

    def is_direct(self, name: str) -> bool:
        return name not in self.not_at_top_level

    def own_definitions(self) -> list[ToolDefinition]:
        sequential = any(tool.tool_def.sequential for tool in self.nested.values())
        return [
            ToolDefinition(
                name=own["name"],
                description=own["description"],
                parameters_json_schema=own["inputSchema"],
                strict=False,
                sequential=sequential,
            )
            for own in self.conversation.definitions
        ]
