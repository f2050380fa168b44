"""What a session in this process and a session in a Temporal workflow have in common."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping, Sequence
from typing import TypedDict

from . import _native
from ._call import encode_model_args
from ._report import Report


class Scope(TypedDict):
    allow: list[str] | None
    deny: list[str]


def as_list(given: Sequence[str]) -> list[str]:
    """A lone string is one item, and not one for each of its letters."""
    return [given] if isinstance(given, str) else list(given)


def scope_of(allow: Sequence[str] | None, deny: Sequence[str]) -> Scope:
    return Scope(allow=None if allow is None else as_list(allow), deny=as_list(deny))


class BaseSession(ABC):
    async def exec(
        self,
        source: str,
        *,
        inputs: Mapping[str, object] | None = None,
        reuse: str | None = None,
        id: str | None = None,
    ) -> Report:
        """Runs a script. Cancelling the task cancels its calls.

        Args:
            source: The body of an async JavaScript function.
            inputs: The script's `inputs`.
            reuse: The id of an earlier run, whose writes are then not made again.
            id: The model's id for this call, which hooks, events and `messages` carry.
        """
        if inputs is None and reuse is None:
            return await self._run_script(source, id)
        json = _native.encode({"source": source, "inputs": inputs, "reuse": reuse}, "args")
        return await self._run_call("exec", json, id)

    async def call(self, name: str, args: Mapping[str, object] | str, *, id: str | None = None) -> Report:
        """Answers any call from the model: `exec`, `tool_search` or a direct tool. `args` may be JSON text."""
        return await self._run_call(name, encode_model_args(args), id)

    def _run_script(self, source: str, id: str | None) -> Awaitable[Report]:
        return self._run_call("exec", _native.encode({"source": source}, "args"), id)

    @abstractmethod
    def _run_call(self, name: str, json: str, id: str | None) -> Awaitable[Report]:
        """Runs a top-level call whose arguments are JSON text."""
