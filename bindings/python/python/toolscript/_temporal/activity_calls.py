"""A script's call as an activity: the workflow's end, and the worker's."""

import asyncio
import re
from base64 import b64decode
from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import from_json
from temporalio import activity, exceptions, workflow
from temporalio.api.failure.v1 import Failure
from temporalio.converter import DefaultFailureConverter
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutType
from temporalio.worker import ActivityInboundInterceptor, ActivityOutboundInterceptor, ExecuteActivityInput

from .. import _native
from .._call import Media, NestedCall, Output, ToolError
from .._outcomes import describe, encode_error, encode_output_options, unencodable_result

CALL_ID = re.compile(r"[0-9a-f]{20}\.[0-9]+")
# The one key of a result that stands for an `Output`.
OUTPUT = "toolscript_output"
# The types of failure that Temporal gives a call which it has interrupted.
INTERRUPTIONS = ("ActivityPause", "ActivityReset", "CancelledError", "WorkerShutdown")
ERROR_CHARS = 20_000


def payload_bytes(values: Sequence[object]) -> int:
    return sum(payload.ByteSize() for payload in activity.payload_converter().to_payloads(values))


def too_large(what: str, size: int, value_bytes: int, *, has_run: bool) -> ToolError:
    message = f"{what} {size} bytes as a Temporal payload (value_bytes is {value_bytes})"
    return ToolError(message, kind="too_large", outcome_unknown=has_run)


async def call_activity(call: NestedCall, options: workflow.ActivityConfig) -> object:
    with_id: Any = {**options, "activity_id": call.id}
    try:
        result = await workflow.execute_activity(call.tool, args=call.args, **with_id)
    except ActivityError as error:
        raise tool_error(call.tool, error.cause) from error
    if not _is_output(result):
        return result
    value, output_options = result[OUTPUT]
    media = [Media(item["mime_type"], b64decode(item["data"])) for item in output_options.pop("media")]
    return Output(value, media=media, **output_options)


def _is_output(result: object) -> bool:
    return isinstance(result, dict) and result.keys() == {OUTPUT}


def tool_error(tool: str, cause: BaseException | None) -> ToolError:
    match cause:
        case ApplicationError(type="ToolError", details=[{"kind": _, "outcome_unknown": _} as form]):
            return ToolError(cause.message, **form)
        case ApplicationError(type="PayloadsTooLarge"):
            message = f"{tool} ran, but its result is over the size of a Temporal payload"
            return ToolError(message, kind="too_large", outcome_unknown=True)
        case ApplicationError(message="Failed decoding arguments"):
            return ToolError(f"the worker's data converter cannot make the arguments of {tool}: {cause.cause}")
        case ApplicationError() if cause.type not in INTERRUPTIONS:
            return ToolError(str(cause), data=list(cause.details) or None)
        case exceptions.TimeoutError(type=TimeoutType.SCHEDULE_TO_START):
            return ToolError(f"no worker took the call of {tool} in time", kind="timeout")
        case exceptions.TimeoutError() if cause.type != TimeoutType.HEARTBEAT:
            return ToolError(f"{tool} took too long, or its worker stopped", kind="timeout", outcome_unknown=True)
        case exceptions.TimeoutError():
            return ToolError(f"{tool} was interrupted: its worker stopped", outcome_unknown=True)
    return ToolError(f"{tool} was interrupted: {cause}", outcome_unknown=True)


def _failure_bytes(error: BaseException) -> int:
    failure = Failure()
    DefaultFailureConverter().to_failure(error, activity.payload_converter(), failure)
    return failure.ByteSize()


class _Heartbeats(ActivityOutboundInterceptor):
    """Notes the details of the activity's own heartbeats, so that ours do not erase them."""

    details: Sequence[object] | None = None

    def heartbeat(self, *details: Any) -> None:
        self.details = details
        super().heartbeat(*details)


class CallInterceptor(ActivityInboundInterceptor):
    """Keeps a script's call alive and cancellable, and its result within a payload. Other activities only pass."""

    def __init__(self, next: ActivityInboundInterceptor, tools: Collection[str], value_bytes: int) -> None:
        super().__init__(next)
        self._tools = tools
        self._value_bytes = value_bytes

    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._heartbeats = _Heartbeats(outbound)
        super().init(self._heartbeats)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        if info.activity_type not in self._tools or not CALL_ID.fullmatch(info.activity_id):
            return await super().execute_activity(input)
        self._schedule_heartbeat(info)
        try:
            return self._checked_result(info.activity_type, await super().execute_activity(input))
        except ToolError as error:
            raise self._failure(error) from None
        except Exception as error:
            if _failure_bytes(error) > self._value_bytes:
                raise self._failure(ToolError(describe(error))) from None
            raise
        finally:
            self._next_heartbeat.cancel()

    def _schedule_heartbeat(self, info: activity.Info) -> None:
        def beat() -> None:
            details = self._heartbeats.details
            self._heartbeats.next.heartbeat(*(info.heartbeat_details if details is None else details))
            self._schedule_heartbeat(info)

        seconds = min(1.0, info.heartbeat_timeout.total_seconds() / 4) if info.heartbeat_timeout else 1.0
        self._next_heartbeat: asyncio.TimerHandle = asyncio.get_running_loop().call_later(seconds, beat)

    def _checked_result(self, tool: str, result: object) -> object:
        """Temporal would fail an oversized result itself, and then run the tool again."""
        try:
            if isinstance(result, Output) or _is_output(result):
                output = result if isinstance(result, Output) else Output(result)
                value = from_json(_native.encode(output.value, "result"))
                result = {OUTPUT: [value, from_json(encode_output_options(output))]}
            size = payload_bytes([result])
        except Exception as refusal:
            raise unencodable_result(
                tool, TypeError(f"its result cannot be a Temporal payload: {refusal}")
            ) from refusal
        if size > self._value_bytes:
            raise too_large(f"{tool} ran, but its result has", size, self._value_bytes, has_run=True)
        return result

    def _failure(self, error: ToolError) -> ApplicationError:
        form = from_json(encode_error(error))
        message = form.pop("message")[:ERROR_CHARS]
        if payload_bytes([form]) > self._value_bytes:
            message, form["data"] = f"{message} (its data is over value_bytes, and is left out)", None
        return ApplicationError(message, form, type="ToolError", non_retryable=True)
