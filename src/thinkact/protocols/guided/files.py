"""Noticing a file that the task names and no call has. A small model claims to have written it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from thinkact.core.messages import Json
from thinkact.core.protocol import Brief

_LOOKED_AT = 2000  # characters of the task
_MOST_READS = 3
_CHANGING = {"command", "content", "files", "new"}
_FILE = re.compile(
    r"(?<![\w@.-])\w[\w-]{0,60}\.(?!(?:com|org|net|io|cn)\b)[a-z]{2,4}(?![\w(@]|\.\w)", re.ASCII
)


def owes_a_file(brief: Brief, calls: Sequence[Json]) -> bool:
    """`calls` are this turn's arguments. Once one may have changed something, nothing is owed:
    urged on after that, the model could make the same change twice.
    """
    taken = {name for tool in brief.tools for name in tool.parameters.get("properties", ())}
    if not taken & {"path", "command"}:
        return False
    if len(calls) > _MOST_READS or any(_CHANGING.intersection(call) for call in calls):
        return False
    return any(name not in str(calls) for name in _FILE.findall(brief.task[:_LOOKED_AT]))
