"""Wakes the event loop when a native run or stream is worth polling again, through one socket for each loop."""

import itertools
import os
import socket
import threading
import weakref
from asyncio import AbstractEventLoop, Event, get_running_loop
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import Context

from . import _native
from ._threads import after_fork

WakeupSource = _native.Run | _native.Stream

# A token is a u32 in the native module.
_TOKENS = 1 << 32


class LoopSocket:
    """The socket to which native code writes for one loop. While nobody listens, it does not keep the loop alive."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        reader, writer = socket.socketpair()
        self.native = _native.WakeSocket(writer.detach())
        self.listeners: dict[int, Callable[[], object]] = {}
        self.numbers = itertools.count()
        weakref.finalize(self, _hang_up, reader, os.getpid()).atexit = False
        try:
            # The socket must not keep the first caller's context for ever.
            Context().run(loop.add_reader, reader.fileno(), self._read, reader)
            reader.setblocking(False)
        except NotImplementedError:
            # Windows' default loop cannot watch a socket.
            reader.settimeout(None)
            work = (reader, weakref.ref(loop), weakref.ref(self))
            threading.Thread(target=_relay, args=work, name="toolscript-wakeup", daemon=True).start()

    def _read(self, reader: socket.socket) -> None:
        with suppress(BlockingIOError):
            reader.recv(64)
        self.dispatch()

    def dispatch(self) -> None:
        for token in self.native.take():
            if listener := self.listeners.get(token):
                listener()


def _hang_up(reader: socket.socket, owner: int) -> None:
    # This ends a blocked read. After a fork, the socket is still the parent's.
    if os.getpid() == owner:
        with suppress(OSError):
            reader.shutdown(socket.SHUT_RDWR)
    reader.close()


def _relay(reader: socket.socket, loop: weakref.ref[AbstractEventLoop], owner: weakref.ref[LoopSocket]) -> None:
    # The socket or the loop may be closed at any point.
    with suppress(OSError, RuntimeError):
        while reader.recv(64) and _dispatch_soon(loop(), owner()):
            pass


def _dispatch_soon(loop: AbstractEventLoop | None, owner: LoopSocket | None) -> bool:
    if loop is None or owner is None:
        return False
    loop.call_soon_threadsafe(owner.dispatch)
    return True


_sockets: weakref.WeakKeyDictionary[AbstractEventLoop, LoopSocket] = weakref.WeakKeyDictionary()
_sockets_lock = threading.Lock()


def _socket_of(loop: AbstractEventLoop) -> LoopSocket:
    if known := _sockets.get(loop):
        return known
    with _sockets_lock:
        for closed in [other for other in _sockets if other.is_closed()]:
            del _sockets[closed]
        return _sockets.setdefault(loop, LoopSocket(loop))


class WakeupReader:
    """Calls `on_wakeup` on the loop whenever `source` is worth polling again, until it is closed."""

    def __init__(self, source: WakeupSource, loop: AbstractEventLoop, on_wakeup: Callable[[], object]) -> None:
        self._socket = _socket_of(loop)
        self._token = next(self._socket.numbers) % _TOKENS
        self._socket.listeners[self._token] = on_wakeup
        source.notifier.connect(self._socket.native, self._token)

    def close(self) -> None:
        self._socket.listeners.pop(self._token, None)


async def next_wakeup(source: WakeupSource) -> None:
    woken = Event()
    with closing(WakeupReader(source, get_running_loop(), woken.set)):
        await woken.wait()


def _after_fork() -> None:
    global _sockets_lock
    _sockets_lock = threading.Lock()
    _sockets.clear()


after_fork(_after_fork)
