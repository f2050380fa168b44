"""A Code Mode runtime: a model's JavaScript runs in a sandbox and calls your tools concurrently."""

from ._approval import Allow, Approval, ApprovalHook, Checkpoint, Deny, Later, PendingCall, Replace
from ._call import Call, Media, Output, ToolError, current_call
from ._events import Event, Events
from ._report import CallSummary, Failure, Provider, Report, Retained, messages
from ._runtime import Embedder, Limits, Runtime
from ._session import Session
from ._tool import Tool, Traits

__all__ = [
    "Allow",
    "Approval",
    "ApprovalHook",
    "Call",
    "CallSummary",
    "Checkpoint",
    "Deny",
    "Embedder",
    "Event",
    "Events",
    "Failure",
    "Later",
    "Limits",
    "Media",
    "Output",
    "PendingCall",
    "Provider",
    "Replace",
    "Report",
    "Retained",
    "Runtime",
    "Session",
    "Tool",
    "ToolError",
    "Traits",
    "current_call",
    "messages",
]
