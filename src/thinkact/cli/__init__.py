"""The `thinkact` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit code."""
    try:
        from thinkact.cli.app import execute
    except KeyboardInterrupt:
        return 130
    return execute(list(sys.argv[1:] if arguments is None else arguments))
