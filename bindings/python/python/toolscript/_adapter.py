"""What the framework adapters share: a session for each conversation, and runs that can be suspended.

A framework finds that a call needs approval only when it is handed the call. The handler then raises `Suspend`, the run
is stored as a `Pause`, and the call is handed over again when the run goes on.
"""

import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from pydantic_core import from_json

from . import _native
from ._base_session import as_list
from ._call import NestedCall, enclosing_call, encode_model_args
from ._driver import Driver
from ._outcomes import RunSuspended, join_journals, logger
from ._report import Report
from ._runtime import Embedder, Limits, Runtime
from ._tool import Schema, Traits, encode_spec

OWN_TOOLS = ("exec", "tool_search")
# With more tools than this, all are deferred unless the options say otherwise.
EAGER_TOOLS = 20
CONVERSATIONS = 256

NestedCallHandler = Callable[[NestedCall], Awaitable[object]]


class CodeModeOptions(TypedDict, total=False):
    traits: Mapping[str, Traits]
    """By the name of the tool. `{"exposure": "direct"}` leaves a tool at top level."""
    deferred: bool
    """Whether tools are found with `tool_search`. By default they are if there are over 20."""
    limits: Limits
    embedder: Embedder
    instructions: str
    on_report: Callable[[Report], object]
    """Gets each report, with its calls and the exceptions that tools raised."""
    unaffected: Sequence[str]
    """The names of middleware or capabilities that read the model's reply and guard no call, such as a logger."""


@dataclass(frozen=True)
class ToolDeclaration:
    """A framework's tool."""

    name: str
    description: str
    schema: Schema
    output_schema: Schema | None
    traits: Traits
    is_idempotent: bool = False


class Pause(TypedDict):
    """A run that waits for the framework. Its data is JSON text, so that no storage changes a number."""

    journal: str
    store: str
    instance: str
    """The `Conversation` object that `store` came from. It differs in another process."""
    is_durable: bool
    """Whether it began in a workflow, which keeps its timers."""
    calls: list[str]
    """The ids of the calls that were suspended."""


