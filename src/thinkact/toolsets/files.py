"""The file tools. Their descriptions are terse because a small model pays for every token."""

from __future__ import annotations

import copy
import hashlib
import io
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field
from typing_extensions import TypedDict

from thinkact.core import events as ev
from thinkact.core.concurrency import PerProcess, in_new_thread
from thinkact.core.errors import ToolError
from thinkact.core.messages import Call
from thinkact.core.model import Profile, result_tokens
from thinkact.readers import MAX_BYTES, is_packed, read
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.toolsets.editing import TextFile, write_all
from thinkact.toolsets.placeholders import Placeholders
from thinkact.toolsets.reading import END, open_text, read_range, search
from thinkact.toolsets.undo import Undoable
from thinkact.toolsets.workspace import KnownKeys, Workspace

_PAGE = 3000  # characters
_SHOWN_WHOLE = 600  # bytes
_LARGEST_EDIT = 50_000_000  # bytes
_WRITERS = ("write_file", "write_files", "edit_file")
_FORMAT = 1  # of the notes that `_SeenFiles` keeps
_Part = tuple[int, int, int | None]  # start, end and step


class NewFile(TypedDict):
    path: str
    content: str


class Files(Undoable):
    """Read, write, edit, list and search the files under `root`, and no others."""

    def __init__(self, root: str | os.PathLike[str] = ".") -> None:
        self._workspace = Workspace(root)
        self._writing = PerProcess(threading.Lock)  # `exclusive` holds only within one run
        self._last_document: tuple[str | None, str] = None, ""  # as it is read a page at a time

    def replace(self, *, root: str | os.PathLike[str] | None = None) -> Self:
        """A copy, of the same class and with the same attributes, that works under `root`."""
        files = copy.copy(self)
        Files.__init__(files, self.root if root is None else root)
        return files

    def tools(self) -> Sequence[Tool]:
        tools = super().tools()
        for found in tools:
            if found.name in _WRITERS:
                found.independent = True  # a repeated write does little harm: it can be undone
                found.contained = True
                found.approval = found.approval or self._cannot_be_undone
        return tools

    @tool(read_only=True)
    def read_file(
        self,
        path: str,
        lines: Annotated[str, Field(coerce_numbers_to_str=True)] = "",
        *,
        context: Context | None = None,
    ) -> str:
        """Read a file."""
        self._mark_downloads(context)
        real = self._workspace.locate(path)
        tokens = result_tokens(context.profile if context else Profile())
        with self._workspace.explaining(real):
            digest = self._digest(real)  # first, so that a change meanwhile counts as not seen
            document = self._document(real, digest)
            with io.StringIO(document) if document else open_text(self._workspace, real) as file:
                page = read_range(file, lines, KnownKeys(self.root, [real]), tokens)
        if digest and not document:  # the text of a PDF is not all of it, so it may not be replaced
            _SeenFiles(context).read(real, digest, page.start, page.end)
        return page.text

    @tool(idempotent=True, exclusive=True)
    def write_file(self, path: str, content: str, *, context: Context | None = None) -> str:
        """Create a file, or replace all of it."""
        return self._write([NewFile(path=path, content=content)], context)

    @tool(idempotent=True, exclusive=True)
    def write_files(self, files: list[NewFile], *, context: Context | None = None) -> str:
        """Write several files, all or none."""
        if not files:
            raise ToolError("files is empty. Give each file's path and content.")
        try:
            return self._write(files, context)
        except ToolError as error:
            raise ToolError(f"{error} No file was written.") from None

    # Not idempotent: where `new` contains `old`, a second attempt would apply it twice.
    @tool(exclusive=True)
    def edit_file(self, path: str, old: str, new: str, *, context: Context | None = None) -> str:
        """Change part of a file."""
        workspace = self._workspace
        real = workspace.locate(path, writing=True)
        if not old and not os.path.lexists(real):  # many models have learnt to create a file so
            return self._write([NewFile(path=path, content=new)], context)
        with self._writing.get(), workspace.explaining(real):
            before = self._content(real)
            if not (file := _as_text(before, KnownKeys(self.root, [real]), Placeholders(context))):
                raise ToolError(f"{path} is binary or over 50 MB, and cannot be edited.")
            try:
                after, line = file.replace_once(old, new)
            except ToolError as error:
                if len(before) <= _SHOWN_WHOLE:  # a model often edits a file that it has not read
                    self._mark_downloads(context)
                    raise ToolError(f"{error}\nThe file holds:\n{file.shown}") from None
                raise
            with self._recorder.recording(context, [real]):
                write_all(workspace, {real: after})
            _SeenFiles(context).edited(real, before, after)
        return f"Edited {workspace.show(real)} at line {line}."

    @tool(read_only=True)
    def list_files(self, path: str = ".", page: int = 1, *, context: Context | None = None) -> str:
        """List files."""
        self._mark_downloads(context)
        names = (
            self._workspace.show(found) + ("/" if os.path.isdir(found) else "")
            for found in self._find(path)
        )
        return _page(names, page) or "No files."

    @tool(read_only=True)
    def search_files(
        self, pattern: str, path: str = ".", page: int = 1, *, context: Context | None = None
    ) -> str:
        """Find text or a regex in files."""
        self._mark_downloads(context)
        paths = (found for found in self._find(path) if not self._workspace.is_private(found))
        with closing(search(self._workspace, pattern, paths)) as lines:
            return _page(lines, page) or "No line matches. For file names, use list_files."

    async def _cannot_be_undone(self, call: Call, context: Context) -> str | bool:
        """Why the call needs approval, if it does."""
        try:
            files = call.arguments.get("files", [call.arguments])
            paths = [self._workspace.locate(file["path"], writing=True) for file in files]
        except (ToolError, LookupError, TypeError):  # the tool will refuse it
            return False
        return await in_new_thread(lambda: self._recorder.gap(paths)) or False

    def _write(self, files: list[NewFile], context: Context | None) -> str:
        texts: dict[Path, str] = {}
        for file in files:
            real = self._workspace.locate(file["path"], writing=True)
            if file["path"].endswith("/"):
                raise ToolError(f"{file['path']} names a folder. Add the file's name.")
            if real in texts:
                raise ToolError(f"{file['path']} is given twice.")
            texts[real] = file["content"]
        keys, placeholders, seen = (
            KnownKeys(self.root, texts),
            Placeholders(context),
            _SeenFiles(context),
        )
        with self._writing.get():
            contents = {
                path: self._rewritten(path, text, keys, placeholders, seen)
                for path, text in texts.items()
            }
            with self._recorder.recording(context, contents):
                write_all(self._workspace, contents)
            for path, content in contents.items():
                seen.wrote(path, content)
        names = ", ".join(map(self._workspace.show, contents))
        return f"Wrote {names if len(names) <= _PAGE else f'{len(contents)} files'}."

    def _rewritten(
        self, path: Path, text: str, keys: KnownKeys, placeholders: Placeholders, seen: _SeenFiles
    ) -> bytes:
        """The bytes to put at `path`. Raises if they would replace something that was not seen."""
        name = self._workspace.show(path)
        with self._workspace.explaining(path):
            exists = os.path.lexists(path)
            before = self._content(path) if exists else b""
        file = _as_text(before, keys, placeholders)
        is_known = seen.knows(path, before)
        try:
            after = (file or TextFile.new(keys, placeholders)).rewrite(text, exists=exists)
        except ToolError as error:
            if is_known:
                raise ToolError(f"{name}: {error}") from None
        else:
            if is_known or after == before:
                return after
        if not file:
            raise ToolError(
                f"{name} exists and is binary or over 50 MB, so it was not replaced. "
                "Use another name."
            )
        raise ToolError(
            f"{name} already exists, and you have not read all of it as it is now, so it was not "
            "replaced. Call read_file, look at the result, then write it again and keep what "
            "should stay. To change only a part, use edit_file."
        )

    def _content(self, path: Path) -> bytes:
        """All of the file, or enough to tell that it is too big to change."""
        return self._workspace.read(path, _LARGEST_EDIT + 1)

    def _document(self, path: Path, digest: str | None) -> str | None:
        """The text of a PDF or an Office file. Other files, HTML too, are read as they are."""
        if not is_packed(self._workspace.read(path, 1024), path.name):
            return None
        known, text = self._last_document
        if not digest or digest != known:
            text = read(self._workspace.read(path, MAX_BYTES + 1), self._workspace.show(path)).text
            self._last_document = digest, text
        return text

    def _digest(self, path: Path) -> str | None:
        with self._workspace.open(path) as file:
            if os.fstat(file.fileno()).st_size > _LARGEST_EDIT:
                return None
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _find(self, path: str) -> Iterator[Path]:
        """A file, what is under a folder, or what matches a pattern such as src/*.py."""
        top = real = self._workspace.locate(path)
        while "*" in self._workspace.show(top) and not os.path.lexists(top):
            top = top.parent
        if not os.path.exists(top):
            raise self._workspace.not_found(top)
        if not top.is_dir():
            return iter([top])
        # A `*` crosses folders, so `**/` adds nothing.
        wanted = "*" if top == real else real.relative_to(top).as_posix().replace("**/", "*")
        found = map(Path, self._workspace.walk(top))
        return (path for path in found if fnmatch(path.relative_to(top).as_posix(), wanted))


