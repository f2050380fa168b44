"""Wakes the event loop when a native run or stream is worth polling again."""

import os
from asyncio import AbstractEventLoop, Event, get_running_loop
from collections.abc import Callable
from contextlib import closing

from . import _native

WakeupSource = _native.Run | _native.Stream


class WakeupReader:
    """Reads the socket to which native code writes, and calls `on_wakeup` on the loop until it is closed."""

    def __init__(self, source: WakeupSource, loop: AbstractEventLoop, on_wakeup: Callable[[], object]) -> None:
        self._notifier = source.bell
        self._loop = loop
        self._descriptor = self._notifier.connect()
        loop.add_reader(self._descriptor, self._read, on_wakeup)

    def _read(self, on_wakeup: Callable[[], object]) -> None:
        os.read(self._descriptor, 64)
        on_wakeup()

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._notifier.disconnect()
        os.close(self._descriptor)


async def next_wakeup(source: WakeupSource) -> None:
    woken = Event()
    with closing(WakeupReader(source, get_running_loop(), woken.set)):
        await woken.wait()
