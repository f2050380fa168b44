"""The workflow's side of the local activity: one session's store, and its exchange with a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.common import RetryPolicy

from .._base_session import Scope
from .messages import ADVANCE, LAST, TOKEN_BYTES, UNKNOWN_TOKEN, AdvanceReply, AdvanceRequest, Completion, RunSnapshot
from .workflow_state import WorkflowState

# `cpu_ms` bounds a step, and a dead worker's task is given to another, so this only has to be long.
TIMEOUT = timedelta(days=1)
RETRY = RetryPolicy(maximum_attempts=5)


class SessionChannel:
    def __init__(self, state: WorkflowState, scope: Scope) -> None:
        self.state = state
        self.scope = scope
        self.store: dict[str, str] = {}
        self.terminations = 0
        self._number = next(state.session_numbers)
        self._token: str | None = None
        self._turn = asyncio.Lock()
        self._imports = 0

    def import_store(self, store: dict[str, str]) -> None:
        self.store = store
        self._token = None
        self._imports += 1

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """A session's runs take turns, which keeps their calls in order wherever they run."""
        async with self._turn:
            try:
                yield
            except BaseException:
                # A worker may still have the run.
                self._token = None
                raise

    async def advance(
        self, snapshot: Callable[[], RunSnapshot], completions: list[Completion], is_first: bool
    ) -> AdvanceReply:
        while True:
            imports = self._imports
            request = self._request()
            request["completions"] = completions
            if self._token is None:
                request["store"] = self.store
            if self._token is None or is_first:
                request["snapshot"] = snapshot()
            if (json := await self._fetch(request)) is not None:
                break
        if imports != self._imports:
            self._token = None
        reply: AdvanceReply = from_json(json)
        for key, value in reply.get("stored", {}).items():
            if value is None:
                self.store.pop(key, None)
            else:
                self.store[key] = value
        return reply

    def _request(self) -> AdvanceRequest:
        info = workflow.info()
        return {
            "session": self._number,
            "scope": self.scope,
            "token": self._token,
            "history_bytes": info.get_current_history_size(),
            "history_events": info.get_current_history_length(),
        }

    async def _fetch(self, request: AdvanceRequest) -> bytes | None:
        """All the pages of a reply, or None if the worker does not have the session."""
        pages = []
        while True:
            async with self.state.recording:
                step = workflow.start_local_activity(
                    ADVANCE, to_json(request), result_type=bytes, start_to_close_timeout=TIMEOUT, retry_policy=RETRY
                )
                # A cancelled activity would raise its own error in place of the cancellation.
                page: bytes = await asyncio.shield(step)
                if page == UNKNOWN_TOKEN:
                    self._token = None
                    return None
                self._token = page[:TOKEN_BYTES].decode()
                request = self._request()
                await self.state.count(len(page))
            pages.append(page[TOKEN_BYTES + 1 :])
            if page[TOKEN_BYTES : TOKEN_BYTES + 1] == LAST:
                return b"".join(pages)
