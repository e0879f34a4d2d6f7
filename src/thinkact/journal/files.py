"""The bytes of files and pictures, kept once for each user, beside the threads that hold them.

An entry has the bytes and the ids of those threads. It is written before the event that names it,
and goes with the last of them.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from thinkact.core import codec
from thinkact.core.errors import StorageError
from thinkact.core.events import StoredEvent
from thinkact.core.files import File
from thinkact.core.journal import Journal, head_in
from thinkact.core.messages import Image, Json
from thinkact.core.thread import read_record
from thinkact.journal.entries import Entries

KIND = "file"
_PICTURES = '"pictures":'

Contents = dict[str, Callable[[], bytes]]
"""For each digest, a function that gives the bytes."""


def encode(events: Sequence[StoredEvent], thread_id: str) -> tuple[list[str], Contents]:
    """The events as records, and the bytes that those only name."""
    records, contents = [], Contents()
    for event in events:
        record = codec.to_record(event, thread_id)
        if "files" in record or "images" in record:
            contents |= {file.digest: file.read for file in record.get("files", ())}
            if images := record.pop("images", None):
                record["pictures"] = [_set_aside(image, contents) for image in images]
            record["v"] = codec.WITH_FILES
        records.append(codec.dumps(record))
    return records, contents


def _set_aside(image: Image, contents: Contents) -> Json:
    """A picture as its URL's start and a digest, if its bytes are in the URL."""
    start, comma, payload = image.url.partition(";base64,")
    with suppress(ValueError):
        data = base64.b64decode(payload, validate=True)
        if data and start.startswith("data:") and base64.b64encode(data).decode() == payload:
            contents[digest := hashlib.sha256(data).hexdigest()] = lambda: data
            return {"url": start + comma, "digest": digest}
    return {"url": image.url}


class StoredFiles:
    """One user's files in a journal. Its methods block, as the journal's do."""

    def __init__(self, journal: Journal, user: str | None) -> None:
        self._entries = Entries(journal, KIND)
        self._user = user

    def keep(self, thread_id: str, contents: Contents) -> None:
        def add(data: Json | None) -> Json:
            return {"threads": sorted({*(data["threads"] if data else ()), thread_id})}

        for digest, read in contents.items():
            self._entries.update(self._key(digest), add, user=self._user, body=read())

    def release(self, thread_id: str, records: Iterable[str]) -> None:
        """Let go of the files that a deleted thread's records name."""
        for digest in {digest for record in records for digest in _digests_in(record)}:
            self._entries.update(self._key(digest), partial(_without, {thread_id}))

    def decode(
        self, records: Iterable[Any], thread_id: str, start: int = 0
    ) -> Iterator[StoredEvent]:
        """The events in records, with their pictures, and with files that can be read."""
        for position, record in enumerate(records, start):
            event: Any = read_record(record, thread_id, position)
            if isinstance(record, str) and hasattr(event, "images"):
                self.attach(getattr(event, "files", ()))
                if _PICTURES in record and (pictures := json.loads(record).get("pictures")):
                    event = replace(event, images=tuple(map(self._picture, pictures)))
            yield event

    def attach(self, files: Iterable[File]) -> None:
        """Have the files read their bytes from here."""
        for file in files:
            file.load_with(partial(self._read, file.digest))

    def with_pictures(self, records: Iterable[str], thread_id: str) -> list[str | StoredEvent]:
        """The records, those with pictures as events, so that `decode` needs no journal."""
        return [
            next(self.decode([record], thread_id, position)) if _PICTURES in record else record
            for position, record in enumerate(records)
        ]

    def _picture(self, saved: Json) -> Image:
        data = self._read(saved["digest"]) if "digest" in saved else b""
        return Image(saved["url"] + base64.b64encode(data).decode())

    def _read(self, digest: str) -> bytes:
        if (data := self._entries.body(self._key(digest))) is None:
            raise StorageError("That file is no longer in the journal: its thread was deleted.")
        return data

    def _key(self, digest: str) -> str:
        return f"{digest} {self._user or ''}"


def drop_orphans(journal: Journal, before: float) -> None:
    """Remove the files, stored before that time, that a crash has left with no thread."""
    entries = Entries(journal, KIND)
    for entry in entries.list():
        if entry.at < before:
            gone = {each for each in entry.data["threads"] if head_in(journal, each) is None}
            if gone == set(entry.data["threads"]):
                entries.update(entry.key, partial(_without, gone))


def _without(threads: set[str], data: Json | None) -> Json | None:
    rest = [each for each in data["threads"] if each not in threads] if data else []
    return {"threads": rest} if rest else None


def _digests_in(record: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):  # a damaged thread must still be deleted
        if '"digest":' in record:
            saved = json.loads(record)
            parts = [*saved.get("files", ()), *saved.get("pictures", ())]
            return [part["digest"] for part in parts if "digest" in part]
    return []
