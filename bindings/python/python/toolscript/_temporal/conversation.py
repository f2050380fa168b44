"""A framework's conversation in a workflow. The framework makes activities of the nested calls."""

from temporalio import workflow

from .._adapter import Conversation, Handler, Options
from .._report import Report
from .link import Link
from .script import Script
from .state import WorkflowState, current
from .store import decode_store, encode_store


class _DurableConversation(Conversation):
    is_durable = True

    def __init__(self, state: WorkflowState, options: Options) -> None:
        super().__init__(state.engine.bare_runtime, options, workflow.uuid4().hex)
        self._link = Link(state, {"allow": None, "deny": []})

    async def _drive(self, name: str, args: str, id: str | None, handler: Handler, journal: str | None) -> Report:
        script = Script(self._link, handler, self._link.state.approvals.ask, journal or "[]")
        return await script.run(name, args, id, self._specs)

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
