"""The toolset that offers `exec` in place of an agent's tools."""

import sys
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import ToolsetTool, WrapperToolset
from pydantic_core import SchemaValidator, core_schema

from .._adapter import Conversation, Conversations
from .filters import withheld
from .offer import Offer
from .script import ScriptCall

# The core checks the arguments of its own tools, and words the error for the model.
ANY_ARGUMENTS = SchemaValidator(core_schema.dict_schema())


@dataclass(kw_only=True)
class _OwnTool(ToolsetTool[AgentDepsT]):
    offer: Offer[AgentDepsT]


def conversation_of(ctx: RunContext[Any], conversations: Conversations) -> Conversation:
    id = ctx.conversation_id or str(ctx.run_id)
    # Temporal is optional, and no workflow can be running unless it has been imported.
    workflow = sys.modules.get("temporalio.workflow")
    if workflow is None or not workflow.in_workflow():
        return conversations.get(id)
    from .._temporal.conversation import conversation_in_workflow

    return conversation_in_workflow(id, conversations.options, UserError)


def offer_of(ctx: RunContext[AgentDepsT]) -> Offer[AgentDepsT] | None:
    """The offer that was made for the present step, if it has `exec`."""
    tool = (ctx.tool_manager.tools or {}).get("exec") if ctx.tool_manager else None
    return tool.offer if isinstance(tool, _OwnTool) else None


@dataclass
class CodeModeToolset(WrapperToolset[AgentDepsT]):
    conversations: Conversations

    async def get_tools(self, ctx: RunContext[AgentDepsT]) -> dict[str, ToolsetTool[AgentDepsT]]:
        tools = await self.wrapped.get_tools(ctx)
        all_in_turn = ToolManager(self.wrapped).get_parallel_execution_mode() == "sequential"
        offer = Offer.of(ctx, conversation_of(ctx, self.conversations), tools, all_in_turn)
        offered = {name: tool for name, tool in tools.items() if offer.is_direct(name)}
        if not any(tool.tool_def.defer_loading for tool in offered.values()):
            offered = {name: tool for name, tool in offered.items() if tool.tool_def.tool_kind != "tool-search"}
        for own in offer.own_definitions():
            offered[own.name] = _OwnTool(
                toolset=self, tool_def=own, max_retries=ctx.max_retries, args_validator=ANY_ARGUMENTS, offer=offer
            )
        return offered

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[AgentDepsT], tool: ToolsetTool[AgentDepsT]
    ) -> Any:
        if not isinstance(tool, _OwnTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        return await ScriptCall(ctx, self.wrapped, tool.offer.without(withheld(ctx.messages))).run(name, tool_args)
