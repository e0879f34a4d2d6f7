"""What several test modules share."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def require(present, reason):
    """Skip when a real part is absent, except in CI, where that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
