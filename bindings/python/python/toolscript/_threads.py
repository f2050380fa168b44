"""Blocking functions from async code, and async code from blocking callers."""

import asyncio
import contextvars
import inspect
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

IDLE_SECONDS = 5

_idle: list[SimpleQueue[Callable[[], None]]] = []
_local = threading.local()
# A child must not close its parent's event loop, which would take the parent's sockets out of their shared selector.
_inherited: list[object] = []


def _after_fork() -> None:
    _idle.clear()
    _inherited.append(_local.__dict__.pop("loop", None))


def after_fork(reset: Callable[[], None]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


after_fork(_after_fork)


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            jobs.get(timeout=IDLE_SECONDS)()
            _idle.append(jobs)
        except Empty:
            # If the queue is no longer in `_idle`, `_submit` has just taken it and is about to put a job there.
            with suppress(ValueError):
                _idle.remove(jobs)
                return


def _submit(function: Callable[[], T]) -> Future[T]:
    """Runs the function on an idle daemon thread, or on a new one.

    A `ThreadPoolExecutor` would hold up the interpreter's exit, and its fixed size would make nested calls queue.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            future.set_result(context.run(function))
        except StopIteration as stop:
            # An asyncio future cannot carry it.
            future.set_exception(RuntimeError(f"the function raised {stop!r}"))
        except BaseException as error:
            future.set_exception(error)

    try:
        jobs = _idle.pop()
    except IndexError:
        jobs = SimpleQueue()
        threading.Thread(target=_serve, args=(jobs,), name="toolscript", daemon=True).start()
    jobs.put(job)
    return future


async def in_thread(function: Callable[[], T]) -> T:
    """A thread cannot be stopped, so when it is first cancelled this goes on waiting for the function to end."""
    future = _submit(function)
    try:
        return await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        with suppress(Exception):
            await asyncio.wrap_future(future)
        raise


def as_async(function: Callable[..., Any]) -> Callable[..., Coroutine[Any, Any, Any]]:
    """A function that is not async runs on a thread. What it gives is awaited, or listed, if need be."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return function

    def blocking(*args: object, **kwargs: object) -> object:
        value = function(*args, **kwargs)
        return list(value) if isinstance(value, Iterator) else value

    async def call(*args: object, **kwargs: object) -> object:
        value = await in_thread(lambda: blocking(*args, **kwargs))
        if inspect.isasyncgen(value):
            return [item async for item in value]
        return await value if inspect.isawaitable(value) else value

    return call


class _ThreadLoop:
    """A thread's own event loop. It lasts, since the clients that tools hold are bound to one."""

    def __init__(self) -> None:
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = self.runner.get_loop()
        self.process = os.getpid()

    def __del__(self, process: Callable[[], int] = os.getpid) -> None:
        if process() == self.process and not self.loop.is_running():
            self.loop.close()


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine to its end. Ctrl-C cancels it."""
    if _is_loop_running():
        return _run_on_another_thread(work)
    if not hasattr(_local, "loop"):
        _local.loop = _ThreadLoop()
    own: _ThreadLoop = _local.loop
    return own.runner.run(work, context=contextvars.copy_context())


def _run_on_another_thread(work: Coroutine[Any, Any, T]) -> T:
    """For a caller whose own event loop is running, as in a notebook."""
    started: Future[asyncio.Task[T]] = Future()

    async def supervised() -> T:
        task = asyncio.create_task(work)
        started.set_result(task)
        return await task

    result = _submit(lambda: run_blocking(supervised()))
    try:
        return result.result()
    finally:
        if not result.done():
            task = started.result()
            task.get_loop().call_soon_threadsafe(task.cancel)
