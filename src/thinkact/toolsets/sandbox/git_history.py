"""Keeping git history from commands: it is noted before each, and what is lost is put back.

Git itself runs only inside the sandbox, as a command may have written settings that make it start
a program.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from thinkact.core.errors import StorageError, ToolError
from thinkact.toolsets.sandbox.git_copies import (
    GitCopies,
    Stamp,
    Stamps,
    is_object,
    stamps_in,
    unlock,
)
from thinkact.toolsets.sandbox.git_programs import ProgramCheck, programs_in
from thinkact.toolsets.sandbox.survey import Findings
from thinkact.toolsets.workspace import Workspace

FAILURES = (OSError, StorageError, ToolError)
_NEEDED = ("HEAD", "config", "index")
_NAMES_SHOWN = 5
_KEPT = "refs/thinkact/kept/"

RunScript = Callable[[str, list[str], str, bool], str | None]
"""Runs a script, given its arguments, its input and whether it may write. None if it fails."""

_START = """
export GIT_DIR="$1" GIT_WORK_TREE="${1%/*}" GIT_CONFIG_GLOBAL=/dev/null GIT_ALLOW_PROTOCOL=none
export GIT_NO_REPLACE_OBJECTS=1 GIT_COMMITTER_NAME=thinkact GIT_COMMITTER_EMAIL=thinkact@localhost
git() { command git -c core.hooksPath=/dev/null -c core.fsmonitor=false "$@"; }
"""
_LIST = """
git for-each-ref --format='ref %(objectname) %(refname) %(symref)' || exit
git worktree list --porcelain | grep '^HEAD .*[^0]'
git log --walk-reflogs --no-show-signature --format='stash %H %gs' refs/stash --
echo "on $(git symbolic-ref -q HEAD)"
"""
_APPLIED = """
cd "$GIT_WORK_TREE" || exit
{
    git diff-tree -p --binary "$2^" "$2"
    git diff-tree -p --binary --root --no-commit-id "$2^3"
} | git apply --reverse --check
"""
_POINT = f"""
while read -r commit name message; do
    git update-ref --create-reflog -m "$message" "$name" "$commit" && echo "$name" && continue
    git update-ref "{_KEPT}$commit" "$commit" && echo "{_KEPT}$commit" || exit
done
"""


@dataclass
class Tips:
    """Everything from which git reaches history."""

    refs: dict[str, str] = field(default_factory=dict)
    heads: list[str] = field(default_factory=list)
    """The commit of each worktree, which may be on no branch."""
    stashes: dict[str, str] = field(default_factory=dict)
    """The message of each stash's commit, the newest first."""
    branch: str = ""

    def commits(self) -> set[str]:
        return {*self.refs.values(), *self.heads, *self.stashes}


@dataclass
class GitRepository:
    """A repository as it was before a command."""

    path: str
    files: Stamps
    tips: Tips | None


@dataclass
class HistoryBefore:
    """All the repositories as they were before a command, and its locked record."""

    repositories: list[GitRepository]
    pointers: Stamps
    programs: Stamps | None
    """Git's hooks and settings. None in the record of a release that did not note them."""
    record: IO[str] | None = None

    def stored(self) -> dict[str, Any]:
        repositories = [
            {"path": each.path, "files": each.files, "tips": each.tips and asdict(each.tips)}
            for each in self.repositories
        ]
        return {"repositories": repositories, "pointers": self.pointers, "programs": self.programs}

    @classmethod
    def read(cls, stored: dict[str, Any]) -> HistoryBefore:
        def stamps(files: dict[str, list[int]]) -> Stamps:
            return {name: Stamp(*stamp) for name, stamp in files.items()}

        repositories = [
            GitRepository(
                each["path"], stamps(each["files"]), each["tips"] and Tips(**each["tips"])
            )
            for each in stored["repositories"]
        ]
        programs = stored.get("programs")
        return cls(repositories, stamps(stored["pointers"]), programs and stamps(programs))


