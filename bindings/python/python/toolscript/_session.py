"""One conversation or sub-agent."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from . import _native as native
from ._approval import Approval, ApprovalHook, Checkpoint, encode_approval
from ._base_session import BaseSession, scope_of
from ._call import Call, enclosing_call
from ._driver import Driver, Handler
from ._events import Events, next_value
from ._report import Failure, Provider, Report
from ._threads import as_async, run_blocking
from ._tool import Tool, ToolLike, by_name, specs

if TYPE_CHECKING:
    from ._runtime import Runtime


class Session(BaseSession):
    """A scope, approval hooks, a store and an order of calls. `Runtime.session` makes one.

    A run always gives a `Report`, whatever the script does. Cancelling its task cancels the run and its tools.
    """

    def __init__(
        self,
        runtime: "Runtime",
        parent: "Session | None",
        allow: Sequence[str] | None,
        deny: Sequence[str],
        approve: ApprovalHook | None,
        tools: Iterable[ToolLike],
    ) -> None:
        self._runtime = runtime
        self._parent = parent
        self._tools = by_name(tools)
        self._inherited: dict[str, Tool] = {} if parent is None else parent._inherited | parent._tools
        self._hooks: list[Handler] = [] if parent is None else list(parent._hooks)
        options = {**scope_of(allow, deny), "hook": None if approve is None else len(self._hooks)}
        if approve is not None:
            self._hooks.append(as_async(approve))
        self._options = native.encode(options, "options")
        self._own = self._build()

    def _build(self) -> native.Session:
        self._built_on = self._runtime._native
        if self._parent is None:
            return self._built_on.session(self._options, specs(self._tools))
        return self._parent._native.child(self._options, specs(self._tools))

    @property
    def _native(self) -> native.Session:
        """After a `fork`, the child goes on with a copy of the store."""
        if self._built_on is not self._runtime._own:
            store = self._own.export_store()
            self._own = self._build()
            self._own.import_store(store)
        return self._own

    def definitions(self, provider: Provider | None = None) -> list[dict[str, Any]]:
        """The tools to offer to the model, as that provider's API takes them, or else as MCP lists them."""
        return list(from_json(self._native.definitions(provider)))

    def _run_script(self, source: str, id: str | None) -> Awaitable[Report]:
        # The source goes as it is, which saves escaping it.
        return self._drive(self._native.exec(source, id, enclosing_call()))

    def _run_call(self, name: str, json: str, id: str | None) -> Awaitable[Report]:
        return self._drive(self._native.call(name, json, id, enclosing_call()))

    async def resume(self, checkpoint: Checkpoint, decisions: Mapping[str, Approval]) -> Report:
        """Continues a paused run, in any session or process with the same tools.

        `decisions` go by the ids of `checkpoint.pending`. A call that gets none stays put off.
        """
        if stray := decisions.keys() - {call.id for call in checkpoint.pending}:
            raise ValueError(f"no call {min(stray)!r} waits for a decision")
        encoded = {id: encode_approval(decision) for id, decision in decisions.items()}
        run = self._native.resume(checkpoint.to_json(), enclosing_call())
        for id, decision in encoded.items():
            run.decide(id, decision)
        return await self._drive(run)

    def _drive(self, run: native.Run) -> Awaitable[Report]:
        own, inherited, shared = self._tools, self._inherited, self._runtime._tools

        def handle(call: Call) -> Awaitable[object]:
            name = call.tool
            return (own.get(name) or inherited.get(name) or shared[name])._invoke(call)

        return Driver(run, handle, self._hooks).finish()

    def exec_sync(
        self,
        source: str,
        *,
        inputs: Mapping[str, object] | None = None,
        reuse: str | None = None,
        id: str | None = None,
    ) -> Report:
        """`exec`, for a program with no event loop. Ctrl-C cancels the run."""
        return run_blocking(self.exec(source, inputs=inputs, reuse=reuse, id=id))

    def call_sync(self, name: str, args: Mapping[str, object] | str, *, id: str | None = None) -> Report:
        """`call`, for a program with no event loop."""
        return run_blocking(self.call(name, args, id=id))

    def resume_sync(self, checkpoint: Checkpoint, decisions: Mapping[str, Approval]) -> Report:
        """`resume`, for a program with no event loop."""
        return run_blocking(self.resume(checkpoint, decisions))

    async def check(self, source: str) -> list[Failure]:
        """The mistakes that would stop a script before its first write. Nothing of it runs."""
        return [Failure._read(mistake) for mistake in await next_value(self._native.check(source))]

    def child(
        self,
        *,
        allow: Sequence[str] | None = None,
        deny: Sequence[str] = (),
        approve: ApprovalHook | None = None,
        tools: Iterable[ToolLike] = (),
    ) -> "Session":
        """A sub-agent's session. It has this one's scope and hooks too, so it can only be narrower."""
        return Session(self._runtime, self, allow, deny, approve, tools)

    def events(self) -> Events:
        """Listens to this session's runs from now on."""
        return Events(self._native.events())

    def set_tools(self, tools: Iterable[ToolLike]) -> None:
        """Replaces the tools that only this session has. A run keeps those that it started with."""
        new = by_name(tools)
        self._native.set_tools(specs(new))
        self._tools = new

    def export_store(self) -> dict[str, Any]:
        """What scripts have put in the store."""
        return dict(from_json(self._native.export_store()))

    def import_store(self, values: Mapping[str, object]) -> None:
        """Replaces the store."""
        self._native.import_store(native.encode(values, "values"))
