"""Checks that several toolsets make of their arguments."""

from __future__ import annotations

import math

from thinkact.core.errors import UsageError


def check_positive(**numbers: float) -> None:
    for name, value in numbers.items():
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise UsageError(f"`{name}` must be a number above 0, not {value!r}.")