class GitHistory:
    """Guards a workspace's repositories. Every method blocks, and may raise one of `FAILURES`."""

    def __init__(
        self, workspace: Workspace, survey: Callable[[], Findings], run_script: RunScript
    ) -> None:
        self._workspace = workspace
        self._survey = survey
        self._run_script = run_script
        self._copies = GitCopies(workspace)
        self._last: dict[str, GitRepository] = {}
        self._untold: list[str] = []

    def copy(self, found: Findings, read_only: Collection[Path], *, record: bool) -> HistoryBefore:
        """Bring the copies up to date, except of the files that are `read_only` for commands.

        With `record`, a command may now run, and `check` must follow it.
        """
        root = self._workspace.root
        before = HistoryBefore([], {}, programs_in(found, root))
        if not (found.repositories or found.pointers or record):  # a command may make one
            return before
        with self._copies.locked():
            for pointer in found.pointers:
                before.pointers[str(pointer.relative_to(root))] = Stamp.of(pointer.lstat())
            before.repositories = [self._note(path) for path in found.repositories]
            self._last = {each.path: each for each in before.repositories}
            files = before.pointers | {
                f"{each.path}/{name}": stamp
                for each in before.repositories
                for name, stamp in each.files.items()
            }
            for path in read_only:
                files.pop(str(path.relative_to(root)), None)
            self._copies.copy(files)
            if record:
                # A command that is still running may have left a hook, which is not the user's.
                if running := self._copies.oldest_record():
                    before.programs = HistoryBefore.read(running).programs
                before.record = self._copies.write_record(before.stored())
        return before

    def check(self, before: HistoryBefore) -> list[str]:
        """Put back what a command lost. Gives notes for the model, with any from `recover`."""
        notes, self._untold = self._untold, []
        if before.record:
            with before.record, self._copies.locked():
                try:
                    notes += self._repair(before, late=False)
                    os.unlink(before.record.name)
                finally:
                    unlock(before.record)
        return notes

    def recover(self) -> None:
        """Do the `check` that was missed because an agent died in mid-command."""
        if self._copies.any_record():
            self._survey()  # so that git is run with today's key files hidden
            with self._copies.locked():
                for path, stored in self._copies.abandoned_records():
                    notes = self._repair(HistoryBefore.read(stored), late=True)
                    self._untold += [f"After an earlier, interrupted command: {n}" for n in notes]
                    path.unlink()

    def _note(self, path: Path) -> GitRepository:
        name, files = str(path.relative_to(self._workspace.root)), stamps_in(path)
        last = self._last.get(name)
        if last and last.tips and _ref_files(last.files) == _ref_files(files):
            return GitRepository(name, files, last.tips)
        return GitRepository(name, files, _Refs(path, self._run_script).tips())

    def _repair(self, before: HistoryBefore, *, late: bool) -> list[str]:
        notes = []
        for repository in before.repositories:
            place = self._place_of(repository)
            repair = _Repair(repository, place, self._workspace, self._copies, self._run_script)
            notes += repair.run(late=late)
        for path, stamp in before.pointers.items():
            place = self._workspace.root / path
            with suppress(FileNotFoundError, NotADirectoryError):  # the whole worktree was removed
                if os.listdir(place.parent) and not os.path.lexists(place):
                    self._copies.put_back(path, stamp, place)
                    notes.append(f"Commands cannot delete git history, so {path} was put back.")
        return self._take_back_programs(before) + notes

    def _take_back_programs(self, before: HistoryBefore) -> list[str]:
        def git(script: str, text: str) -> str | None:
            return self._run_script(script, [], text, False)

        if before.programs is None:
            return []
        check = ProgramCheck(self._workspace, self._copies, git, before.programs, self._survey())
        names = _some([self._workspace.show(path) for path in check.run()])
        note = (
            "Commands cannot change git's hooks, or settings that could start a program, so "
            f"changes to {names} were taken back. Only the user can make them."
        )
        return [note] if names else []

    def _place_of(self, repository: GitRepository) -> Path:
        """Where the repository is now. A nested one moves when a folder above it is renamed."""
        place, parts = self._workspace.root / repository.path, Path(repository.path).parts
        inner = parts[parts.index(".git") :] if ".git" in parts else parts[-1:]
        if inner != parts and not place.exists():
            for other in self._survey().repositories:
                with suppress(OSError):
                    same = Stamp.of((other / "config").lstat()) == repository.files.get("config")
                    if same and other.parts[-len(inner) :] == inner:
                        return other
        return place


