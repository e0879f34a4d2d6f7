"""Changing text files.

`TextFile` works out the new bytes, keeping the encoding, the line ends and all that was not meant
to change. `write_all` puts them on the disk, for all the files or for none.
"""

from __future__ import annotations

import difflib
import io
import os
import re
import shutil
import stat
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from thinkact.core.errors import ToolError
from thinkact.core.secrets import Span
from thinkact.toolsets.placeholders import Placeholders, ShownText
from thinkact.toolsets.reading import DAMAGED, EMPTY, encoding_of
from thinkact.toolsets.workspace import KnownKeys, Workspace

_LINE_END = re.compile(r"(\r\n?|\n)")
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_BOM = "\ufeff"
_LINES_COMPARED = 5000
_HINT = 200  # characters


class TextFile:
    """A file's content, with the two ways to change it. Each gives the bytes to write."""

    def __init__(
        self, data: bytes, encoding: str, raw: str, keys: KnownKeys, placeholders: Placeholders
    ) -> None:
        self._bom = _BOM * raw.startswith(_BOM)
        self._raw = raw.removeprefix(_BOM)
        self._text = _with_newlines(self._raw)
        self._encoding = encoding
        if encoding == "gb18030":
            with suppress(UnicodeError):  # a program that expects GBK cannot read the extensions
                if raw.encode("gbk", "surrogateescape") == data:
                    self._encoding = "gbk"
        self._keys = keys
        self._hidden = keys.spans(self._text)
        self._placeholders = placeholders

    @classmethod
    def load(cls, data: bytes, keys: KnownKeys, placeholders: Placeholders) -> TextFile | None:
        """None if the data is not text, or could not be written back byte for byte."""
        if found := encoding_of(io.BytesIO(data)):
            encoding = found.name
            with suppress(UnicodeError):
                raw = data.decode(encoding, "surrogateescape")
                if raw.encode(encoding, "surrogateescape") == data:
                    return cls(data, encoding, raw, keys, placeholders)
        return None

    @classmethod
    def new(cls, keys: KnownKeys, placeholders: Placeholders) -> TextFile:
        return cls(b"", "utf_8", "", keys, placeholders)

    @property
    def shown(self) -> str:
        """The text as a model may see it."""
        return _BAD_BYTE.sub("\ufffd", self._keys.hide(self._text))

    def rewrite(self, content: str, *, exists: bool) -> bytes:
        """Replace all the text. The file's line ends are kept, unless `content` has a CR."""
        if exists and not self._text and content.partition("\n")[0] == EMPTY:
            content = content.partition("\n")[2]
        content = self._restored(content.removeprefix(self._bom), (0, len(self._text)))
        return self._encode(content if "\r" in content else self._with_ends(content, self._raw))

    def replace_once(self, old: str, new: str) -> tuple[bytes, int]:
        """Replace the one occurrence of `old`. Also gives the line where it begins."""
        if not old:
            raise ToolError(
                "old is empty. To add text, give a line as old, and it and your text as new."
            )
        old, new = _with_newlines(old), _with_newlines(new)
        # Keys are hidden before looking, or one could be guessed a letter at a time.
        wanted, view = self._placeholders.views(
            (old, self._keys.spans(old)), (self._text, self._hidden)
        )
        places = list(islice(_places(view, wanted.text), 2))
        if not places:
            raise ToolError(f"old was not found, so nothing changed. {_advice(self.shown, old)}")
        line, *others = (self._text.count("\n", 0, start) + 1 for start, _ in places)
        if others:
            raise ToolError(
                f"old is there more than once (lines {line} and {others[0]}), so nothing changed. "
                "Give the whole line as old, and the whole changed line as new."
            )
        restored = self._restored(new, places[0])
        if restored == old == wanted.text:  # the model saw plain text, and means to escape it
            restored = new
        begin, end = map(self._raw_offset, places[0])
        changed = self._with_ends(restored, self._raw[begin:end])
        return self._encode(self._raw[:begin] + changed + self._raw[end:]), line

    def _restored(self, new: str, part: Span) -> str:
        """`new` with the true text for each placeholder that the model copied into it."""
        try:
            new.encode()
        except UnicodeEncodeError:
            raise ToolError(
                "The text holds half of a surrogate pair. Write whole characters."
            ) from None
        if DAMAGED not in self._text:
            new = new.replace(f"\n{DAMAGED}", "")
        return self._placeholders.restore(new, self._text, self._hidden, part)

    def _raw_offset(self, offset: int) -> int:
        """Where a place in `_text` lies in `_raw`: on the same line, in the same column."""
        lines = self._text.count("\n", 0, offset)
        if not lines or len(self._raw) == len(self._text):
            return offset
        column = offset - self._text.rfind("\n", 0, offset) - 1
        return next(islice(_LINE_END.finditer(self._raw), lines - 1, None)).end() + column

    def _with_ends(self, text: str, replaced: str) -> str:
        """Give each line the end that it had in `replaced`, and a new line the file's usual end."""
        pairs = self._raw.count("\r\n")
        counts = {end: self._raw.count(end) - pairs for end in "\n\r"} | {"\r\n": pairs}
        usual = max(counts, key=counts.__getitem__)
        if counts[usual] == sum(counts.values()):
            return text.replace("\n", usual)
        parts = _LINE_END.split(replaced)
        old, old_ends = parts[:-1:2], parts[1::2]
        places: dict[str, list[int]] = defaultdict(list)
        for index, line in enumerate(old):
            places[line].append(index)
        *lines, last = text.split("\n")
        kept, ended, upcoming = set(lines), [], 0
        for line in lines:
            if same := places[line]:
                upcoming = same[min(bisect_left(same, upcoming), len(same) - 1)]
            elif upcoming == len(old) or old[upcoming] in kept:  # added, and not a changed one
                ended.append(line + usual)
                continue
            ended.append(line + old_ends[upcoming])
            upcoming += 1
        return "".join(ended) + last

    def _encode(self, raw: str) -> bytes:
        try:
            return (self._bom + raw).encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file is saved as {self._encoding.upper()}, which cannot hold "
                f"{error.object[error.start]!r}, so nothing changed. Use other characters, or "
                "convert the file to UTF-8 first."
            ) from None


