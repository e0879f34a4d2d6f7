"""Keeps what the model made of a system prompt on disk, so that the next process skips reading it.

Only the first request to a server is treated so. The server has then seen no message that could
end up in the file, and holds no conversation that a restored prompt would displace.

A file is a line of JSON, and then what llama.cpp saved.
"""

from __future__ import annotations

import asyncio
import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import threading
import time
import zlib
from array import array
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO, get_args

from thinkact.core.clock import date_note
from thinkact.core.messages import Json, Language, Message
from thinkact.core.model import Request
from thinkact.models.formats import FORMATS
from thinkact.models.providers import PROVIDERS

VERSION = 1
MOST_FILES = 8
MOST_BYTES = 2**30
FEWEST_TOKENS, MOST_TOKENS = 32, 4096
_LONGEST_HEADER = 2**16
_STALE_SECONDS = 3600
_SWITCHES = "chat_template_kwargs"
_UNUSABLE = (OSError, ValueError, LookupError, TypeError, HTTPException)

log = logging.getLogger("thinkact")


class SavedPrompts:
    """The saved prompts of one server. `model` holds all that their contents depend on."""

    def __init__(self, folder: Path, model: object, address: str, key: str, window: int) -> None:
        self._folder = folder
        self._model = _digest([VERSION, model])
        self._host = address.removeprefix("http://")
        self._key = key
        self._window = window
        self._first = threading.Lock()
        self._done: Future[None] = Future()
        self._done.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others

    async def prepare(self, request: Request, options: Json) -> None:
        """Wait until the server has the first request's system prompt, read or restored."""
        if self._first.acquire(blocking=False):
            threading.Thread(target=self._prepare, args=(request, options), daemon=True).start()
        if not self._done.done():
            await asyncio.wrap_future(self._done)

    def _prepare(self, request: Request, options: Json) -> None:
        try:
            tokens = [] if request.summarises else self._prefix(request, options, _today(request))
            if len(tokens) >= FEWEST_TOKENS:
                _make_private(self._folder)
                if self._restore(tokens) < len(tokens):
                    self._post("/completion", {"prompt": tokens, "n_predict": 0})
                    # Named without the date, so that each day's file replaces the last.
                    self._save(tokens, _digest(self._prefix(request, options)))
        except Exception as error:  # the run goes on, and reads its prompt as usual
            log.debug("The embedded model's prompt was not saved: %r", error)
        finally:
            self._done.set_result(None)

    def _prefix(self, request: Request, options: Json, opening: str = "") -> list[int]:
        """The prompt's first tokens, whoever the user is and whatever follows `opening`."""
        provider, thinking = PROVIDERS["llamacpp"], options["thinking"]
        fields = {} if thinking is None else provider.thinking_fields("chat", thinking)
        for given in (options, options.get("extra_body") or {}):
            fields.setdefault(_SWITCHES, {}).update(given.get(_SWITCHES) or {})
        wire = FORMATS["chat"](provider, "llamacpp:", None, fields)

        def tokens(system: str, message: str) -> Any:
            messages = [Message("user", opening + message)]
            body = wire.body(Request(system, messages, request.tools))
            text = self._post("/apply-template", json.loads(b"".join(body)))["prompt"]
            return self._post("/tokenize", {"content": text, "add_special": True})["tokens"]

        whole = tokens(request.system, "a")
        if len(whole) >= self._window:
            return []
        return _common(whole, tokens(request.impersonal, "b"))[:MOST_TOKENS]

    def _restore(self, tokens: list[int]) -> int:
        """Restore the file that shares the most of these tokens, and return how many that is."""
        shared = {}
        for path in self._folder.glob(f"{self._model}-*.prompt"):
            with suppress(*_UNUSABLE), path.open("rb") as file:
                shared[path] = len(_common(tokens, self._header(file)["tokens"]))
        for path in sorted(shared, key=shared.__getitem__, reverse=True):
            if shared[path] < FEWEST_TOKENS:
                break
            with suppress(*_UNUSABLE), path.open("rb") as file, self._scratch() as state:
                header = self._header(file)
                with _create(state) as copy:
                    shutil.copyfileobj(file, copy)
                if _checksum(state) == header["crc32"]:  # llama.cpp aborts on a file cut short
                    self._post("/slots/0?action=restore", {"filename": state.name})
                    os.utime(path)
                    return shared[path]
        return 0

    def _header(self, file: BinaryIO) -> Json:
        header: Json = json.loads(file.readline(_LONGEST_HEADER))
        if (header["version"], header["model"]) != (VERSION, self._model):
            raise ValueError("The file is another model's.")
        return header

    def _save(self, tokens: list[int], name: str) -> None:
        with self._scratch() as state, self._scratch() as whole:
            saved = self._post("/slots/0?action=save", {"filename": state.name})
            header = {"version": VERSION, "model": self._model, "crc32": _checksum(state)}
            with state.open("rb") as source, _create(whole) as file:
                # Whoever else has the server's key may have put a conversation in the slot.
                ours = array("i", tokens).tobytes() in source.read(_LONGEST_HEADER)
                if not ours or saved["n_saved"] != len(tokens):
                    return
                source.seek(0)
                file.write(json.dumps(header | {"tokens": tokens}).encode() + b"\n")
                shutil.copyfileobj(source, file)
            if whole.stat().st_size <= MOST_BYTES:
                whole.replace(self._folder / f"{self._model}-{name}.prompt")
        _prune(self._folder)

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """A name in the folder that no other process uses."""
        path = self._folder / f"{secrets.token_hex(8)}.partial"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _post(self, path: str, body: Json) -> Any:
        with closing(HTTPConnection(self._host)) as connection:
            headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
            connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            if response.status != 200:
                raise HTTPException(f"{path} gave status {response.status}.")
            return json.load(response)


def _today(request: Request) -> str:
    """The note of today's date, up to the time of day, if the first message opens with it."""
    for language in get_args(Language):
        opening = re.split(r"\d\d:\d\d", date_note(time.time(), None, language))[0]
        if any(first.content.startswith(opening) for first in request.messages[:1]):
            return opening
    return ""


def _make_private(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user.")
    folder.chmod(0o700)


def _create(path: Path) -> BinaryIO:
    path.touch(0o600, exist_ok=False)
    return path.open("wb")


def _prune(folder: Path) -> None:
    """Delete the files used longest ago, and what killed processes have left half written."""
    files = []
    for path in [*folder.glob("*.prompt"), *folder.glob("*.partial")]:
        with suppress(OSError):  # another process may be pruning too
            status = path.stat()
            if path.suffix == ".prompt":
                files.append((status.st_mtime_ns, status.st_size, path))
            elif status.st_mtime < time.time() - _STALE_SECONDS:
                path.unlink()
    total = 0
    for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
        total += size
        if count > MOST_FILES or total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()


def _common(one: list[int], other: list[int]) -> list[int]:
    pairs = zip(one, other, strict=False)
    return [token for token, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
