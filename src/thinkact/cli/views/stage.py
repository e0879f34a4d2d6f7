"""The lines at the foot of the terminal that change while the agent works."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

FRAME_SECONDS = 0.1
QUIET_SECONDS = 0.3


class Stage:
    """It steps aside for anything else that writes: a download's bar, a warning, a tool."""

    def __init__(self, console: Console, draw: Callable[[], list[Text]]) -> None:
        self.lock = threading.RLock()
        self._console = console
        self._draw = draw
        self._stream = console.file = sys.stderr
        self._live: Live | None = None
        self._taken_until = 0.0
        self._line_is_open = False

    @contextmanager
    def running(self) -> Iterator[None]:
        ended = threading.Event()
        ticker = threading.Thread(target=self._animate, args=[ended], daemon=True)
        shared = cast(TextIO, _SharedStream(self._stream, self._let_write))
        try:
            ticker.start()
            with redirect_stderr(shared), redirect_stdout(shared):
                yield
        finally:
            ended.set()
            self.print([])

    def print(self, lines: list[Text]) -> None:
        """Lines that stay."""
        with self.lock:
            self._clear()
            if self._line_is_open:
                self._line_is_open = False
                self._console.line()
            if lines:
                self._console.print(Text("\n").join(lines), soft_wrap=True)

    def _animate(self, ended: threading.Event) -> None:
        while not ended.wait(FRAME_SECONDS):
            with self.lock, suppress(OSError):
                if ended.is_set() or self._line_is_open or time.monotonic() < self._taken_until:
                    continue
                # What has scrolled off the screen could not be erased.
                lines = self._draw()[-max(self._console.height - 2, 1) :]
                if self._live is None:
                    self._live = Live(
                        console=self._console,
                        auto_refresh=False,
                        transient=True,
                        redirect_stdout=False,
                        redirect_stderr=False,
                    )
                    self._live.start()
                self._live.update(Group(*lines), refresh=True)

    def _clear(self) -> None:
        if live := self._live:
            self._live = None
            live.update(Text(" "))
            live.stop()

    def _let_write(self, text: str) -> int:
        with self.lock:
            self._clear()
            # A bar keeps its line open until it is done, and then shows the cursor again.
            if written := text.removesuffix("\x1b[?25h"):
                self._line_is_open = not written.endswith("\n")
            self._taken_until = time.monotonic() + QUIET_SECONDS
            size = self._stream.write(text)
            self._stream.flush()
            return size


class _SharedStream:
    def __init__(self, stream: TextIO, write: Callable[[str], int]) -> None:
        self._stream = stream
        self._write = write

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # which is how libraries tell a text stream from a binary one
            raise TypeError("write() takes a string")
        return self._write(text) if text else 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
