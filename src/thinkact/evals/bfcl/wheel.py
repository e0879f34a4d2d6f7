"""Getting the `bfcl-eval` wheel. It is read as a zip file, and never installed or imported."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from thinkact import ThinkactError
from thinkact.models.local.cache import cache_root

VERSION = "2026.3.23"
NAME = f"bfcl_eval-{VERSION}-py3-none-any.whl"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"
_DOWNLOAD = ["download", "--no-deps", "--only-binary=:all:", f"bfcl-eval=={VERSION}"]


def cached() -> Path:
    path = cache_root() / "evals" / NAME
    if not _is_pinned(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as folder:
            _download(Path(folder)).replace(path)
    return path


def _is_pinned(path: Path) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == SHA256


def _download(folder: Path) -> Path:
    """Through pip, which knows the user's mirror and proxy. It has no use for providers' keys."""
    command = [sys.executable, "-m", "pip", "--no-input", *_DOWNLOAD, "--dest", str(folder)]
    environment = {k: v for k, v in os.environ.items() if not k.endswith(("_KEY", "_TOKEN"))}
    ran = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, cwd=folder
    )
    if _is_pinned(folder / NAME):
        return folder / NAME
    errors = [line for line in ran.stderr.splitlines() if line.strip() and "[notice]" not in line]
    why = errors[-1] if ran.returncode and errors else "the file is not the one that was pinned"
    raise ThinkactError(
        f"BFCL's data could not be fetched: {why}\n"
        f"Get it with: pip {' '.join(_DOWNLOAD)}\nThen give: --bfcl-wheel {NAME}"
    )
