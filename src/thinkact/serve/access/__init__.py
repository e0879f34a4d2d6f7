"""Who may see and do what.

A route has no agent, journal or runner, only its request's `Caller`. Everything that a `Caller`
returns, streams or raises has passed through `filtering`, so no route can show more by forgetting a
check.
"""

from thinkact.engine.admission import Post
from thinkact.engine.attachments import MAX_FILES
from thinkact.serve.access.caller import Caller, caller_of
from thinkact.serve.access.filtering import Feed, Viewer
from thinkact.serve.access.inheriting import HistorySource
from thinkact.serve.access.rules import Rules
from thinkact.serve.access.shown import (
    Card,
    Conversation,
    FilesMade,
    Outcome,
    Placed,
    Progress,
    ShownEvent,
    ShownPending,
    Transcript,
    decision_json,
    missed_of,
    pending_json,
    person_will_reply,
    texts_of,
)

__all__ = [
    "MAX_FILES",
    "Caller",
    "Card",
    "Conversation",
    "Feed",
    "FilesMade",
    "HistorySource",
    "Outcome",
    "Placed",
    "Post",
    "Progress",
    "Rules",
    "ShownEvent",
    "ShownPending",
    "Transcript",
    "Viewer",
    "caller_of",
    "decision_json",
    "missed_of",
    "pending_json",
    "person_will_reply",
    "texts_of",
]
