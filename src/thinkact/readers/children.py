"""The child processes that parsers run in, so that a bad file cannot hang or crash this one.

A request is a line of JSON and then the file. The reply is a line of JSON, never a pickle, as it
comes from a process that has handled a stranger's file. `serving.py` is the other end.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from datetime import time as time_of_day
from pathlib import Path
from typing import Any

from thinkact.core.concurrency import PerProcess, isolated_python
from thinkact.core.errors import UsageError, needs_extra
from thinkact.readers.document import MAX_MEMORY, MAX_SECONDS, UnreadableFile

_MOST_CHILDREN = 4
_BIG = 10_000_000  # bytes in or out. After that much a child is ended, to give its memory back.
_START = (
    "import json, sys; sys.path += json.loads(sys.argv[1]); "
    "from thinkact.readers.serving import serve; serve(int(sys.argv[2]))"
)
_TYPES: dict[str, Any] = {
    "$date": date.fromisoformat,
    "$datetime": datetime.fromisoformat,
    "$time": time_of_day.fromisoformat,
    "$timedelta": lambda seconds: timedelta(seconds=seconds),
}


class _Child:
    def __init__(self) -> None:
        # Not the working folder: a model may be able to write a module there.
        folders = [folder for folder in sys.path if os.path.abspath(folder) != os.getcwd()]
        folders = [*map(os.path.abspath, folders), str(Path(__file__).parents[2])]
        watched, self.lifeline = os.pipe()  # never written to: it closes when this process ends
        try:
            self.process = subprocess.Popen(
                isolated_python("-c", _START, json.dumps(folders), str(watched)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[watched] if os.name == "posix" else [],
                start_new_session=True,  # Ctrl-C in a chat stops the turn, and not this
                env={
                    "OPENBLAS_NUM_THREADS": "1",  # pdfium imports numpy, if it is there
                    **{name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ},
                },
            )
        except BaseException:
            os.close(self.lifeline)
            raise
        finally:
            os.close(watched)
        assert self.process.stdin
        assert self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def ask(self, request: list[Any], data: bytes) -> bytes:
        """The reply, which lacks its line end if the child died."""
        with suppress(OSError):
            self.requests.write(json.dumps(request).encode() + b"\n")
            self.requests.write(data)
            self.requests.flush()
        return self.replies.readline()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.lifeline)
        self.replies.close()
        with suppress(OSError):
            self.requests.close()


class _Children:
    """Keeps children for the next file, as starting one takes far longer than most files do."""

    def __init__(self) -> None:
        self._slots = threading.Semaphore(_MOST_CHILDREN)
        self._idle: list[_Child] = []
        self._all: set[_Child] = set()

    def ask(self, request: list[Any], data: bytes) -> tuple[bytes, float]:
        """A child's reply, and the seconds that it took."""
        with self._slots:
            child, reply, began = self._take(), b"", time.monotonic()
            try:
                reply = child.ask(request, data)
                return reply, time.monotonic() - began
            finally:
                if reply.endswith(b"\n") and len(reply) + len(data) < _BIG:
                    self._idle.append(child)
                else:
                    self._end(child)

    def _take(self) -> _Child:
        with suppress(IndexError):
            while (child := self._idle.pop()).process.poll() is not None:
                self._end(child)
            return child
        self._all.add(child := _Child())
        return child

    def _end(self, child: _Child) -> None:
        self._all.discard(child)
        child.end()

    def close(self) -> None:
        for child in list(self._all):
            child.process.kill()
        while self._idle:
            self._end(self._idle.pop())

    def descriptors(self) -> list[int]:
        return [
            descriptor
            for child in self._all
            for descriptor in (child.lifeline, child.requests.fileno(), child.replies.fileno())
        ]


_children = PerProcess(_Children, _Children.close, _Children.descriptors)


def parse(
    parser: str,
    data: bytes,
    name: str,
    *,
    timeout: float = MAX_SECONDS,
    extra: str = "documents",
    **options: Any,
) -> Any:
    """Run `parser`, written "module:function", on `data` and `options` in a child process.

    It takes and returns what JSON can hold, and dates. `extra` is the one with its libraries.
    """
    reply, seconds = _children.get().ask([parser, options, timeout, len(data)], data)
    if not reply.endswith(b"\n"):
        raise UnreadableFile(
            f"{name} took more than {timeout:g} seconds to read. Split it, or save it again."
            if seconds >= timeout
            else f"{name} crashed the reader. It is damaged, or needs more than "
            f"{MAX_MEMORY // 10**9} GB of memory."
        )
    outcome, value = json.loads(reply, object_hook=_typed)
    if outcome == "missing":
        try:
            with needs_extra(extra, f"Reading {name}"):
                raise ModuleNotFoundError(name=value)
        except UsageError as error:
            raise UnreadableFile(str(error)) from error
    if outcome == "refused":
        raise UnreadableFile(f"{name} {value}")
    return value


def _typed(fields: dict[str, Any]) -> Any:
    kind = next(iter(fields), "")
    return _TYPES[kind](fields[kind]) if kind in _TYPES else fields
