"""The event loop's end of the socket on which native code says that there is news."""

import os
from asyncio import AbstractEventLoop, Event, get_running_loop
from collections.abc import Callable
from contextlib import closing

from . import _native


class Listening:
    """Calls `on_ring` on the loop at each ring, until it is closed."""

    def __init__(self, bell: _native.Bell, loop: AbstractEventLoop, on_ring: Callable[[], object]) -> None:
        self._bell = bell
        self._loop = loop
        self._descriptor = bell.connect()
        loop.add_reader(self._descriptor, self._read, on_ring)

    def _read(self, on_ring: Callable[[], object]) -> None:
        os.read(self._descriptor, 64)
        on_ring()

    def close(self) -> None:
        self._loop.remove_reader(self._descriptor)
        self._bell.disconnect()
        os.close(self._descriptor)


async def next_ring(bell: _native.Bell) -> None:
    rung = Event()
    with closing(Listening(bell, get_running_loop(), rung.set)):
        await rung.wait()
