"""The worker's side: the runtime, and the local activity that advances a run which it holds or restores."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from uuid import uuid4

from pydantic_core import from_json, to_json
from temporalio import activity

from .._runtime import Embedder, Limits, Runtime
from .held import HeldSession
from .messages import ADVANCE, LAST, MORE, PAGE_BYTES, UNKNOWN_TOKEN, Request
from .tool import Tool

# A payload may have 2 MB, and a history 50 MB. What a script returns has to fit as well.
LIMITS = Limits(
    value_bytes=1_000_000,
    calls=2_000,
    media_bytes=500_000,
    store_bytes=4_000_000,
    record_bytes=40_000_000,
    workers=256,
)
# A run's clock stops while no worker has it, so only Temporal can keep its time.
NO_WALL_LIMIT = Limits(wall_ms=2**40)
HOLD_SECONDS = 600

Key = tuple[str | None, int]


class Engine:
    def __init__(self, tools: Mapping[str, Tool], limits: Limits, embedder: Embedder | None, instructions: str) -> None:
        if "wall_ms" in limits:
            raise ValueError("limits: on Temporal, give the workflow a timeout in place of wall_ms")
        self.tools = tools
        self.limits: Limits = {**LIMITS, **NO_WALL_LIMIT, **limits}
        self._embedder = embedder
        self._instructions = instructions
        self._held: dict[Key, tuple[HeldSession, asyncio.TimerHandle]] = {}
        """The one that was used last is last."""
        self._advancing = 0

    @cached_property
    def runtime(self) -> Runtime:
        return self._runtime(self.tools)

    @cached_property
    def bare_runtime(self) -> Runtime:
        """For a framework's agent, which brings its own tools."""
        return self._runtime({})

    def _runtime(self, tools: Mapping[str, Tool]) -> Runtime:
        declarations = [tool.declaration for tool in tools.values()]
        return Runtime(declarations, limits=self.limits, embedder=self._embedder, instructions=self._instructions)

    @activity.defn(name=ADVANCE)
    async def advance(self, message: bytes) -> bytes:
        request: Request = from_json(message)
        key = activity.info().workflow_run_id, request["session"]
        if request["token"] is None:
            self._release(key)
            session = self._make_session(request)
        elif key in self._held and self._held[key][0].token == request["token"]:
            session = self._take(key)
        else:
            # Another worker has advanced it, or the workflow task that had our last reply has failed.
            self._release(key)
            return UNKNOWN_TOKEN
        if "news" in request:
            await self._advance(session, request)
        page, session.unsent = session.unsent[:PAGE_BYTES].tobytes(), session.unsent[PAGE_BYTES:] or memoryview(b"")
        session.token = uuid4().hex
        self._release(key)
        self._held[key] = session, asyncio.get_running_loop().call_later(HOLD_SECONDS, self._release, key)
        return session.token.encode() + (MORE if session.unsent else LAST) + page

    def _make_session(self, request: Request) -> HeldSession:
        runtime = self.runtime if request["progress"]["start"]["specs"] is None else self.bare_runtime
        return HeldSession(runtime, self.tools, self.limits, request["scope"], request["store"])

    async def _advance(self, session: HeldSession, request: Request) -> None:
        self._advancing += 1
        # A run that is held keeps its process, which a new one may need. Sessions between two runs go first.
        while self._held and len(self._held) + self._advancing > self.limits["workers"]:
            self._release(min(self._held, key=lambda key: self._held[key][0].run is not None))
        try:
            session.unsent = memoryview(to_json(await session.advance(request)))
        except BaseException:
            session.close()
            raise
        finally:
            self._advancing -= 1

    def release_all(self) -> None:
        for key in list(self._held):
            self._release(key)

    def _take(self, key: Key) -> HeldSession:
        session, expiry = self._held.pop(key)
        expiry.cancel()
        return session

    def _release(self, key: Key) -> None:
        if key in self._held:
            self._take(key).close()