def _with_newlines(text: str) -> str:
    """The text with every line end as a newline, which is how a model is shown it."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _places(view: ShownText, wanted: str) -> Iterator[Span]:
    """Where `wanted` occurs in the view, as spans of the true text."""
    found = -1
    while (found := view.text.find(wanted, found + 1)) >= 0:
        start, end = view.source_offset(found), view.source_offset(found + len(wanted))
        if start is not None and end is not None:
            yield start, end


def _advice(text: str, old: str) -> str:
    lines = text.split("\n", _LINES_COMPARED)[:_LINES_COMPARED]
    wanted = old.strip().partition("\n")[0][:_HINT]
    near = difflib.get_close_matches(wanted, [line for line in lines if len(line) <= _HINT], n=1)
    if not near or not near[0]:
        return "Copy it exactly from the file."
    return f"Copy the text exactly. The closest is line {lines.index(near[0]) + 1}:\n{near[0]}"


def write_all(workspace: Workspace, contents: Mapping[Path, bytes]) -> None:
    """Write every file beside its place, then rename them all in.

    So a reader sees the old content or the new, and a failure changes nothing.
    """
    with ExitStack() as new_folders, ExitStack() as drafts:

        def draft_of(path: Path, content: BinaryIO, old: os.stat_result | None) -> Path:
            draft = path.with_name(f".thinkact-{os.urandom(6).hex()}.tmp")
            with workspace.create(draft, 0o600 if old else 0o666) as file:
                drafts.callback(_quietly, workspace.unlink, draft)
                _fill(file, content, old)
            return draft

        ready: list[tuple[Path, Path, Path | None]] = []
        for path, content in contents.items():
            with workspace.explaining(path):
                for parent in reversed(path.relative_to(workspace.root).parents[:-1]):
                    with suppress(FileExistsError):
                        workspace.mkdir(workspace.root / parent)
                        new_folders.callback(_quietly, workspace.rmdir, workspace.root / parent)
                old, backup = _replaceable(workspace, path), None
                if old and len(contents) > 1:
                    with workspace.open(path) as file:
                        backup = draft_of(path, file, old)
                ready.append((path, draft_of(path, io.BytesIO(content), old), backup))
        with ExitStack() as restore:
            for path, draft, backup in ready:
                with workspace.explaining(path):
                    workspace.rename(draft, path)
                if backup:
                    restore.callback(workspace.rename, backup, path)
                else:
                    restore.callback(_quietly, workspace.unlink, path)
            restore.pop_all()
        new_folders.pop_all()


def _replaceable(workspace: Workspace, path: Path) -> os.stat_result | None:
    """The status of the file at `path`, if there is one. Raises if it must not be replaced."""
    try:
        status = workspace.lstat(path)
    except FileNotFoundError:
        return None
    workspace.require_file(path, status)
    if not status.st_mode & 0o222:  # a rename would replace it regardless
        raise ToolError(f"{workspace.show(path)} is read-only.")
    return status


def _fill(file: BinaryIO, content: BinaryIO, old: os.stat_result | None) -> None:
    """Write `content` through to the disk, with the owner and mode of the file that it replaces."""
    shutil.copyfileobj(content, file)
    file.flush()
    if old and os.name == "posix":
        with suppress(PermissionError):
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode) & 0o777)
    os.fsync(file.fileno())


def _quietly(remove: Callable[[Path], None], path: Path) -> None:
    with suppress(OSError):
        remove(path)
