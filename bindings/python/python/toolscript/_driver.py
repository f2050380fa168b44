"""Steps one run on the caller's event loop, and starts each of its calls.

The task that steps the run also calls each tool directly, so a tool that never waits costs no turn of the loop. A tool
that does wait keeps that task, and a new task takes over the stepping. Each tool thus runs in one task from start to
end, which `asyncio.timeout` relies on.
"""

import asyncio
import contextvars
import time
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from typing import Any

from . import _native
from ._approval import Deny, encode_approval, hook_failed
from ._call import CURRENT, Call, ToolError
from ._outcomes import (
    NEVER_STARTED,
    Abort,
    RunSuspended,
    Suspend,
    encode_error,
    logger,
    split_output,
    unencodable_result,
)
from ._report import Report
from ._wakeup import WakeupReader

# How long one task steps before the loop's other work gets a turn.
TIME_SLICE = 0.002

NO_HOOK = Deny("it needs approval, and the session has no `approve`")

# The loop holds tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()

Handler = Callable[[Call], Awaitable[object]]


class Driver:
    def __init__(
        self, run: _native.Run, handler: Handler, hooks: Sequence[Handler], outstanding: Sequence[_native.Call] = ()
    ) -> None:
        self._run = run
        self._handler = handler
        self._hooks = hooks
        # The calls of a restored run, which start once its script has caught up.
        self._outstanding = list(reversed(outstanding))
        self._has_caught_up = False
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._result: asyncio.Future[Report | BaseException] = self._loop.create_future()
        self._wakeups: WakeupReader | None = None
        self._waiting: dict[Call, asyncio.Task[Any]] = {}
        self._suspended: dict[str, Call] = {}
        self._exceptions: dict[str, BaseException] = {}
        self._fatal: BaseException | None = None
        self._is_idle = False
        self._is_over = False
        self._next_task: asyncio.Task[None] | None = None

    async def finish(self) -> Report:
        self._step_soon()
        try:
            result = await self._result
        except asyncio.CancelledError:
            await self._cancel()
            raise
        if isinstance(result, BaseException):
            raise result
        return result

    async def _cancel(self) -> None:
        """Waits for the tools to stop, for `grace_ms` at most. The run ends even if this is cancelled too."""
        if not self._is_over:
            self._result = self._loop.create_future()
            self._run.cancel()
            self._step_soon()
            await self._result

    def _step_soon(self) -> None:
        if self._is_over or self._next_task is not None:
            return
        task = self._loop.create_task(self._step(), context=self._context.copy())
        self._next_task = task
        _tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if task is self._next_task:
            # It was cancelled before it began, as all tasks are when their loop shuts down.
            self._next_task = None
            self._step_soon()

    async def _step(self) -> None:
        self._next_task = None
        task = asyncio.current_task()
        assert task is not None
        until = time.monotonic() + TIME_SLICE
        try:
            while not self._is_over:
                if task.cancelling() or time.monotonic() > until:
                    return self._step_soon()
                if self._outstanding and self._has_caught_up:
                    await self._serve(self._outstanding.pop(), task)
                    continue
                step = self._run.poll()
                if step is None:
                    return self._wait_or_suspend()
                kind, value = step
                self._has_caught_up = True
                self._is_idle = kind == "idle"
                if kind == "call":
                    await self._serve(value, task)
                elif kind == "done":
                    self._end(self._fatal or Report(value, self._exceptions))
                elif kind == "question":
                    await self._ask(value, task)
                elif kind == "cancel":
                    self._stop(value)
                elif kind == "unasked":
                    self._run.decide(value, encode_approval(NO_HOOK))
        except BaseException as error:
            self._end(error)
            if not isinstance(error, Exception):
                raise

    def _wait_or_suspend(self) -> None:
        if self._suspended and self._is_idle and not self._waiting and self._fatal is None:
            self._end(RunSuspended(self._run.take_entries(), list(self._suspended)))
        elif self._wakeups is None:
            self._wakeups = WakeupReader(self._run, self._loop, self._step_soon)

    def _end(self, result: Report | BaseException) -> None:
        if self._is_over:
            return
        self._is_over = True
        self._run.close()
        if self._wakeups is not None:
            self._wakeups.close()
        for task in self._waiting.values():
            task.cancel()
        if not self._result.done():
            self._result.set_result(result)

    def _stop(self, call_id: str) -> None:
        for outstanding in self._outstanding:
            if outstanding.id == call_id:
                self._outstanding.remove(outstanding)
                self._run.fail(outstanding, NEVER_STARTED)
                break
        if suspended := self._suspended.pop(call_id, None):
            self._run.fail(suspended._native, NEVER_STARTED)
        for call, task in self._waiting.items():
            if call.id == call_id:
                task.cancel()

    @types.coroutine
    def _invoke(self, handler: Handler, call: Call, task: asyncio.Task[Any]) -> Generator[Any, Any, object]:
        """Awaits the handler in a context of its own. If it has to wait, another task goes on stepping."""
        context = self._context.copy()
        context.run(CURRENT.set, call)
        work = context.run(handler, call)
        assert isinstance(work, Coroutine)
        try:
            awaited = context.run(work.send, None)
            self._waiting[call] = task
            self._step_soon()
            while True:
                try:
                    sent = yield awaited
                except BaseException as error:
                    awaited = context.run(work.throw, error)
                else:
                    awaited = context.run(work.send, sent)
        except StopIteration as stop:
            return stop.value
        finally:
            call._is_under_way = False
            self._waiting.pop(call, None)

    async def _serve(self, native: _native.Call, task: asyncio.Task[Any]) -> None:
        call = Call(native)
        try:
            if native.is_cancelled:
                raise Suspend
            value = await self._invoke(self._handler, call, task)
            if not self._is_over:
                self._answer(native, value)
        except Suspend:
            self._suspended[call.id] = call
        except Abort as abort:
            self._fatal = self._fatal or abort.__cause__
            self._fail(native, ToolError("the run was aborted"))
            if not self._is_over:
                self._run.cancel()
        except asyncio.CancelledError:
            self._fail(native, ToolError("it was cancelled", outcome_unknown=not native.is_cancelled))
        except (Exception, SystemExit) as error:
            self._record_exception(call, error)
            self._fail(native, error)

    def _answer(self, call: _native.Call, result: object) -> None:
        self._is_idle = False
        try:
            value, options = split_output(result)
            self._run.answer(call, value, options)
        except (TypeError, ValueError) as error:
            raise unencodable_result(call.tool, error) from error

    def _fail(self, call: _native.Call, error: BaseException) -> None:
        if self._is_over:
            return
        self._is_idle = False
        self._run.fail(call, encode_error(error))

    async def _ask(self, native: _native.Call, task: asyncio.Task[Any]) -> None:
        call = Call(native)
        try:
            native.reply(encode_approval(await self._invoke(self._hooks[native.hook], call, task)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if not self._is_over:
                self._record_exception(call, error)
            native.reply(encode_approval(hook_failed(error)))

    def _record_exception(self, call: Call, error: BaseException) -> None:
        self._exceptions[call.id] = error
        logger.info("the call %s of %s failed", call.id, call.tool, exc_info=error)
