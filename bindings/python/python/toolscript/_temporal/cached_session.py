"""A workflow's session as one worker caches it, with the run that is under way."""

from collections.abc import Mapping

from pydantic_core import from_json, to_json

from .. import _native
from .._base_session import Scope
from .._call import ToolError
from .._outcomes import NEVER_STARTED, encode_error
from .._runtime import Limits, Runtime
from .._wakeup import next_wakeup
from .activity_calls import payload_bytes, too_large
from .messages import PAGE_BYTES, AdvanceReply, AdvanceRequest, Completion, RunSnapshot, TopLevelCall, question_key
from .store import decode_store, encode_store
from .tool import Tool

# Temporal ends a workflow at 51,200 events.
HISTORY_EVENTS = 45_000
EVENTS_PER_CALL = 7
CANCELLED = encode_error(ToolError("it was cancelled", outcome_unknown=True))
# Only a run can give a report. A script that must not start is replaced by this one, which is ended at once.
PLACEHOLDER_SCRIPT = '"await new Promise(setTimeout)"'


class CachedSession:
    def __init__(
        self, runtime: Runtime, tools: Mapping[str, Tool], limits: Limits, scope: Scope, store: dict[str, str]
    ) -> None:
        self.token = ""
        self.unsent = memoryview(b"")
        """The pages of the last reply that the workflow has yet to ask for."""
        self.run: _native.Run | None = None
        self._tools = tools
        self._limits = limits
        self._session = runtime.session(**scope)._native
        self._store = store
        self._session.import_store(encode_store(store))
        self._specs: list[str] | None = None
        self._known: set[str] = set()
        """The keys of what the workflow has been given."""
        self._awaited: set[str] = set()
        self._calls: dict[str, _native.Call] = {}
        """Those that the run waits for."""

    def close(self) -> None:
        if self.run is not None:
            self.run.close()
            self.run = None

    def take_page(self) -> bytes:
        page = self.unsent[:PAGE_BYTES].tobytes()
        # An empty slice would keep the whole reply in memory.
        self.unsent = self.unsent[PAGE_BYTES:] or memoryview(b"")
        return page

    async def advance(self, request: AdvanceRequest) -> AdvanceReply:
        """Gives the run its completions, and steps it until it needs the workflow again."""
        room = self._limits["record_bytes"] - request["history_bytes"]
        spare_events = HISTORY_EVENTS - request["history_events"]
        if "snapshot" in request:
            self.close()
            self.run = self._open(request["snapshot"], is_full=room < 0 or spare_events < 0)
        run = self.run
        assert run is not None
        was_awaited = self._apply(run, request["completions"])
        needs_step = was_awaited or "snapshot" in request
        while True:
            if needs_step and (report := await self._step(run)):
                return self._finish(report)
            needs_step = True
            reply = self._next_reply(run)
            if reply is not None and self._fits(run, reply, room, spare_events):
                return reply

    def _open(self, snapshot: RunSnapshot, is_full: bool) -> _native.Run:
        start = snapshot["start"]
        self._known = set(snapshot["known"])
        self._calls = {}
        if start["specs"] != self._specs:
            self._specs = start["specs"]
            self._session.set_tools(self._specs or [])
        if snapshot["journal"] != "[]":
            return self._restore(start, snapshot["journal"])
        if start["is_cancelled"]:
            return self._refuse(start, None)
        if is_full:
            return self._refuse(start, self._history_is_full())
        return self._session.call_durably(start["name"], start["args"], start["id"], start["run_id"])

    def _restore(self, start: TopLevelCall, journal: str) -> _native.Run:
        try:
            run = self._session.restore(journal, None)
        except ValueError as error:
            message = (
                f"ReplayError: this worker cannot go on with the script, so no new call was made: {error}. "
                "The calls that it had made may have taken effect"
            )
            return self._refuse(start, _native.encode({"kind": "diverged", "message": message}, "error"))
        self._calls = {call.id: call for call in run.awaited()["calls"]}
        return run

    def _refuse(self, start: TopLevelCall, failure: str | None) -> _native.Run:
        run = self._session.call_durably("exec", PLACEHOLDER_SCRIPT, start["id"], start["run_id"])
        self._known.clear()
        if failure is None:
            run.cancel()
        else:
            run.abort(failure)
        return run

    def _history_is_full(self) -> str:
        message = (
            "LimitError: the workflow's history has no room for more of a script's calls and results "
            f"(record_bytes is {self._limits['record_bytes']}, and {HISTORY_EVENTS} events is the most)"
        )
        return _native.encode({"kind": "limit", "limit": "record_bytes", "message": message}, "error")

    def _apply(self, run: _native.Run, completions: list[Completion]) -> bool:
        """Gives the run those that it waits for, and says whether there were any."""
        awaited = [each for each in completions if _key(each) in self._known]
        for each in awaited:
            id = each["id"]
            if each["kind"] == "fire":
                run.fire(id)
            elif each["kind"] == "decide":
                run.decide(id, each["json"])
            elif each["kind"] == "fail":
                run.fail(self._calls.pop(id), each["json"])
            else:
                run.answer(self._calls.pop(id), from_json(each["json"]), each.get("options"))
        return bool(awaited)

    async def _step(self, run: _native.Run) -> _native.Report | None:
        """Until the run is idle, or has its report."""
        while True:
            match run.poll():
                case None:
                    await next_wakeup(run)
                case ("call", call):
                    self._calls[call.id] = call
                case ("cancel", id) if id in self._calls:
                    self._fail_cancelled(run, id)
                case ("idle", _):
                    return None
                case ("done", _native.Report() as report):
                    return report

    def _fail_cancelled(self, run: _native.Run, id: str) -> None:
        """The workflow cancels the activity, and waits for a write to stop before it goes on."""
        run.fail(self._calls.pop(id), CANCELLED if id in self._known else NEVER_STARTED)

    def _next_reply(self, run: _native.Run) -> AdvanceReply | None:
        """What is new for the workflow, or None if the run has to be stepped first."""
        awaited = run.awaited()
        calls = [(call.id, call.tool, self._arguments(run, call)) for call in awaited["calls"] if self._is_new(call.id)]
        keys = {call.id for call in awaited["calls"]} | {id for id, _ in awaited["timers"]}
        keys |= {question_key(call.id) for call in awaited["questions"]}
        if not keys or any(args is None for _, _, args in calls):
            return None
        reply = AdvanceReply(
            calls=[(id, tool, args) for id, tool, args in calls if args], ended=sorted(self._known - keys)
        )
        if asked := [call for call in awaited["questions"] if self._is_new(question_key(call.id))]:
            reply["questions"] = [(call.id, call.tool, call.args) for call in asked]
        if timers := [timer for timer in awaited["timers"] if self._is_new(timer[0])]:
            reply["timers"] = timers
        self._awaited = keys
        return reply

    def _is_new(self, key: str) -> bool:
        return key not in self._known

    def _arguments(self, run: _native.Run, call: _native.Call) -> str | None:
        """A call's arguments as the workflow needs them. If they cannot be sent, the call fails and this is None."""
        if self._specs is not None:
            return call.args
        try:
            arguments = self._tools[call.tool].arguments(call.args)
            if (size := payload_bytes(arguments)) > self._limits["value_bytes"]:
                raise too_large("the arguments have", size, self._limits["value_bytes"], has_run=False)
            return _native.encode(arguments, "args")
        except Exception as error:
            run.fail(self._calls.pop(call.id), encode_error(error))
            return None

    def _fits(self, run: _native.Run, reply: AdvanceReply, room: int, spare_events: int) -> bool:
        """Completes the reply. If the history has no room for it and for its calls, this ends the run."""
        try:
            reply["entries"] = run.take_entries()
        except ValueError:
            room = 0
        room -= len(to_json(reply)) + sum(len(to_json(call.args)) for call in self._calls.values())
        reply["at_once"] = room // self._limits["value_bytes"]
        if reply["at_once"] > 0 and spare_events > EVENTS_PER_CALL * len(self._awaited):
            self._known = self._awaited
            return True
        run.abort(self._history_is_full())
        # The journal now has a gap, so the run has to end in this advance.
        for id in list(self._calls):
            self._fail_cancelled(run, id)
        return False

    def _finish(self, report: _native.Report) -> AdvanceReply:
        self.close()
        before = self._store
        self._store = decode_store(self._session.export_store())
        changed = {key: json for key, json in self._store.items() if before.get(key) != json}
        removed = dict.fromkeys(before.keys() - self._store.keys())
        return AdvanceReply(report=report.to_json(), stored=removed | changed)


def _key(completion: Completion) -> str:
    return question_key(completion["id"]) if completion["kind"] == "decide" else completion["id"]
