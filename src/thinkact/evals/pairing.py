"""Giving each expected call a made call of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

W = TypeVar("W")
G = TypeVar("G")


def unpaired(wanted: Sequence[W], given: Sequence[G], fits: Callable[[W, G], bool]) -> list[W]:
    """Those left over by the best pairing. First come, first served would miss some pairings."""
    options = [[at for at, item in enumerate(given) if fits(each, item)] for each in wanted]
    holders: dict[int, int] = {}

    def place(index: int, tried: set[int]) -> bool:
        for at in sorted(options[index], key=holders.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in holders or place(holders[at], tried):
                    holders[at] = index
                    return True
        return False

    return [each for index, each in enumerate(wanted) if not place(index, set())]
