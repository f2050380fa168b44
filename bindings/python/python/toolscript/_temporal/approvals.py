"""The calls of one workflow that wait for a person, with the query, the signal and the update for them."""

from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from .._approval import Allow, Approval, Deny, PendingCall, Replace, encode_approval

WAITING = "toolscript_waiting"
DECIDE = "toolscript_decide"


def _read(decision: object) -> Approval:
    match decision:
        case bool():
            return decision
        case "allow":
            return Allow()
        case {"deny": str(reason), **others} if not others:
            return Deny(reason)
        case {"replace": dict(args), **others} if not others:
            return Replace(args)
    raise ValueError(f'a decision is true, false, {{"deny": reason}} or {{"replace": args}}, and not {decision!r:.200}')


class Approvals:
    def __init__(self) -> None:
        self._waiting: dict[str, PendingCall] = {}
        self._decisions: dict[str, str] = {}
        workflow.set_signal_handler(DECIDE, self._on_signal)
        workflow.set_update_handler(DECIDE, self._decide, validator=self._check)

    async def ask(self, call: PendingCall) -> str:
        """The decision, as the native half takes it."""
        self._waiting[call.id] = call
        try:
            await workflow.wait_condition(lambda: call.id in self._decisions)
            return self._decisions.pop(call.id)
        finally:
            self._waiting.pop(call.id, None)

    def waiting(self) -> list[dict[str, Any]]:
        return [{"id": call.id, "tool": call.tool, "args": call.args} for call in self._waiting.values()]

    def _check(self, id: Any = None, decision: Any = None) -> None:
        if not isinstance(id, str) or id not in self._waiting:
            raise ValueError(f"no call {id!r:.200} waits for a decision")
        encode_approval(_read(decision))

    def _decide(self, id: Any = None, decision: Any = None) -> None:
        try:
            self._check(id, decision)
        except (TypeError, ValueError) as mistake:
            # Anything else would fail the workflow's task, over and over.
            raise ApplicationError(str(mistake)) from None
        del self._waiting[id]
        self._decisions[id] = encode_approval(_read(decision))

    def _on_signal(self, *args: Any) -> None:
        try:
            self._decide(*args)
        except (ApplicationError, TypeError) as mistake:
            workflow.logger.warning("the signal %s was ignored: %s", DECIDE, mistake)