class _Repair:
    """Compares one repository with how it was, and puts back what it has lost."""

    def __init__(
        self,
        before: GitRepository,
        place: Path,
        workspace: Workspace,
        copies: GitCopies,
        run: RunScript,
    ) -> None:
        self._before = before
        self._place = place
        self._workspace = workspace
        self._copies = copies
        self._refs = _Refs(place, run)
        self._now = stamps_in(place)

    def run(self, *, late: bool) -> list[str]:
        """Repair it, and give notes for the model.

        If `late`, the user may have worked here since, so a repository that git can read only
        gets back what is missing.
        """
        files, tips = self._before.files, self._before.tips
        lost = [name for name in self._changed() if self._must_return(name)]
        if not lost and _ref_files(files) == _ref_files(self._now):
            return []
        wrecked = bool(lost and tips and not late and not self._refs.all_exist(tips.commits()))
        if lost:
            for name in ("objects", "refs"):
                self._copies.make_folder(self._place / name)
        for name in lost:
            self._put_back(name)
        made = None
        now = tips and self._refs.tips()
        if tips and now and not wrecked:
            made = self._refs.rescue(tips, now)
        if tips and made is None:
            return self._roll_back(now)
        back = [name.removeprefix("refs/") for name in made or () if not name.startswith(_KEPT)]
        back += ["deleted files"] * bool(lost) + ["the reflog"] * self._mend_reflogs(now)
        notes = [self._say(f"these were put back: {_some(back)}")] if back else []
        return notes + _kept(made)

    def _changed(self) -> list[str]:
        return [
            name
            for name, stamp in self._before.files.items()
            if self._now.get(name) != stamp and self._copies.has(*self._copy(name))
        ]

    def _must_return(self, name: str) -> bool:
        """Whether a file that changed is one that no ordinary use of git would take away."""
        if is_object(name):
            return not self._copies.matches(*self._copy(name), self._place / name)
        if name in self._now:
            return False
        if name.startswith("worktrees/"):
            return self._worktree_was_cut_off("/".join(name.split("/")[:2]))
        return name in _NEEDED or self._before.tips is None

    def _worktree_was_cut_off(self, folder: str) -> bool:
        """Whether git pruned a worktree that only looked gone, as it is outside the sandbox."""
        if f"{folder}/gitdir" not in self._before.files or f"{folder}/HEAD" in self._now:
            return False
        pointer = os.fsdecode(self._copies.read(*self._copy(f"{folder}/gitdir")).strip())
        return os.path.isdir(os.path.dirname(self._place / folder / pointer))

    def _roll_back(self, abandoned: Tips | None) -> list[str]:
        """Make the repository as it was. Commits that the command made stay reachable."""
        for name in ("objects", "refs"):
            self._copies.make_folder(self._place / name)
        self._now = stamps_in(self._place)
        for name in self._now.keys() - self._before.files.keys():
            if name.startswith("refs/") or name in ("packed-refs", "shallow"):
                self._workspace.unlink(self._place / name)
        for name in self._changed():
            if not is_object(name):
                self._put_back(name)
        now = self._refs.tips()
        made = self._refs.rescue(abandoned, now) if abandoned and now else None
        return [self._say("the repository is back as it was before the command"), *_kept(made)]

    def _mend_reflogs(self, now: Tips | None) -> bool:
        """Put back lost reflog entries, the only way to commits that resets and rebases left."""
        mended = False
        for name in self._changed():
            ref = name.removeprefix("logs/")
            if ref != name and now and (ref == "HEAD" or ref in now.refs):
                old, new = set(self._copies.read(*self._copy(name)).splitlines(True)), []
                with suppress(*FAILURES), self._workspace.open(self._place / name) as file:
                    new = file.readlines()
                if not old.issubset(new):
                    self._put_back(name, b"".join(line for line in new if line not in old))
                    mended = True
        return mended

    def _copy(self, name: str) -> tuple[str, Stamp]:
        return f"{self._before.path}/{name}", self._before.files[name]

    def _put_back(self, name: str, more: bytes = b"") -> None:
        self._copies.put_back(*self._copy(name), self._place / name, more)

    def _say(self, outcome: str) -> str:
        return (
            f"Commands cannot delete git history, so in {self._workspace.show(self._place)} "
            f"{outcome}. Only the user can delete it."
        )