def _as_text(data: bytes, keys: KnownKeys, placeholders: Placeholders) -> TextFile | None:
    return TextFile.load(data, keys, placeholders) if len(data) <= _LARGEST_EDIT else None


def _page(lines: Iterable[str], wanted: int) -> str:
    """One page of the lines, reading no further than it must."""
    wanted = max(wanted, 1)
    page, size = 1, 0
    shown: list[str] = []
    for line in lines:
        if size and size + len(line) > _PAGE:
            page, size = page + 1, 0
        size += len(line) + 1
        if page > wanted:
            shown.append(f"[Cut. For the rest, call again with page={page}]")
            break
        if page == wanted:
            shown.append(line)
    if size and not shown:
        raise ToolError(f"The last page is {page}.")
    return "\n".join(shown)


class _SeenFiles:
    """Which files a thread has seen as they now are. It may replace no others.

    This is kept in the thread's notes, so it holds in every process that carries the thread on.
    Each range of characters that was shown has a note of its own, as reads run side by side. It
    holds the file's SHA-256 and the step that read it, or None if the thread wrote the text.
    """

    def __init__(self, context: Context | None) -> None:
        self._context = context if context and context.thread else None

    def knows(self, path: Path, data: bytes) -> bool:
        """Whether the thread has seen all of `data`. With no thread, any file may be replaced."""
        if not self._context or not data:
            return True
        # A write that came in the same reply as the read was made without its result.
        return _is_whole(part for part in self._parts(path, _hash(data)) if part[2] != self._step)

    def read(self, path: Path, digest: str, start: int, end: int) -> None:
        if not any(part[:2] == (start, end) for part in self._parts(path, digest)):
            self._save(path, digest, (start, end, self._step or None))

    def wrote(self, path: Path, data: bytes) -> None:
        self._save(path, _hash(data), (0, END, None))

    def edited(self, path: Path, before: bytes, after: bytes) -> None:
        """Note an edit. The file counts as seen only if it did before."""
        if self.knows(path, before):
            self.wrote(path, after)
        elif _is_whole(self._parts(path, _hash(before))):
            self.read(path, _hash(after), 0, END)

    @cached_property
    def _step(self) -> int:
        """The position of the reply that made this call.

        It is 0 for a block of code, which does see each result before it makes the next call.
        """
        if self._context and self._context.thread:
            events, own = self._context.thread.log, self._context.thread_id
            for position in reversed(range(len(events))):
                event = events[position]
                if isinstance(event, ev.Replied | ev.Suspended) and event.thread_id == own:
                    return position if isinstance(event, ev.Replied) else 0
        return 0

    def _parts(self, path: Path, digest: str) -> list[_Part]:
        notes = self._context.notes if self._context else {}
        prefix = f"seen {path.as_uri()} "
        found = (notes[name] for name in list(notes) if name.startswith(prefix))
        return [
            (note["start"], note["end"], note["step"])
            for note in found
            if note["v"] == _FORMAT and note["sha256"] == digest
        ]

    def _save(self, path: Path, digest: str, part: _Part) -> None:
        start, end, step = part
        if self._context:
            note = {"v": _FORMAT, "sha256": digest, "start": start, "end": end, "step": step}
            self._context.notes[f"seen {path.as_uri()} {start}-{end}"] = note


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_whole(parts: Iterable[_Part]) -> bool:
    reached = 0
    for start, end in sorted(part[:2] for part in parts):
        if start <= reached:
            reached = max(reached, end)
    return reached == END
