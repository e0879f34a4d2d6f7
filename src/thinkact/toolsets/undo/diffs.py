"""Changes as a unified diff, with no key in it."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path

from thinkact.core.decoding import decode
from thinkact.toolsets.key_files import LARGEST_KEY_FILE, holds_keys, may_hold_keys
from thinkact.toolsets.undo.scan import PACKAGES
from thinkact.toolsets.undo.store import (
    UNLISTED,
    Change,
    PathState,
    UndoStore,
    is_cache,
    is_folder,
    kind_of,
    parents,
)
from thinkact.toolsets.workspace import KnownKeys, Workspace

MAX_SHOWN = 5_000_000  # bytes in a file
MAX_PREVIEW = 6000  # characters

_CONTEXT = 3
_MOST_PACKAGED = 100  # changes that are shown one by one, so that an install hides no other
_MAX_WORK = 20_000_000  # lines times places that differ, which is what comparing costs


def preview(workspace: Workspace, store: UndoStore, changes: list[Change]) -> str:
    """The start of the diff: enough for a terminal, and small enough for a journal."""
    text = ""
    for part in render(workspace, store, changes):
        text += part
        if len(text) > MAX_PREVIEW:
            return text[: text.rfind("\n", 0, MAX_PREVIEW) + 1] + "…\n"
    return text


def render(workspace: Workspace, store: UndoStore, changes: list[Change]) -> Iterator[str]:
    """The diff of each path in turn."""
    if not changes:
        return
    installed = Counter(filter(None, (_packages_of(change.path) for change in changes)))
    installed = Counter({top: count for top, count in installed.items() if count > _MOST_PACKAGED})
    changes = [change for change in changes if _packages_of(change.path) not in installed]
    keys = KnownKeys(workspace.root, (workspace.root / change.path for change in changes))
    key_files = {
        entry.data
        for change in changes
        for entry in (change.before, change.after)
        if entry and entry.kind == "file"
        if _is_private(workspace, store, workspace.root / change.path, entry.data)
    }
    key_files = set(filter(store.size, key_files))  # by content, as a command may rename one
    unlisted = {change.path for change in changes if kind_of(change.after) == "uncopied folder"}
    holders = {parent for change in changes for parent in parents(change.path)}
    for path, before, after, _ in changes:
        if path == UNLISTED or is_cache(path) or unlisted.intersection(parents(path)):
            continue
        if path in holders and {kind_of(before), kind_of(after)} == {None, "folder"}:
            continue  # a new or removed folder shows in the paths of its files
        old = _quoted(f"a/{path}" + "/" * is_folder(before)) if before else "/dev/null"
        new = _quoted(f"b/{path}" + "/" * is_folder(after)) if after else "/dev/null"
        if any(entry and entry.data in key_files for entry in (before, after)):
            body = "[May hold keys, so it is not shown]\n"
        else:
            body = _body(store, keys, before, after)
        if before and after and before.kind == after.kind and before.mode != after.mode:
            body = f"[Mode {before.mode:o} became {after.mode:o}]\n{body}"
        yield keys.hide(f"--- {old}\n+++ {new}\n{body}")
    for top, count in installed.items():
        yield f"--- {_quoted(f'a/{top}/')}\n+++ {_quoted(f'b/{top}/')}\n[{count} paths changed]\n"


def _is_private(workspace: Workspace, store: UndoStore, path: Path, digest: str) -> bool:
    """Whether this version of a file may hold keys. The file itself may have lost them since."""
    if workspace.is_private(path):
        return True
    start = next(store.parts(digest), b"")[:LARGEST_KEY_FILE] if may_hold_keys(path.name) else b""
    return bool(start) and holds_keys(path.name, decode(start).text)


def _packages_of(path: str) -> str | None:
    """The outermost folder of packages that a path is in."""
    above = (each for each in parents(path) if each.rpartition("/")[2] in PACKAGES)
    return None if is_cache(path) else min(above, key=len, default=None)


def _quoted(name: str) -> str:
    """The name, quoted if it has odd characters, so that it cannot pass for a line of the diff."""
    name = os.fsencode(name).decode(errors="backslashreplace")
    return name if name.isprintable() else json.dumps(name, ensure_ascii=False)


def _body(
    store: UndoStore, keys: KnownKeys, before: PathState | None, after: PathState | None
) -> str:
    if before and after and (before.kind, before.data) == (after.kind, after.data):
        return ""
    texts, notes = [], []
    for entry, tense in ((before, "Was"), (after, "Is")):
        text = ""
        if entry and entry.kind == "link":
            notes.append(f"[{tense} a link to {_quoted(entry.data)}]\n")
        elif entry and entry.kind.startswith("uncopied"):
            return "[Not copied: too large, or unreadable]\n"
        elif entry and entry.kind == "file":
            if store.size(entry.data) > MAX_SHOWN:
                return f"[Over {MAX_SHOWN // 1_000_000} MB, so it is not shown]\n"
            data = b"".join(store.parts(entry.data))
            is_utf_16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
            if (b"\0" in data and not is_utf_16) or "\0" in (text := decode(data).text):
                return "[Binary]\n"
        texts.append(keys.hide(text))  # before it is cut into lines, as a key may span several
    if kind_of(before) == kind_of(after) == "file" and texts[0] == texts[1]:
        return "[Only its encoding or a key differs]\n"
    return "".join([*notes, *_hunks(*map(_lines, texts))])


def _lines(text: str) -> list[str]:
    *lines, last = text.split("\n")
    ending = [f"{last}\n\\ No newline at end of file\n"] if last else []
    return [f"{line}\n" for line in lines] + ending


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    """The diff's lines. Equal ends are cut off first, so a small edit to a long file is cheap."""
    start = max(_common(old, new) - _CONTEXT, 0)
    old, new = old[start:], new[start:]
    end = min(_common(old[::-1], new[::-1]), min(len(old), len(new)) - _common(old, new))
    if (end := end - _CONTEXT) > 0:
        old, new = old[:-end], new[:-end]
    if old == new:
        return
    places = len(set(pairwise(old)) ^ set(pairwise(new)))
    groups = (
        SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
        if places * len(old) <= _MAX_WORK
        else iter([[("replace", 0, len(old), 0, len(new))]])
    )
    for group in groups:
        first, last = group[0], group[-1]
        yield f"@@ -{_span(start, first[1], last[2])} +{_span(start, first[3], last[4])} @@\n"
        for tag, old_from, old_to, new_from, new_to in group:
            mark = " " if tag == "equal" else "-"
            yield from (mark + line for line in old[old_from:old_to])
            if tag != "equal":
                yield from ("+" + line for line in new[new_from:new_to])


def _common(first: list[str], second: list[str]) -> int:
    """How many lines the two begin with alike."""
    differing = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _span(offset: int, start: int, end: int) -> str:
    return f"{offset + start + (end > start)},{end - start}"
