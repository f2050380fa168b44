"""What a session tells a user interface while its runs go on."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic_core import from_json

from . import _native
from ._report import CallSummary
from ._wakeup import next_wakeup


async def next_value(stream: _native.Stream) -> Any:
    while (json := stream.poll()) is None:
        await next_wakeup(stream)
    return from_json(json)


@dataclass(frozen=True)
class Event:
    kind: Literal["output", "notify", "call_queued", "call_started", "call_progress", "call_ended"]
    run_id: str
    parent_id: str | None
    text: str | None = None
    """For "output", "notify" and "call_progress"."""
    call_id: str | None = None
    call: CallSummary | None = None
    """For "call_queued", "call_started" and "call_ended"."""


class Events:
    """An async iterator that ends when the session and its runs are gone. It never slows a run."""

    def __init__(self, stream: _native.Stream) -> None:
        self._stream = stream
        # A stream can wake only one waiter, and two would displace each other without end.
        self._lock = asyncio.Lock()
        self.missed = 0
        """How many events this listener has lost by falling 4,096 behind."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        async with self._lock:
            delivery = await next_value(self._stream)
        self.missed = delivery["missed"]
        event = delivery["event"]
        [(kind, detail)] = event["kind"].items()
        origin = (kind, event["run_id"], event["parent_id"])
        if isinstance(detail, str):
            return Event(*origin, text=detail)
        if kind == "call_progress":
            return Event(*origin, text=detail["message"], call_id=detail["call"])
        return Event(*origin, call_id=detail["id"], call=CallSummary(**detail))
