"""One step of the graph for one top-level call.

LangGraph runs an interrupted step again from its start, so a script must never be in one. A nested call that interrupts
is set aside, and the step ends with the script in the state. The next step makes only that call, and so can be
interrupted and resumed. The step after that goes on with the script.
"""

import traceback
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain.agents.middleware.types import ToolCallRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from langgraph.types import Command

from .._adapter import Conversation
from .._call import NestedCall, ToolError
from .._outcomes import Abort, Suspend, describe, logger
from .._report import Report
from .results import CallResult, call_result_of, failure, message_of, output_of, recording_copy, split
from .state import ScriptState

StepUpdate = ToolMessage | Command[Any]


def _is_handoff(command: Command[Any]) -> bool:
    return bool(command.goto) or command.graph is not None


def _is_from_a_subgraph(interrupt: GraphInterrupt) -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(interrupt.__traceback__))
    return "langgraph.pregel.main" in modules


class ScriptStep:
    def __init__(
        self,
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[Any]],
        tools: dict[str, BaseTool],
        next_step: str,
    ) -> None:
        self._next_step = next_step
        self._request = request
        self._handler = handler
        self._tools = tools
        self._id = request.tool_call["id"]
        record: ScriptState | None = request.state.get("toolscript_scripts", {}).get(self._id)
        self._pause = record["pause"] if record else None
        self._interrupted = {call["id"]: call for call in record["interrupted"]} if record else {}
        self._answers = dict(record["answers"]) if record else {}
        self._added = list(record["added"]) if record else []
        self._commands: list[Command[Any]] = []
        self._last_value: object = None

    async def advance(self, conversation: Conversation) -> StepUpdate | list[StepUpdate]:
        if self._interrupted and not self._answers:
            await self._make_an_interrupted_call()
            if not any(map(_is_handoff, self._commands)):
                return self._suspend()
        call = self._request.tool_call
        # LangGraph runs a step again after it was cancelled or failed, which must not repeat a script's calls.
        journal_size = len(self._pause["journal"]) if self._pause else 0
        attempt = (self._id, len(self._request.state["messages"]), journal_size)
        if attempt in conversation.interrupted:
            conversation.interrupted.remove(attempt)
            text = "The script was interrupted, and was not run again. Any of its calls may have been made."
            return ToolMessage(text, tool_call_id=self._id, name=call["name"], status="error")
        conversation.interrupted.add(attempt)
        outcome = await conversation.run(call["name"], call["args"], self._id, self._handle, self._pause)
        conversation.interrupted.discard(attempt)
        if isinstance(outcome, Report):
            return self._finish(outcome)
        self._pause = outcome
        self._interrupted = {id: call for id, call in self._interrupted.items() if id in outcome["calls"]}
        self._answers = {}
        return self._suspend()

    def _recorded(self, *, ends_turn: bool) -> dict[str, Any]:
        record = ScriptState(
            pause=self._pause,
            interrupted=list(self._interrupted.values()),
            answers=self._answers,
            added=self._added,
            ends_turn=ends_turn,
        )
        return {"toolscript_scripts": {self._id: record}}

    def _suspend(self) -> list[StepUpdate]:
        # The graph may be about to end, as for a structured response in the same turn.
        return [*self._commands, Command(update=self._recorded(ends_turn=False), goto=self._next_step)]

    def _finish(self, report: Report) -> StepUpdate | list[StepUpdate]:
        message = message_of(report, self._request.tool_call, self._last_value if report.terminates_turn else None)
        commands: list[StepUpdate] = [_with_message(command, message) for command in self._commands]
        if self._added:
            commands.append(Command(update={"messages": self._added}))
        if report.terminates_turn:
            commands.append(Command(update=self._recorded(ends_turn=True)))
        return [message, *commands] if commands else message

    async def _make_an_interrupted_call(self) -> None:
        id = next(iter(self._interrupted))
        call = self._interrupted.pop(id)
        try:
            answer = await self._make(call)
        except GraphBubbleUp:
            raise
        except Exception as error:
            if is_invalid_resume(error):
                raise
            logger.info("the call %s of %s failed", id, call["name"], exc_info=error)
            answer = failure(describe(error))
        self._answers[str(id)] = answer

    async def _handle(self, call: NestedCall) -> object:
        answer = self._answers.pop(call.id, None)
        if answer is None:
            answer = await self._make_or_set_aside(
                ToolCall(name=call.tool, args=call.args, id=call.id, type="tool_call")
            )
        output = output_of(answer, terminate_turn=any(map(_is_handoff, self._commands)))
        self._last_value = output.value
        return output

    async def _make_or_set_aside(self, call: ToolCall) -> CallResult:
        # A command changes the state when the step ends, and later calls have to see that.
        if self._commands or call["id"] in self._interrupted:
            raise Suspend
        try:
            return await self._make(call)
        except GraphInterrupt as interrupt:
            if _is_from_a_subgraph(interrupt):
                # Its checkpoint belongs to this step, so in another it would start again and repeat its calls.
                reason = 'its graph stopped for a person, which it can do only with the trait exposure="direct"'
                raise ToolError(reason, outcome_unknown=True) from interrupt
            self._interrupted[call["id"]] = call
            raise Suspend from interrupt
        except GraphBubbleUp as signal:
            raise Abort from signal

    async def _make(self, call: ToolCall) -> CallResult:
        returned: list[object] = []
        tool = self._tools.get(call["name"])
        runtime = replace(self._request.runtime, tool_call_id=call["id"])
        request = replace(self._request, tool_call=call, tool=tool and recording_copy(tool, returned), runtime=runtime)
        message, commands = split(await self._handler(request), call["id"])
        for command in commands:
            if command.graph is None and isinstance(command.update, dict):
                self._added.extend(command.update.pop("messages", []))
        self._commands.extend(commands)
        return call_result_of(message, returned)


def _with_message(command: Command[Any], message: ToolMessage) -> Command[Any]:
    """A handoff to the parent graph takes its messages along, and the call of `exec` among them needs its result."""
    if command.graph is None or not isinstance(command.update, dict) or "messages" not in command.update:
        return command
    return replace(command, update=command.update | {"messages": [*command.update["messages"], message]})
