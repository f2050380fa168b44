"""One run in workflow code. It owns the journal, and starts the run's calls, questions and timers."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pydantic_core import from_json
from temporalio import workflow

from .. import _native
from .._approval import PendingCall
from .._outcomes import Abort, RunSuspended, Suspend, encode_error, join_journals, split_output, unencodable_result
from .._report import Report
from .channel import SessionChannel
from .messages import AdvanceReply, Completion, RunSnapshot, TopLevelCall, question_key

PendingCallHandler = Callable[[PendingCall], Awaitable[object]]
# It gives a decision as the native half takes it, or None to leave the call to a person.
Approver = Callable[[PendingCall], Awaitable[str | None]]


class WorkflowRun:
    def __init__(
        self, channel: SessionChannel, handler: PendingCallHandler, approve: Approver | None = None, journal: str = "[]"
    ) -> None:
        self._channel = channel
        self._handler = handler
        self._approve = approve
        self._journal = [journal]
        self._completions: list[Completion] = []
        self._known: dict[str, asyncio.Task[None] | None] = {}
        """What the run waits for, by its key. A call has no task while it is queued."""
        self._queued: dict[str, PendingCall] = {}
        self._running: set[str] = set()
        self._suspended: list[str] = []
        self._exceptions: dict[str, BaseException] = {}
        self._fatal: BaseException | None = None

    async def run(self, name: str, args: str, id: str | None, specs: list[str] | None = None) -> Report:
        terminations = self._channel.terminations
        async with self._channel.turn():
            run_id = f"{workflow.random().getrandbits(80):020x}"
            is_cancelled = terminations != self._channel.terminations
            start = TopLevelCall(name=name, args=args, id=id, run_id=run_id, specs=specs, is_cancelled=is_cancelled)
            try:
                report = await self._drive(start)
            except (Exception, asyncio.CancelledError):
                await self._stop(list(self._known))
                raise
            await self._stop(list(self._known))
            if report.terminates_turn:
                self._channel.terminations += 1
            return report

    async def _drive(self, start: TopLevelCall) -> Report:
        def snapshot() -> RunSnapshot:
            return RunSnapshot(start=start, journal=join_journals(*self._journal), known=list(self._known))

        reply = await self._channel.advance(snapshot, [], is_first=True)
        while "report" not in reply:
            await self._take(reply)
            await self._until_the_next_step(reply["at_once"])
            if self._fatal is not None:
                raise self._fatal
            if not self._completions and not self._queued:
                raise RunSuspended(join_journals(*self._journal[1:]), self._suspended)
            completions, self._completions = self._completions, []
            reply = await self._channel.advance(snapshot, completions, is_first=False)
        return Report(_native.Report(reply["report"]), self._exceptions)

    async def _until_the_next_step(self, at_once: int) -> None:
        def is_due() -> bool:
            if self._completions or self._fatal:
                return True
            if self._running:
                return False
            # None of its calls is running. It goes on when there is room for a queued one, or else is suspended.
            if self._queued:
                return len(self._channel.state.calls) < at_once
            return bool(self._suspended)

        await workflow.wait_condition(is_due)

    async def _take(self, reply: AdvanceReply) -> None:
        self._journal.append(reply["entries"])
        await self._stop(reply["ended"])
        for id, tool, args in reply.get("questions", ()):
            self._start(question_key(id), self._decide(PendingCall(id, tool, from_json(args))))
        for id, delay_ms in reply.get("timers", ()):
            self._start(id, self._sleep(id, delay_ms))
        for id, tool, args in reply["calls"]:
            self._known[id] = None
            self._queued[id] = PendingCall(id, tool, from_json(args))
        while self._queued and len(self._channel.state.calls) < reply["at_once"]:
            call = self._queued.pop(next(iter(self._queued)))
            self._running.add(call.id)
            self._channel.state.calls.add(call.id)
            async with self._channel.state.recording:
                self._start(call.id, self._serve(call))
                # `json.dumps` gives the size that the arguments have with Temporal's default converter.
                await self._channel.state.count(len(json.dumps(call.args)))

    def _start(self, key: str, work: Coroutine[Any, Any, None]) -> None:
        self._known[key] = asyncio.create_task(work)

    async def _stop(self, keys: list[str]) -> None:
        tasks = [self._known.pop(key) for key in keys]
        for key in keys:
            self._queued.pop(key, None)
        self._suspended = [id for id in self._suspended if id in self._known]
        self._note_ended(keys)
        stopping = [task for task in tasks if task is not None and not task.done()]
        for task in stopping:
            task.cancel()
        if stopping:
            await workflow.wait(stopping)

    def _note_ended(self, ids: list[str]) -> None:
        self._running.difference_update(ids)
        self._channel.state.calls.difference_update(ids)

    async def _decide(self, call: PendingCall) -> None:
        decision = None if self._approve is None else await self._approve(call)
        # A hook may have caught its own cancellation, which Temporal gives it as an activity's error.
        if question_key(call.id) not in self._known:
            return
        if decision is None:
            decision = await self._channel.state.approvals.ask(call)
        self._completions.append(Completion(kind="decide", id=call.id, json=decision))

    async def _sleep(self, id: str, delay_ms: int) -> None:
        await workflow.sleep(max(delay_ms, 1) / 1000)
        self._completions.append(Completion(kind="fire", id=id))

    async def _serve(self, call: PendingCall) -> None:
        try:
            answer = _answer(call, await self._handler(call))
            self._completions.append(answer)
        except Suspend:
            self._suspended.append(call.id)
        except Abort as abort:
            self._fatal = self._fatal or abort.__cause__
        except Exception as error:
            if call.id in self._known:
                self._exceptions[call.id] = error
                self._completions.append(Completion(kind="fail", id=call.id, json=encode_error(error)))
        finally:
            self._note_ended([call.id])


def _answer(call: PendingCall, result: object) -> Completion:
    try:
        value, options = split_output(result)
        return Completion(kind="answer", id=call.id, json=_native.encode(value, "result"), options=options)
    except TypeError as error:
        raise unencodable_result(call.tool, error) from error
