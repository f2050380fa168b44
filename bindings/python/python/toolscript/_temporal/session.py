"""A workflow's scripts, with their store."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from inspect import isawaitable
from typing import Any, Self

from pydantic_core import from_json

from .. import _native
from .._approval import Approval, Later, PendingCall, encode_approval, hook_failed
from .._base_session import BaseSession, scope_of
from .._report import Provider, Report
from .activity_calls import call_activity
from .channel import SessionChannel
from .script import WorkflowRun
from .store import decode_store, encode_store
from .tool import DEFAULT_OPTIONS
from .workflow_state import current


class Session(BaseSession):
    """A scope and a store, in workflow code. Its runs take turns.

    Args:
        allow: Keeps only the tools whose names match one of these, in which `*` is any text.
        deny: Takes away the tools whose names match one of these.
        approve: Workflow code that is asked first about each call that needs approval. `Later()` leaves it to a person.
    """

    def __init__(
        self,
        *,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] = (),
        approve: Callable[[PendingCall], Approval | Awaitable[Approval]] = lambda call: Later(),
    ) -> None:
        self._channel = SessionChannel(current(), scope_of(allow, deny))
        self._approve = approve

    @classmethod
    def of_workflow(cls) -> Self:
        """The one that `run_script` uses in this workflow."""
        sessions = current().sessions
        if cls not in sessions:
            sessions[cls] = cls()
        session: Self = sessions[cls]
        return session

    def definitions(self, provider: Provider | None = None) -> list[dict[str, Any]]:
        """The tools to offer to the model, as this worker has them."""
        return self._channel.state.worker.runtime.session(**self._channel.scope).definitions(provider)

    def _run_call(self, name: str, json: str, id: str | None) -> Awaitable[Report]:
        return WorkflowRun(self._channel, self._call_activity, self._ask).run(name, json, id)

    async def _call_activity(self, call: PendingCall) -> object:
        # A history may be replayed by a worker that no longer has the tool.
        tool = self._channel.state.worker.tools.get(call.tool)
        return await call_activity(call, tool.options if tool else DEFAULT_OPTIONS)

    async def _ask(self, call: PendingCall) -> str | None:
        try:
            approval = self._approve(call)
            approval = await approval if isawaitable(approval) else approval
            return None if isinstance(approval, Later) else encode_approval(approval)
        except Exception as error:
            return encode_approval(hook_failed(error))

    def export_store(self) -> dict[str, Any]:
        """What scripts have put in the store, as to continue as a new workflow."""
        return dict(from_json(encode_store(self._channel.store)))

    def import_store(self, values: Mapping[str, object]) -> None:
        """Replaces the store."""
        self._channel.import_store(decode_store(_native.encode(values, "values")))
