"""The worker's side: the runtime, and the local activity that advances a run which it has cached or restores."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple
from uuid import uuid4

from pydantic_core import from_json, to_json
from temporalio import activity

from .._runtime import Embedder, Limits, Runtime
from .cached_session import CachedSession
from .messages import ADVANCE, LAST, MORE, UNKNOWN_TOKEN, AdvanceRequest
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
CACHE_SECONDS = 600

CacheKey = tuple[str | None, int]


class _CacheEntry(NamedTuple):
    session: CachedSession
    expiry: asyncio.TimerHandle


class WorkerState:
    def __init__(self, tools: Mapping[str, Tool], limits: Limits, embedder: Embedder | None, instructions: str) -> None:
        if "wall_ms" in limits:
            raise ValueError("limits: on Temporal, give the workflow a timeout in place of wall_ms")
        self.tools = tools
        self.limits: Limits = {**LIMITS, **NO_WALL_LIMIT, **limits}
        self._embedder = embedder
        self._instructions = instructions
        self._cache: dict[CacheKey, _CacheEntry] = {}
        """In order of use, with the least recent first."""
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
        request: AdvanceRequest = from_json(message)
        key = activity.info().workflow_run_id, request["session"]
        if request["token"] is None:
            self._evict(key)
            session = self._make_session(request)
        elif key in self._cache and self._cache[key].session.token == request["token"]:
            session = self._take(key)
        else:
            # Another worker has advanced it, or the workflow task that had our last reply has failed.
            self._evict(key)
            return UNKNOWN_TOKEN
        if "completions" in request:
            await self._advance(session, request)
        page = session.take_page()
        session.token = uuid4().hex
        self._evict(key)
        expiry = asyncio.get_running_loop().call_later(CACHE_SECONDS, self._evict, key)
        self._cache[key] = _CacheEntry(session, expiry)
        return session.token.encode() + (MORE if session.unsent else LAST) + page

    def _make_session(self, request: AdvanceRequest) -> CachedSession:
        runtime = self.runtime if request["snapshot"]["start"]["specs"] is None else self.bare_runtime
        return CachedSession(runtime, self.tools, self.limits, request["scope"], request["store"])

    async def _advance(self, session: CachedSession, request: AdvanceRequest) -> None:
        self._advancing += 1
        # A cached run keeps a process that a new run may need. Sessions with no run are evicted first.
        while self._cache and len(self._cache) + self._advancing > self.limits["workers"]:
            self._evict(min(self._cache, key=lambda key: self._cache[key].session.run is not None))
        try:
            session.unsent = memoryview(to_json(await session.advance(request)))
        except BaseException:
            session.close()
            raise
        finally:
            self._advancing -= 1

    def evict_all(self) -> None:
        for key in list(self._cache):
            self._evict(key)

    def _take(self, key: CacheKey) -> CachedSession:
        session, expiry = self._cache.pop(key)
        expiry.cancel()
        return session

    def _evict(self, key: CacheKey) -> None:
        if key in self._cache:
            self._take(key).close()
