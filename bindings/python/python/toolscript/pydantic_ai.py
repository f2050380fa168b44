"""Code Mode for Pydantic AI: `Agent(model, tools=[...], capabilities=[CodeMode()])`."""

from __future__ import annotations

from typing import Any, Unpack

from pydantic_ai import DeferredToolRequests, ModelResponse, RunContext, UserPromptNode
from pydantic_ai.capabilities import (
    AbstractCapability,
    AgentNode,
    CapabilityOrdering,
    NodeResult,
    ToolSearch,
    WrapModelRequestHandler,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset
from pydantic_graph import End

from ._adapter import CodeModeOptions, Conversations
from ._pydantic_ai import filters, setup
from ._pydantic_ai.pauses import address_results_to_scripts, name_waiting_calls
from ._pydantic_ai.toolset import CodeModeToolset, conversation_of, offer_of

__all__ = ["CodeMode"]


class CodeMode(AbstractCapability[AgentDepsT]):
    """Moves an agent's tools behind `exec`. Each nested call passes the agent's hooks and approval, under its own name.

    A script that waits for approval ends the run with `DeferredToolRequests`, as any tool does, and goes on from the
    message history.
    """

    def __init__(self, **options: Unpack[CodeModeOptions]) -> None:
        self._conversations = Conversations(**options)

    @classmethod
    def get_serialization_name(cls) -> None:
        """Its options can be functions, so an agent spec cannot hold it."""

    def get_ordering(self) -> CapabilityOrdering:
        # Every other wrapper, such as one that filters tools or asks for approval, has to see the nested calls.
        return CapabilityOrdering(position="outermost", wraps=[ToolSearch])

    def get_wrapper_toolset(self, toolset: AbstractToolset[AgentDepsT]) -> AbstractToolset[AgentDepsT]:
        return CodeModeToolset(toolset, self._conversations)

    async def before_node_run(self, ctx: RunContext[AgentDepsT], *, node: AgentNode[AgentDepsT]) -> AgentNode[Any]:
        if isinstance(node, UserPromptNode):
            setup.check(ctx, CodeMode, self._conversations.unaffected)
        if isinstance(node, UserPromptNode) and node.deferred_tool_results is not None:
            node.deferred_tool_results = address_results_to_scripts(ctx.messages, node.deferred_tool_results)
        return node

    async def wrap_model_request(
        self, ctx: RunContext[AgentDepsT], *, request_context: ModelRequestContext, handler: WrapModelRequestHandler
    ) -> ModelResponse:
        offer = offer_of(ctx)
        if offer is None or not setup.may_filter_the_request(ctx):
            return await handler(request_context)
        response = await handler(filters.with_nested_tools(request_context, offer))
        filters.note_withheld(response, offer)
        return response

    async def prepare_model_request(
        self, ctx: RunContext[AgentDepsT], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        offer = offer_of(ctx)
        return filters.with_exec(request_context, offer) if offer and offer.hooks_saw_nested_tools else request_context

    async def after_node_run(
        self, ctx: RunContext[AgentDepsT], *, node: AgentNode[AgentDepsT], result: NodeResult[AgentDepsT]
    ) -> NodeResult[AgentDepsT]:
        if isinstance(result, End) and isinstance(result.data.output, DeferredToolRequests):
            name_waiting_calls(ctx.messages, result.data.output, conversation_of(ctx, self._conversations))
        return result
