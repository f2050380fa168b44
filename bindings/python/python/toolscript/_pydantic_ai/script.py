"""One top-level call, whose nested calls go through the agent's own `ToolManager`."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    UsageLimitExceeded,
    UserContent,
    UserError,
    UserPromptPart,
)
from pydantic_ai.exceptions import ToolRetryError
from pydantic_ai.messages import is_multi_modal_content
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import AbstractToolset

from .. import _native
from .._adapter import Pause
from .._call import NestedCall, Output, ToolError
from .._function import invalid_arguments
from .._outcomes import Abort, Suspend
from .._report import Report
from . import pauses
from .offer import Offer, serves_a_chat_ui
from .output import Submissions, submit


class ScriptCall:
    def __init__(self, ctx: RunContext[Any], toolset: AbstractToolset[Any], offer: Offer[Any]) -> None:
        assert ctx.tool_manager is not None and ctx.tool_call_id is not None
        self._ctx = ctx
        self._conversation = offer.conversation
        self._id = ctx.tool_call_id
        self._submissions = Submissions(ctx)
        self._manager = ToolManager(toolset, ctx.tool_manager.root_capability, self._submissions.context, offer.nested)
        self._record, self._results = pauses.resumed(ctx.messages, self._id, ctx.tool_call_metadata)
        self._decisions = self._results.to_tool_call_results()
        self._waiting: dict[str, pauses.WaitingCall] = {}
        self._content: list[UserContent] = []
        self._under_way = 0
        self._last_value: object = None

    async def run(self, name: str, args: dict[str, Any]) -> object:
        record = self._record
        if record is not None:
            self._waiting = {id: call for id, call in record["waiting"].items() if id not in self._decisions}
            self._content = _read_content(record["content"])
        outcome = await self._conversation.run(name, args, self._id, self._handle, record["pause"] if record else None)
        if not isinstance(outcome, Report):
            raise self._pause(outcome)
        pauses.keep(self._ctx.messages, self._id, None)
        return await self._finish(outcome)

    def _pause(self, pause: Pause) -> ApprovalRequired:
        waiting = {id: self._waiting[id] for id in pause["calls"]}
        content = ModelMessagesTypeAdapter.dump_json([ModelRequest([UserPromptPart(self._content)])]).decode()
        round = self._record["round"] + 1 if self._record else 1
        pauses.keep(
            self._ctx.messages, self._id, {"round": round, "pause": pause, "waiting": waiting, "content": content}
        )
        return ApprovalRequired({"waiting": waiting})

    async def _finish(self, report: Report) -> object:
        text, is_error = report.text, report.is_error
        if report.terminates_turn and not self._submissions.calls:
            try:
                await submit(self._ctx, self._last_value)
            except ToolRetryError as refusal:
                text, is_error = f"{text}\nThat result was refused as the final answer: {refusal}", True
        self._content.extend(BinaryContent(item.data, media_type=item.mime_type) for item in report.media)
        if self._content:
            # A failure cannot carry content, and its text says that it failed.
            return ToolReturn(text, content=self._content)
        if is_error:
            raise ToolFailed(text)
        return text

    async def _handle(self, call: NestedCall) -> object:
        if call.id in self._waiting:
            raise Suspend
        self._under_way += 1
        try:
            result = await self._result_of(call)
        except (ApprovalRequired, CallDeferred) as deferral:
            if serves_a_chat_ui(self._ctx):
                self._conversation.also_direct.add(call.tool)
                advice = f"it waits for the user, so it was not run: call {call.tool} directly, outside `exec`"
                raise ToolError(advice, kind="denied") from deferral
            self._waiting[call.id] = {
                "tool": call.tool,
                "args": _native.encode(call.args, "args"),
                "kind": "approval" if isinstance(deferral, ApprovalRequired) else "external",
                "metadata": deferral.metadata,
            }
            raise Suspend from deferral
        except (ModelRetry, ToolFailed, ToolRetryError) as error:
            raise ToolError(str(error)) from error
        except (UsageLimitExceeded, UserError) as error:
            raise Abort from error
        finally:
            self._under_way -= 1
        if isinstance(result, ToolDenied):
            raise ToolError(result.message, kind="denied")
        self._last_value = value = self._value_of(result)
        return Output(value, terminate_turn=call.id in self._submissions.calls)

    async def _result_of(self, call: NestedCall) -> object:
        decision = self._decisions.pop(call.id, None)
        if isinstance(decision, Exception):
            raise decision
        if decision is not None and not isinstance(decision, ToolApproved):
            return decision
        if self._ctx.usage_limits is not None:
            usage = self._ctx.usage
            self._ctx.usage_limits.check_before_tool_call(replace(usage, tool_calls=usage.tool_calls + self._under_way))
        args = call.args if decision is None or decision.override_args is None else decision.override_args
        validity: list[bool] = []

        async def note(is_valid: bool) -> None:
            validity.append(is_valid)

        try:
            return await self._manager.handle_call(
                ToolCallPart(call.tool, args, call.id),
                approved=decision is not None,
                metadata=self._results.metadata.get(call.id),
                wrap_validation_errors=False,
                on_validate=note,
            )
        except ValidationError as error:
            if validity == [False]:
                raise invalid_arguments(error) from error
            raise

    def _value_of(self, result: object) -> object:
        """What the script gets. Files, and a `ToolReturn`'s content, go to the model."""
        if isinstance(result, ToolReturn):
            self._content.extend([result.content] if isinstance(result.content, str) else result.content or [])
            result = result.return_value
        if isinstance(result, list):
            return [self._without_file(item) for item in result]
        return self._without_file(result)

    def _without_file(self, value: object) -> object:
        if not is_multi_modal_content(value):
            return value
        self._content.append(value)
        return f"[file {value.identifier}, shown with the result]"


def _read_content(json: str) -> list[UserContent]:
    parts = [part for message in ModelMessagesTypeAdapter.validate_json(json) for part in message.parts]
    return [item for part in parts if isinstance(part, UserPromptPart) for item in part.content]
