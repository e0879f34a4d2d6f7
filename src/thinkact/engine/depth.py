"""A bound on agents within agents, whether as sub-agents or run by a tool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from thinkact.core.errors import UsageError

MAX_DEPTH = 8

_depth = ContextVar("thinkact_depth", default=0)


class TooDeep(UsageError):
    pass


@contextmanager
def one_deeper() -> Iterator[None]:
    depth = _depth.get()
    if depth >= MAX_DEPTH:
        raise TooDeep(f"Agents may be nested {MAX_DEPTH} deep at most. Do this without another.")
    _depth.set(depth + 1)
    try:
        yield
    finally:
        _depth.set(depth)