class Conversation:
    is_durable = False

    def __init__(self, runtime: Runtime, options: CodeModeOptions, instance: str) -> None:
        self._session = runtime.session()
        self._options = options
        self._offered: list[ToolDeclaration] | None = None
        self._instance = instance
        self._imported: tuple[str, str] | None = None
        self.interrupted: set[object] = set()
        """For an adapter to note the calls that have begun and have given no result."""
        self.also_direct: set[str] = set()
        """For an adapter to note the nested tools that it has to offer at top level too."""
        self._specs: list[str] = []
        self._registered_in: _native.Session | None = None
        self.nested: list[str] = []
        self.not_at_top_level: set[str] = set()
        """The nested tools and the hidden ones."""
        self.definitions: list[dict[str, Any]] = []

    def offer(self, tools: list[ToolDeclaration]) -> None:
        """Puts behind `exec` those of the tools that a script may call."""
        if tools == self._offered:
            return
        defers_all = self._options.get("deferred", len(tools) > EAGER_TOOLS)
        specs: dict[str, str] = {}
        not_at_top_level: set[str] = set()
        for tool in tools:
            if tool.name in OWN_TOOLS:
                raise ValueError(f"the agent has a tool named {tool.name!r}, and so has CodeMode: rename it")
            traits: Traits = {"deferred": defers_all, **self._traits_of(tool)}
            if traits.get("needs_approval"):
                raise ValueError(f"tool {tool.name!r}: use the framework's own approval in place of needs_approval")
            spec = encode_spec(tool.name, tool.description, tool.schema, tool.output_schema, traits)
            exposure = from_json(_native.exposure(spec))
            if exposure == "direct" and traits.get("terminal"):
                raise ValueError(
                    f"tool {tool.name!r}: only a nested tool can be terminal, so use the framework's own way"
                )
            if exposure != "direct":
                not_at_top_level.add(tool.name)
            if exposure in ("eager", "deferred"):
                specs[tool.name] = spec
        for name in self._options.get("traits", {}).keys() - {tool.name for tool in tools}:
            logger.warning("CodeMode: traits names %r, which is not among this step's tools", name)
        self._specs = list(specs.values())
        self._offered = tools
        self.nested = list(specs)
        self.not_at_top_level = not_at_top_level
        self._registered_in = None
        self.definitions = from_json(self._native.definitions(None))

    def _traits_of(self, tool: ToolDeclaration) -> Traits:
        """Those that the framework implies, overridden by the user's `traits` option."""
        return {**tool.traits, **self._options.get("traits", {}).get(tool.name, {})}

    @property
    def _native(self) -> _native.Session:
        session = self._session._native
        if session is not self._registered_in:
            session.set_tools(self._specs)
            self._registered_in = session
        return session

    async def run(
        self, name: str, args: object, id: str | None, handler: NestedCallHandler, pause: Pause | None
    ) -> Report | Pause:
        """Answers a top-level call, or goes on with one that has paused."""
        journal = None
        if pause is not None:
            self._adopt(pause)
            journal = pause["journal"]
        try:
            report = await self._drive(name, encode_model_args(args), id, handler, journal)
        except RunSuspended as suspended:
            return {
                "journal": join_journals(journal or "[]", suspended.entries),
                "store": self._export_store(),
                "instance": self._instance,
                "is_durable": self.is_durable,
                "calls": suspended.calls,
            }
        self._notify(report)
        return report

    def _adopt(self, pause: Pause) -> None:
        if pause["is_durable"] != self.is_durable:
            where = "in" if pause["is_durable"] else "outside"
            raise ValueError(f"a script that paused {where} a workflow must resume there")
        # A pause that was made elsewhere has the newer store. It is imported once, however many scripts resume.
        origin = (pause["instance"], pause["store"])
        if pause["instance"] != self._instance and origin != self._imported:
            self._import_store(pause["store"])
            self._imported = origin

    async def _drive(
        self, name: str, args: str, id: str | None, handler: NestedCallHandler, journal: str | None
    ) -> Report:
        if journal is None:
            return await Driver(self._native.call(name, args, id, enclosing_call()), handler, ()).finish()
        run = self._native.restore(journal, enclosing_call())
        return await Driver(run, handler, (), run.awaited()["calls"]).finish()

    def _export_store(self) -> str:
        return self._native.export_store()

    def _import_store(self, json: str) -> None:
        self._native.import_store(json)

    def _notify(self, report: Report) -> None:
        try:
            if "on_report" in self._options:
                self._options["on_report"](report)
        except Exception:
            # The model still has to learn what the script did.
            logger.exception("CodeMode: on_report failed")

    def with_latest_store(self, pause: Pause) -> Pause:
        """Call this once the turn's other scripts have ended, since they may have written to the store."""
        if pause["instance"] != self._instance:
            return pause
        return {**pause, "store": self._export_store()}


class Conversations:
    """The latest conversations of one adapter. Each keeps its store, and its records for `recall` and `reuse`."""

    def __init__(self, **options: Unpack[CodeModeOptions]) -> None:
        if unknown := options.keys() - CodeModeOptions.__annotations__.keys():
            raise TypeError(f"CodeMode: {min(unknown)!r} is not one of {', '.join(CodeModeOptions.__annotations__)}")
        self.options = options
        self.unaffected = as_list(options.get("unaffected", ()))
        self._latest: OrderedDict[str, Conversation] = OrderedDict()
        self._lock = threading.Lock()

    @cached_property
    def _runtime(self) -> Runtime:
        options = self.options
        return Runtime(
            limits=options.get("limits"), embedder=options.get("embedder"), instructions=options.get("instructions", "")
        )

    def get(self, id: str) -> Conversation:
        with self._lock:
            if id not in self._latest:
                self._latest[id] = Conversation(self._runtime, self.options, uuid4().hex)
            self._latest.move_to_end(id)
            if len(self._latest) > CONVERSATIONS:
                self._latest.popitem(last=False)
            return self._latest[id]
