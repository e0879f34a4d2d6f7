"""Starting a small Python program of our own."""

from __future__ import annotations

import functools
import os
import sys


@functools.cache
def real_python() -> str:
    """Not a virtual environment's link to it, which may lie where a model can write."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def isolated(source: str) -> list[str]:
    """The command line that runs `source` with the standard library and nothing else."""
    return [real_python(), "-I", "-S", "-c", source]
