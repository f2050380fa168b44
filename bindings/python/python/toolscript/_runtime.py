"""What all sessions share: the tools, the limits and the workers."""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, Self, SupportsFloat, TypeAlias, TypedDict

from pydantic_core import from_json

from . import _native
from ._approval import ApprovalHook
from ._events import next_value
from ._location import PROGRAM
from ._outcomes import describe, logger
from ._session import Session
from ._threads import after_fork, as_async, run_blocking
from ._tool import ToolLike, by_name, specs

Vectors: TypeAlias = Iterable[Iterable[SupportsFloat]]
Embedder: TypeAlias = Callable[[list[str]], Vectors | Awaitable[Vectors]]


class Limits(TypedDict, total=False):
    """What one run may use. An error that a limit causes has the limit's name."""

    cpu_ms: int
    wall_ms: int
    memory_mb: int
    source_bytes: int
    value_bytes: int
    calls: int
    concurrency: int
    output_chars: int
    response_chars: int
    report_chars: int
    media_items: int
    media_bytes: int
    grace_ms: int
    store_bytes: int
    record_bytes: int
    workers: int


class Runtime:
    """The tools, the limits and the workers. Make one for a process, and a session for each conversation.

    Args:
        tools: Functions, or `Tool`s.
        limits: Those that differ from the defaults.
        mcp: A configuration file whose MCP servers' tools are added. This waits for them to start.
        embedder: Gives a vector for each text, so that `tool_search` also finds tools by meaning. It is called on a
            thread of its own.
        instructions: A paragraph for the `exec` description.
        search: False turns `tool_search` off. The `exec` description then lists every signature.
        isolation: "thread" runs scripts unconfined in this process, for a system on which workers cannot start.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        limits: Limits | None = None,
        mcp: str | os.PathLike[str] | None = None,
        embedder: Embedder | None = None,
        instructions: str = "",
        search: bool = True,
        isolation: Literal["process", "thread"] = "process",
    ) -> None:
        if unknown := (limits or {}).keys() - Limits.__annotations__.keys():
            raise ValueError(f"limits: {min(unknown)!r} is not one of {', '.join(Limits.__annotations__)}")
        self._tools = by_name(tools)
        self._embedder = embedder
        options = {
            "program": PROGRAM,
            "isolation": isolation,
            "limits": limits or {},
            "instructions": instructions,
            "search": search,
            "has_embedder": embedder is not None,
            "mcp": None if mcp is None else os.path.abspath(mcp),
        }
        self._options = _native.encode(options, "options")
        self._has_servers = mcp is not None
        self._own: _native.Runtime | None = None
        with _starting:
            self._start()
        _runtimes.add(self)

    def _start(self) -> None:
        native = _native.Runtime(specs(self._tools), self._options)
        if self._embedder is not None:
            work = (native.texts(), weakref.ref(self), self._embedder)
            threading.Thread(target=_embed, args=work, name="toolscript-embedder", daemon=True).start()
        if self._has_servers:
            # Workers end with their host, but servers have to be told.
            weakref.finalize(self, _close_if_own, native, os.getpid())
            if mistake := run_blocking(next_value(native.started())):
                raise ValueError(mistake)
        self._own = native

    @property
    def _native(self) -> _native.Runtime:
        """After a `fork`, the child starts workers and servers of its own."""
        if self._own is None:
            with _starting:
                if self._own is None:
                    self._start()
        assert self._own is not None
        return self._own

    def session(
        self,
        *,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] = (),
        approve: ApprovalHook | None = None,
        tools: Iterable[ToolLike] = (),
    ) -> Session:
        """One conversation, with its own store and order of calls.

        Args:
            allow: Keeps only the tools whose names match one of these, in which `*` is any text.
            deny: Takes away the tools whose names match one of these.
            approve: Is asked about every call, with valid arguments, when its turn comes.
            tools: Those that only this session has, in place of any of the same name.
        """
        return Session(self, None, allow, deny, approve, tools)

    def set_tools(self, tools: Iterable[ToolLike]) -> None:
        """Replaces the shared tools, other than those of MCP servers. A run keeps those that it started with."""
        new = by_name(tools)
        self._native.update_tools(list(self._tools), specs(new))
        self._tools = new

    @property
    def problems(self) -> list[str]:
        """What is wrong with the MCP servers now."""
        return self._native.problems()

    def close(self) -> None:
        """Cancels every run, and returns when the workers and the MCP servers are gone. Later runs fail."""
        if self._own is not None:
            self._own.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_if_own(native: _native.Runtime, process: int) -> None:
    if process == os.getpid():
        native.close()


def _embed(batches: _native.Stream, owner: Callable[[], Runtime | None], embedder: Embedder) -> None:
    while (batch := batches.wait()) is not None:
        try:
            vectors = run_blocking(as_async(embedder)(from_json(batch)))
            result = _native.encode({"Ok": [[float(part) for part in vector] for vector in vectors]}, "vectors")
        except Exception as error:
            logger.warning("the embedder failed, so search goes by words", exc_info=error)
            result = _native.encode({"Err": describe(error)}, "error")
        _deliver(owner(), result)


def _deliver(runtime: Runtime | None, result: str) -> None:
    if runtime is not None:
        runtime._native.embedded(result)


_runtimes: weakref.WeakSet[Runtime] = weakref.WeakSet()
_starting = threading.Lock()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    for runtime in _runtimes:
        runtime._own = None


after_fork(_after_fork)
