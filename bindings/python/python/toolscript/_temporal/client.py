"""The workflow that runs one script for a client, and the client's handle to any workflow's scripts."""

from typing import Any

from pydantic_core import from_json, to_json
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHandle
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from .. import _native
from .._approval import Approval, PendingCall, encode_approval
from .._report import Report
from .approvals import DECIDE, WAITING
from .session import Session

WORKFLOW = "toolscript"
RESULT_BYTES = 1_900_000


@workflow.defn(name=WORKFLOW, sandboxed=False)
class ScriptWorkflow:
    """It takes a script, or the arguments of `exec`, and gives the report's JSON form."""

    @workflow.run
    async def run(self, args: Any = None) -> RawValue:
        try:
            json = _native.encode(args, "args")
        except TypeError as refusal:
            raise ApplicationError(str(refusal)) from None
        report = await Session.of_workflow().call("exec", json)
        return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=_within_a_payload(report)))


def _within_a_payload(report: Report) -> bytes:
    json = report.to_json().encode()
    if len(json) > RESULT_BYTES:
        members = from_json(json)
        # These are excerpts for display.
        members["calls"] = [call | {"args": "…", "error": call["error"] and "…"} for call in members["calls"]]
        json = to_json(members)
    if len(json) > RESULT_BYTES:
        raise ApplicationError(
            f"the script {report.ending}, but its report has {len(json)} bytes, which is over a payload: "
            "lower the plugin's response_chars, media_bytes or calls"
        )
    return json


class ScriptHandle:
    """A workflow that runs scripts, as a client sees it."""

    def __init__(self, workflow: WorkflowHandle[Any, Any]) -> None:
        self.workflow = workflow
        """Temporal's own handle, as to cancel it."""

    async def waiting(self) -> list[PendingCall]:
        """The calls that wait for a decision."""
        return [PendingCall(**call) for call in await self.workflow.query(WAITING)]

    async def decide(self, call_id: str, approval: Approval) -> None:
        """Answers one of those. It raises `WorkflowUpdateFailedError` if the call does not wait."""
        await self.workflow.execute_update(DECIDE, args=[call_id, from_json(encode_approval(approval))])

    async def report(self) -> Report:
        """Waits for the end of a script that `start_script` started."""
        return Report.from_json(to_json(await self.workflow.result()).decode())
