"""One run in workflow code. It owns the journal, and starts the run's calls, questions and timers."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from pydantic_core import from_json
from temporalio import workflow

from .. import _native
from .._approval import PendingCall
from .._call import Output
from .._outcomes import Abort, PutAway, Suspend, cannot_cross, encode_error, encode_wishes, joined
from .._report import Report
from .link import Link
from .messages import News, Progress, Reply, Start, question_key

Handler = Callable[[PendingCall], Awaitable[object]]
# It gives a decision as the native half takes it, or None to leave the call to a person.
Approver = Callable[[PendingCall], Awaitable[str | None]]


class Script:
    def __init__(self, link: Link, handler: Handler, approve: Approver | None = None, journal: str = "[]") -> None:
        self._link = link
        self._handler = handler
        self._approve = approve
        self._journal = [journal]
        self._news: list[News] = []
        self._known: dict[str, asyncio.Task[None] | None] = {}
        """What the run waits for, by its key. A call has no task while it is queued."""
        self._queued: dict[str, PendingCall] = {}
        self._running: set[str] = set()
        self._suspended: list[str] = []
        self._exceptions: dict[str, BaseException] = {}
        self._fatal: BaseException | None = None

    async def run(self, name: str, args: str, id: str | None, specs: list[str] | None = None) -> Report:
        terminations = self._link.terminations
        async with self._link.turn():
            run_id = f"{workflow.random().getrandbits(80):020x}"
            is_cancelled = terminations != self._link.terminations
            start = Start(name=name, args=args, id=id, run_id=run_id, specs=specs, is_cancelled=is_cancelled)
            try:
                report = await self._drive(start)
            except (Exception, asyncio.CancelledError):
                await self._stop(list(self._known))
                raise
            await self._stop(list(self._known))
            self._link.terminations += report.terminates_turn
            return report

    async def _drive(self, start: Start) -> Report:
        def progress() -> Progress:
            return Progress(start=start, journal=joined(*self._journal), known=list(self._known))

        reply = await self._link.advance(progress, [], is_first=True)
        while "report" not in reply:
            await self._take(reply)
            await self._until_the_next_step(reply["at_once"])
            if self._fatal is not None:
                raise self._fatal
            if not self._news and not self._queued:
                raise PutAway(joined(*self._journal[1:]), self._suspended)
            news, self._news = self._news, []
            reply = await self._link.advance(progress, news, is_first=False)
        return Report(_native.Report(reply["report"]), self._exceptions)

    async def _until_the_next_step(self, at_once: int) -> None:
        def is_due() -> bool:
            if self._news or self._fatal:
                return True
            if self._running:
                return False
            # With no news to come, it has room for its queued calls again, or it has to be put away.
            return len(self._link.state.calls) < at_once if self._queued else bool(self._suspended)

        await workflow.wait_condition(is_due)

    async def _take(self, reply: Reply) -> None:
        self._journal.append(reply["entries"])
        await self._stop(reply["ended"])
        for id, tool, args in reply.get("questions", ()):
            self._start(question_key(id), self._decide(PendingCall(id, tool, from_json(args))))
        for id, delay_ms in reply.get("timers", ()):
            self._start(id, self._sleep(id, delay_ms))
        for id, tool, args in reply["calls"]:
            self._known[id], self._queued[id] = None, PendingCall(id, tool, from_json(args))
        while self._queued and len(self._link.state.calls) < reply["at_once"]:
            call = self._queued.pop(next(iter(self._queued)))
            self._running.add(call.id)
            self._link.state.calls.add(call.id)
            async with self._link.state.recording:
                self._start(call.id, self._serve(call))
                # As Temporal's own converter writes them.
                await self._link.state.count(len(json.dumps(call.args)))

    def _start(self, key: str, work: Coroutine[Any, Any, None]) -> None:
        self._known[key] = asyncio.create_task(work)

    async def _stop(self, keys: list[str]) -> None:
        tasks = [self._known.pop(key) for key in keys]
        for key in keys:
            self._queued.pop(key, None)
        self._suspended = [id for id in self._suspended if id in self._known]
        self._note_ended(keys)
        if stopping := [task for task in tasks if task is not None and task.cancel()]:
            await workflow.wait(stopping)

    def _note_ended(self, ids: list[str]) -> None:
        self._running.difference_update(ids)
        self._link.state.calls.difference_update(ids)

    async def _decide(self, call: PendingCall) -> None:
        decision = self._approve and await self._approve(call)
        # A hook may have caught its own cancellation, which Temporal gives it as an activity's error.
        if question_key(call.id) in self._known:
            decision = decision or await self._link.state.approvals.ask(call)
            self._news.append(News(kind="decide", id=call.id, json=decision))

    async def _sleep(self, id: str, delay_ms: int) -> None:
        await workflow.sleep(max(delay_ms, 1) / 1000)
        self._news.append(News(kind="fire", id=id))

    async def _serve(self, call: PendingCall) -> None:
        try:
            answer = _answer(call, await self._handler(call))
            self._news.append(answer)
        except Suspend:
            self._suspended.append(call.id)
        except Abort as abort:
            self._fatal = self._fatal or abort.__cause__
        except Exception as error:
            if call.id in self._known:
                self._exceptions[call.id] = error
                self._news.append(News(kind="fail", id=call.id, json=encode_error(error)))
        finally:
            self._note_ended([call.id])


def _answer(call: PendingCall, result: object) -> News:
    try:
        if not isinstance(result, Output):
            return News(kind="answer", id=call.id, json=_native.encode(result, "result"))
        value = _native.encode(result.value, "result")
        return News(kind="answer", id=call.id, json=value, wishes=encode_wishes(result))
    except TypeError as refusal:
        raise cannot_cross(call.tool, refusal) from refusal
