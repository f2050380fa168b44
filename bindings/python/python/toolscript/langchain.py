"""Code Mode for LangChain: `create_agent(model, tools, middleware=[CodeMode()])`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Unpack
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse, hook_config
from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.runtime import Runtime

from ._adapter import OWN_TOOLS, CodeModeOptions, Conversations
from ._langchain.offer import DeclarationCache, ExecBinder
from ._langchain.script import ScriptStep
from ._langchain.setup import check_the_agent_being_created
from ._langchain.state import CodeModeState, unanswered_calls
from ._threads import as_async, run_blocking

__all__ = ["CodeMode"]


class CodeMode(AgentMiddleware[CodeModeState, Any]):
    """Moves an agent's tools behind `exec`. List it first: each nested call then passes the later middleware.

    A nested call's `interrupt` stops the graph as usual, and the script goes on from the graph's checkpoint.
    """

    state_schema = CodeModeState

    def __init__(self, **options: Unpack[CodeModeOptions]) -> None:
        self._conversations = Conversations(**options)
        self._declarations = DeclarationCache()
        self._hidden = {
            name for name, traits in options.get("traits", {}).items() if traits.get("exposure") == "hidden"
        }
        self._is_checked = False

    @property
    def tools(self) -> Sequence[BaseTool]:  # type: ignore[override]
        """None. `create_agent` reads this, which is the one chance to see the agent's other middleware."""
        self._is_checked |= check_the_agent_being_created(self, self._conversations.unaffected)
        return []

    @hook_config(can_jump_to=["tools", "end"])
    def before_model(self, state: CodeModeState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        if not self._is_checked:
            raise ValueError("CodeMode could not check the other middleware: give it to create_agent itself")
        if "toolscript_conversation" not in state:
            return {"toolscript_conversation": uuid4().hex}
        records = state.get("toolscript_scripts", {})
        if any(id in records for id in unanswered_calls(state["messages"])):
            conversation = self._conversations.get(state["toolscript_conversation"])
            latest = {
                id: {**record, "pause": conversation.with_latest_store(record["pause"])}
                for id, record in records.items()
                if record["pause"]
            }
            return {"toolscript_scripts": latest, "jump_to": "tools"}
        if not records:
            return None
        ends_turn = any(record["ends_turn"] for record in records.values()) and state["messages"][-1].type == "tool"
        return {"toolscript_scripts": dict.fromkeys(records), "jump_to": "end" if ends_turn else None}

    @hook_config(can_jump_to=["tools", "end"])
    async def abefore_model(self, state: CodeModeState, runtime: Runtime[Any]) -> dict[str, Any] | None:
        return self.before_model(state, runtime)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ExtendedModelResponse[Any]:
        binder = self._binder(request)
        return binder.recorded_with(handler(binder.apply(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ExtendedModelResponse[Any]:
        binder = self._binder(request)
        return binder.recorded_with(await handler(binder.apply(request)))

    def _binder(self, request: ModelRequest[Any]) -> ExecBinder:
        state: Any = request.state
        return ExecBinder(self._conversations.get(state["toolscript_conversation"]), self._declarations, request)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if request.tool_call["name"] not in OWN_TOOLS:
            return self._refusal(request) or handler(request)
        return run_blocking(self._advance(request, as_async(handler)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if request.tool_call["name"] not in OWN_TOOLS:
            return self._refusal(request) or await handler(request)
        return await self._advance(request, handler)

    def _refusal(self, request: ToolCallRequest) -> ToolMessage | None:
        name, id = request.tool_call["name"], request.tool_call["id"]
        if name not in self._hidden:
            return None
        return ToolMessage(f"There is no tool named {name!r}.", tool_call_id=id, name=name, status="error")

    async def _advance(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]) -> Any:
        conversation = self._conversations.get(request.state["toolscript_conversation"])
        offered = set(request.state.get("toolscript_tools", ()))
        tools = {tool.name: tool for tool in request.runtime.tools if tool.name in offered}
        conversation.offer(self._declarations.of(tools.values()))
        return await ScriptStep(request, handler, tools, f"{self.name}.before_model").advance(conversation)
