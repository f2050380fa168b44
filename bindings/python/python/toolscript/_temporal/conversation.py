"""A framework's conversation in a workflow. The framework makes activities of the nested calls."""

from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.worker import StartActivityInput, WorkflowOutboundInterceptor

from .._adapter import Conversation, Handler, Options
from .._call import NestedCall
from .._outcomes import Abort
from .._report import Report
from .activity_calls import tool_error
from .link import Link
from .script import Script
from .state import WorkflowState, current
from .store import decode_store, encode_store

# Set in the task of a nested call.
_IS_WRITE = ContextVar("toolscript_is_write", default=False)


class WritesRunOnce(WorkflowOutboundInterceptor):
    """The framework retries a tool for ever by default. A number of attempts that the user has set stands."""

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        policy = input.retry_policy or RetryPolicy()
        if _IS_WRITE.get() and input.activity.endswith("call_tool") and policy.maximum_attempts == 0:
            input.retry_policy = replace(policy, maximum_attempts=1)
        return super().start_activity(input)


class _DurableConversation(Conversation):
    is_durable = True

    def __init__(self, state: WorkflowState, options: Options) -> None:
        super().__init__(state.engine.bare_runtime, options, workflow.uuid4().hex)
        self._link = Link(state, {"allow": None, "deny": []})

    async def _drive(self, name: str, args: str, id: str | None, handler: Handler, journal: str | None) -> Report:
        async def handle(call: NestedCall) -> object:
            _IS_WRITE.set(not self._can_be_repeated(call.tool))
            try:
                return await handler(call)
            except (ActivityError, Abort) as error:
                # The framework ends its run over a result that Temporal has refused.
                failure = error if isinstance(error, ActivityError) else error.__cause__ and error.__cause__.__cause__
                if not isinstance(failure, ActivityError):
                    raise
                raise tool_error(call.tool, failure.cause) from error

        return await Script(self._link, handle, journal=journal or "[]").run(name, args, id, self._specs)

    def _can_be_repeated(self, name: str) -> bool:
        declared = (tool for tool in self._offered or () if tool.name == name)
        given = self._options.get("traits", {}).get(name, {})
        return any(tool.is_idempotent or (tool.traits | given).get("read_only") for tool in declared)

    def _export_store(self) -> str:
        return encode_store(self._link.store)

    def _import_store(self, json: str) -> None:
        self._link.import_store(decode_store(json))

    def _tell(self, report: Report) -> None:
        if not workflow.unsafe.is_replaying():
            super()._tell(report)


def conversation_in_workflow(conversation_id: str, options: Options, refusal: type[Exception]) -> Conversation:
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
