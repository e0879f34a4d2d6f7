"""A shell's private folder. Commands can read all of it, and write only in `temp`."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path

from thinkact.toolsets.interpreter import real_python

_OUTPUTS_KEPT = 20
# The user's own settings are out of reach, and git will not commit without a name.
_GIT_IDENTITY = "[user]\nname = thinkact\nemail = thinkact@localhost\n"


class Scratch:
    def __init__(self) -> None:
        self.folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="thinkact-")))
        self.remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.temp = self.folder / "tmp"
        self.programs = self.folder / "bin"
        self.temp.mkdir()
        self.programs.mkdir()
        for name in ("python", "python3"):  # many systems have only one of the two
            with suppress(OSError):
                (self.programs / name).symlink_to(real_python())
        (self.temp / ".gitconfig").write_text(_GIT_IDENTITY)
        self._saved: deque[Path] = deque()
        self._count = 0

    def save(self, text: str) -> Path:
        """Keep output that was cut, where a later command can read it."""
        self._count += 1
        path = self.folder / f"cut{self._count}.txt"
        with path.open("xb") as file:
            file.write(text.encode())
        self._saved.append(path)
        if len(self._saved) > _OUTPUTS_KEPT:
            self._saved.popleft().unlink(missing_ok=True)
        return path
