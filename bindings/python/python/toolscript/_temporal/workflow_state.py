"""What the scripts of one workflow share."""

import asyncio
from itertools import count
from typing import Any

from temporalio import workflow

from .approvals import WAITING, Approvals
from .worker_state import WorkerState

# A workflow task sends all its commands in one message, which may have 4 MB.
TASK_BYTES = 1_500_000


class WorkflowState:
    def __init__(self, worker: WorkerState) -> None:
        self.worker = worker
        self.approvals = Approvals()
        self.session_numbers = count()
        self.sessions: dict[object, Any] = {}
        """The session that `run_script` uses, and a framework's conversations."""
        self.calls: set[str] = set()
        """The ids of the calls that are under way, whose results the history needs room for."""
        self.recording = asyncio.Lock()
        """Held from before something is added to the history until it has been counted."""
        self._unsent_bytes = 0
        # Each workflow has handlers of its own, so this also is how `current` finds the state.
        workflow.set_query_handler(WAITING, self._waiting)

    def _waiting(self) -> list[dict[str, Any]]:
        return self.approvals.waiting()

    async def count(self, size: int) -> None:
        """Notes bytes that were added to the history, and ends the workflow task before it holds too many."""
        self._unsent_bytes += size
        if self._unsent_bytes > TASK_BYTES:
            self._unsent_bytes = 0
            await workflow.sleep(0.001, summary="toolscript: send a large step")


def current(refusal: type[Exception] = RuntimeError) -> WorkflowState:
    state = getattr(workflow.get_query_handler(WAITING), "__self__", None)
    if not isinstance(state, WorkflowState):
        raise refusal("a script in a workflow needs toolscript.temporal.CodeModePlugin among its worker's plugins")
    return state
