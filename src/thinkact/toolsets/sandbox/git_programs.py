"""Taking back what a command leaves for git to run later, when the user's git is not confined.

That is a hook, a setting that is not known to be harmless, or a pointer to another folder's.
"""

from __future__ import annotations

import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from thinkact.toolsets.sandbox.git_copies import GitCopies, Stamp, Stamps
from thinkact.toolsets.sandbox.survey import Findings
from thinkact.toolsets.support import walk
from thinkact.toolsets.workspace import Workspace

logger = logging.getLogger("thinkact")

_SETTINGS = ("config", "config.worktree")
_POINTERS = {".git": "gitdir: ", "commondir": ""}  # each with what comes before its path
_LARGEST = 1 << 20
# What everyday git sets, and what starts no program. Git has too many that do to list those.
_HARMLESS = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    r"|symlinks|autocrlf|safecrlf|eol|quotepath|sparsecheckout(cone)?)|user\.(name|email)"
    r"|remote\..+\.(url|pushurl|fetch|push|tagopt|mirror|prune|promisor|partialclonefilter)"
    r"|branch\..+\.(remote|pushremote|merge|rebase|description)|submodule\.(.+\.)?(url|active)"
    r"|(extensions|color|advice|index)\.\w+|init\.defaultbranch|pull\.(rebase|ff)|fetch\.prune"
    r"|push\.(default|autosetupremote)|merge\.(ff|conflictstyle)|(commit|tag)\.gpgsign|gc\.auto"
    r"|lfs\.repositoryformatversion"
)

Setting = tuple[str, str]


def programs_in(found: Findings, root: Path) -> Stamps:
    """The hooks, settings files and pointers of every repository, links among them."""
    stamps = {}
    for path, _ in _places(found):
        with suppress(OSError):
            stamps[str(path.relative_to(root))] = Stamp.of(path.lstat())
    return stamps


def _places(found: Findings) -> Iterator[tuple[Path, Path]]:
    """Each such path, which may not exist, with a folder in which git would not run it."""
    for place in found.git_places:
        if place.is_symlink() or not place.is_dir():
            yield place, place.parent
            continue
        yield from ((place / name, place) for name in (*_SETTINGS, "commondir"))
        hooks = place / "hooks"
        if hooks.is_symlink() or not os.access(hooks, os.R_OK):
            yield hooks, place
            continue
        for entry in walk(hooks):
            is_sample = entry.name.endswith(".sample") and Path(entry).parent == hooks
            if not (is_sample or entry.is_dir(follow_symlinks=False)):
                yield Path(entry), place


class ProgramCheck:
    """Compares those files with how they were `before` a command. `git` runs a script on a text."""

    def __init__(
        self,
        workspace: Workspace,
        copies: GitCopies,
        git: Callable[[str, str], str | None],
        before: Stamps,
        found: Findings,
    ) -> None:
        self._workspace = workspace
        self._copies = copies
        self._git = git
        self._before = before
        self._found = found

    def run(self) -> list[Path]:
        """Put back each file that matters, and give their paths. What was there is set aside."""
        root, undone = self._workspace.root, []
        unchanged = set(self._before.values())  # by stamp alone, as a repository may have moved
        for path, aside in list(_places(self._found)):
            if not os.path.lexists(path) or Stamp.of(path.lstat()) in unchanged:
                continue
            copy = self._copy_of(path)
            if self._is_harmless(path, aside, copy):
                continue
            kept = self._split(path, self._text(path))[0] if path.name in _SETTINGS else []
            for folder in (aside, path.parent):
                self._copies.make_folder(folder)
            self._workspace.rename(path, aside / f"{path.name}.{uuid.uuid4().hex[:8]}.lock")
            if kept and not copy:  # a repository that the command made
                with self._workspace.create(path, 0o644) as file:
                    file.write(os.fsencode("".join(map(_written, kept))))
            undone.append(path)
        places = set(self._found.git_places)
        for path in (root / name for name in self._before):
            is_lost = not os.path.lexists(path) and (
                path in undone
                or any(p.name == "hooks" and p.parent in places for p in path.parents)
            )
            if is_lost and (copy := self._copy_of(path)):
                self._copies.put_back(*copy, path)
                undone.append(path)
        undone = sorted(set(undone))
        if undone:
            names = [self._workspace.show(path) for path in undone]
            logger.warning("Changes to git's hooks or settings were taken back: %s", names)
        return undone

    def _copy_of(self, path: Path) -> tuple[str, Stamp] | None:
        name = str(path.relative_to(self._workspace.root))
        stamp = self._before.get(name)
        return (name, stamp) if stamp and self._copies.has(name, stamp) else None

    def _is_harmless(self, path: Path, folder: Path, copy: tuple[str, Stamp] | None) -> bool:
        if copy and self._copies.matches(*copy, path):
            return copy[1].mode == Stamp.of(path.lstat()).mode
        if path.parent != folder or (text := self._text(path)) is None:
            return False
        if path.name in _POINTERS:
            if not text.startswith(start := _POINTERS[path.name]):
                return True  # git does not follow it; uv leaves an empty .git in its cache
            target = folder / text.removeprefix(start).rstrip("\r\n")
            return "\0" not in text and Path(os.path.realpath(target)) in self._found.git_places
        others = self._split(path, text)[1]
        old = self._split(path, os.fsdecode(self._copies.read(*copy)))[1] if copy else []
        return others is not None and others == old

    def _text(self, path: Path) -> str | None:
        """None if it is no ordinary file, is too large or cannot be read."""
        if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
            return None
        data = self._workspace.read(path, _LARGEST + 1)
        return os.fsdecode(data) if len(data) <= _LARGEST else None

    def _split(self, path: Path, text: str | None) -> tuple[list[Setting], list[Setting] | None]:
        """A file's harmless settings, and its others. Those are None if git cannot read it."""
        listed = None if text is None else self._git("cd /; git config -z --list --file -", text)
        if listed is None:
            return [], None
        harmless: list[Setting] = []
        others: list[Setting] = []
        for entry in listed.split("\0")[:-1]:
            name, has_value, value = entry.partition("\n")
            if name == "core.worktree":  # a submodule's folder
                tree = Path(os.path.realpath(path.parent / value))
                is_safe = tree.is_relative_to(self._workspace.root) and ".git" not in tree.parts
            else:  # an address such as `ext::command` names a program
                is_safe = bool(re.fullmatch(_HARMLESS, name)) and not re.match(r"[\w+.-]+::", value)
            (harmless if is_safe else others).append((name, value if has_value else "true"))
        return harmless, others


def _written(setting: Setting) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    section, _, rest = setting[0].partition(".")
    inner, _, name = rest.rpartition(".")
    return f"[{section}{inner and ' ' + quoted(inner)}]\n\t{name} = {quoted(setting[1])}\n"