def _ref_files(files: Stamps) -> Stamps:
    """The files whose change can leave a commit out of reach."""
    return {name: stamp for name, stamp in files.items() if name != "index" and not is_object(name)}


def _kept(made: list[str] | None) -> list[str]:
    kept = [name[len(_KEPT) :][:10] for name in made or () if name.startswith(_KEPT)]
    return [f"Commits now on no branch are kept under {_KEPT}: {_some(kept)}."] if kept else []


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


class _Refs:
    """Asks git what a repository's refs are, and gives lost commits a ref again."""

    def __init__(self, repository: Path, run_script: RunScript) -> None:
        self._repository = repository
        self._run_script = run_script

    def tips(self) -> Tips | None:
        """None if git cannot read the repository."""
        if (listed := self._git(_LIST)) is None:
            return None
        tips = Tips()
        for line in listed.split("\n"):
            match line.split(" "):
                case ["ref", commit, name, ""] if name != "refs/stash":
                    tips.refs[name] = commit
                case ["HEAD", commit]:
                    tips.heads.append(commit)
                case ["stash", commit, *message]:
                    tips.stashes[commit] = " ".join(message)
                case ["on", name]:
                    tips.branch = name
        return tips

    def all_exist(self, commits: Iterable[str]) -> bool:
        found = self._git("git cat-file --batch-check", lines=commits)
        return found is not None and " missing" not in found

    def rescue(self, before: Tips, now: Tips) -> list[str] | None:
        """Make all that `before` reached reachable again. Gives the refs that it made for that.

        A deleted branch, tag or stash comes back as it was. Commits that a branch has moved away
        from, as in a rebase, get a ref under `_KEPT`. None means that the repository is broken.
        """
        left = before.commits() - now.commits()
        unreached = self._git("git rev-list --stdin --not --all", lines=left)
        if unreached is None:
            return None
        lost = left.intersection(unreached.split())
        wanted = []
        for name, commit in before.refs.items():
            is_tag = name.startswith("refs/tags/")
            if name in now.refs:
                if is_tag and commit in left:
                    lost.add(commit)  # an annotated tag is not a commit, so git did not list it
            elif is_tag or name == now.branch or (commit in lost and "/remotes/" not in name):
                wanted.append((commit, name, "put back"))
        for commit, message in reversed(before.stashes.items()):
            if commit in lost and self._git(_APPLIED, commit) is None:  # dropped, and not popped
                wanted.append((commit, "refs/stash", message or "put back"))
        lost -= {commit for commit, _, _ in wanted}
        wanted += [(commit, _KEPT + commit, "kept") for commit in sorted(lost)]
        made = self._git(_POINT, lines=map(" ".join, wanted), write=True) if wanted else ""
        return None if made is None else list(dict.fromkeys(made.split()))

    def _git(
        self, script: str, *arguments: str, lines: Iterable[str] = (), write: bool = False
    ) -> str | None:
        text = "".join(f"{line}\n" for line in lines)
        return self._run_script(_START + script, [str(self._repository), *arguments], text, write)
