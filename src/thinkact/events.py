"""The events of a run. Each is frozen, and has a `type` string and a `thread_id`."""

from thinkact.core.events import (
    Answered,
    CallFinished,
    CallStarted,
    Compacted,
    Decided,
    Delta,
    Done,
    Event,
    Failed,
    LimitReached,
    Noted,
    Paused,
    Replied,
    Retrying,
    Unreadable,
    UserMessage,
)

__all__ = [
    "Answered",
    "CallFinished",
    "CallStarted",
    "Compacted",
    "Decided",
    "Delta",
    "Done",
    "Event",
    "Failed",
    "LimitReached",
    "Noted",
    "Paused",
    "Replied",
    "Retrying",
    "Unreadable",
    "UserMessage",
]
