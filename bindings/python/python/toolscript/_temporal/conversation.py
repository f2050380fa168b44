"""A framework's conversation in a workflow. The framework makes activities of the nested calls."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import StartActivityInput, WorkflowOutboundInterceptor

from .._adapter import CodeModeOptions, Conversation, NestedCallHandler
from .._call import NestedCall
from .._outcomes import Abort
from .._report import Report
from .activity_calls import tool_error
from .channel import SessionChannel
from .script import WorkflowRun
from .store import decode_store, encode_store
from .workflow_state import WorkflowState, current

# Set in the task of a nested call.
_IS_WRITE = ContextVar("toolscript_is_write", default=False)


class WritesRunOnce(WorkflowOutboundInterceptor):
    """The framework retries a tool for ever by default. A number of attempts that the user has set stands."""

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        policy = input.retry_policy or RetryPolicy()
        if _IS_WRITE.get() and input.activity.endswith("call_tool") and policy.maximum_attempts == 0:
            input.retry_policy = replace(policy, maximum_attempts=1)
        return super().start_activity(input)


def _activity_error(error: ActivityError | Abort) -> ActivityError | None:
    """The framework wraps an oversized result's error in one that ends its run. Here that fails only the call."""
    if isinstance(error, ActivityError):
        return error
    wrapper = error.__cause__
    if wrapper is not None and isinstance(wrapper.__cause__, ActivityError):
        return wrapper.__cause__
    return None


class _DurableConversation(Conversation):
    is_durable = True

    def __init__(self, state: WorkflowState, options: CodeModeOptions) -> None:
        super().__init__(state.worker.bare_runtime, options, workflow.uuid4().hex)
        self._channel = SessionChannel(state, {"allow": None, "deny": []})

    async def _drive(
        self, name: str, args: str, id: str | None, handler: NestedCallHandler, journal: str | None
    ) -> Report:
        async def handle(call: NestedCall) -> object:
            _IS_WRITE.set(not self._can_be_repeated(call.tool))
            try:
                return await handler(call)
            except (ActivityError, Abort) as error:
                failure = _activity_error(error)
                if failure is None:
                    raise
                raise tool_error(call.tool, failure.cause) from error

        return await WorkflowRun(self._channel, handle, journal=journal or "[]").run(name, args, id, self._specs)

    def _can_be_repeated(self, name: str) -> bool:
        for tool in self._offered or ():
            if tool.name == name:
                return tool.is_idempotent or self._traits_of(tool).get("read_only", False)
        return False

    def _export_store(self) -> str:
        return encode_store(self._channel.store)

    def _import_store(self, json: str) -> None:
        self._channel.import_store(decode_store(json))

    def _notify(self, report: Report) -> None:
        if not workflow.unsafe.is_replaying():
            super()._notify(report)


def conversation_in_workflow(conversation_id: str, options: CodeModeOptions, refusal: type[Exception]) -> Conversation:
    """`refusal` is the class of error that fails the framework's workflow."""
    if misplaced := options.keys() & {"limits", "embedder", "instructions"}:
        raise refusal(f"in a workflow, give `{min(misplaced)}` to CodeModePlugin and not to CodeMode")
    state = current(refusal)
    # Two agents may share a conversation's id, and have different options.
    key = (conversation_id, id(options))
    if key not in state.sessions:
        state.sessions[key] = _DurableConversation(state, options)
    conversation: Conversation = state.sessions[key]
    return conversation
