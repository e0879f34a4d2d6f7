"""A bound on agents within agents, whether as sub-agents or run by a tool."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from thinkact.core.errors import UsageError

MAX_DEPTH = 8

_outer: ContextVar[tuple[list[bool], ...]] = ContextVar("thinkact_outer", default=())
"""For each enclosing run, whether it is still going: a task may outlive the run that made it."""


class TooDeep(UsageError):
    pass


@contextmanager
def one_deeper() -> Iterator[None]:
    outer, going = _outer.get(), [True]
    alive = [run for run in outer if run[0]]
    if len(alive) >= MAX_DEPTH:
        raise TooDeep(f"Agents may be nested {MAX_DEPTH} deep at most. Do this without another.")
    _outer.set((*alive, going))
    try:
        yield
    finally:
        going[0] = False
        _outer.set(outer)
