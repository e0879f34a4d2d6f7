"""Skills: folders of instructions that the model reads only when a task calls for one."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import yaml

from thinkact.core.errors import ToolError, UsageError
from thinkact.tools.tool import tool
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.reading import open_text
from thinkact.toolsets.workspace import Workspace

MAX_FILE = 500_000  # characters
MAX_DESCRIPTION = 1024
_FILES_LISTED = 50
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,20000}?)^---[ \t]*$", re.S | re.M)
# People write a colon or a # in a one-line description, where YAML wants quotes.
_PLAIN_DESCRIPTION = re.compile(r"""^(description: +)([^\s"'|>].*)\n(?!\s*?^[ \t]+\S)""", re.M)


@dataclass(frozen=True, slots=True)
class _Skill:
    name: str
    description: str
    folder: Workspace
    file: str


class Skills(Toolset):
    """Offer the skills in `folders`. Each is a skill, with its SKILL.md, or a folder of skills.

    The prompt holds only names and descriptions. Of two skills with one name, the one from
    the later folder is used.
    """

    def __init__(self, *folders: str | os.PathLike[str]) -> None:
        if not folders:
            raise UsageError('Name the folder that holds the skills, as in Skills("skills").')
        self._skills: dict[str, _Skill] = {}
        for folder in folders:
            self._skills |= _find_skills(Path(folder).expanduser())

    @property
    def instructions(self) -> str:
        lines = (f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        return "\n".join(["Skills. If one fits the task, call load_skill first:", *lines])

    @tool(read_only=True)
    def load_skill(self, name: str, file: str = "") -> str:
        """Read a skill's instructions, or another of its files."""
        skill = self._skills.get(name.strip().lower())
        if skill is None:
            names = ", ".join(each.name for each in self._skills.values())
            raise ToolError(f"There is no skill {name!r}. The skills are: {names}.")
        others = _other_files(skill)
        if file and file != skill.file:
            try:
                return _read(skill.folder, file)
            except ToolError as error:
                if file in others:
                    raise
                listing = ", ".join(others) or "none"
                raise ToolError(f"{file} cannot be read. The skill's files: {listing}.") from error
        text = _read(skill.folder, skill.file)
        body = text[front.end() :] if (front := _FRONT_MATTER.match(text)) else text
        note = f"\n\n[In {skill.folder.root}, for load_skill's `file`: {', '.join(others)}]"
        return body.strip() + (note if others else "")


def skill_files(folder: Path) -> list[Path]:
    """The folder's own SKILL.md, or else those of the folders in it."""
    pattern = "[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]"
    return sorted(folder.glob(pattern)) or sorted(folder.glob(f"[!.]*/{pattern}"))


def _find_skills(folder: Path) -> dict[str, _Skill]:
    found: dict[str, _Skill] = {}
    for path in skill_files(folder):
        skill = _read_skill(path)
        if (other := found.setdefault(skill.name.lower(), skill)) is not skill:
            raise UsageError(
                f"{path.parent} and {other.folder.root} are both named {skill.name!r}. Rename one."
            )
    if not found:
        raise UsageError(f"There is no skill in {folder}. A skill is a folder with a SKILL.md.")
    return found


def _read_skill(path: Path) -> _Skill:
    folder = Workspace(path.parent)
    try:
        front = _FRONT_MATTER.match(_read(folder, path.name))
        source = _PLAIN_DESCRIPTION.sub(_quoted, front[1]) if front else ""
        fields = yaml.load(source, yaml.BaseLoader)  # plain strings, lists and dicts only
    except (ToolError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"The skill {path} cannot be read: {error}") from None
    fields = fields if isinstance(fields, dict) else {}
    name, description = fields.get("name") or folder.root.name, fields.get("description")
    if not (isinstance(name, str) and isinstance(description, str) and description.strip()):
        raise UsageError(
            f"{path} must begin with `name: ...` and `description: ...` between two `---` lines."
        )
    description = " ".join(description.split())[:MAX_DESCRIPTION]
    return _Skill(" ".join(name.split()), description, folder, path.name)


def _quoted(line: re.Match[str]) -> str:
    return f"{line[1]}{json.dumps(line[2], ensure_ascii=False)}\n"


def _read(folder: Workspace, name: str) -> str:
    path = folder.locate(name)
    with folder.explaining(path), open_text(folder, path) as file:
        text = file.read(MAX_FILE + 1)
    if len(text) > MAX_FILE:
        raise ToolError(f"{name} is longer than {MAX_FILE:,} characters.")
    if file.doubt:  # a model would follow garbled instructions
        raise ToolError(f"The encoding of {name} is unclear. Save it as UTF-8.")
    if "\ufffd" in text:  # either the author wrote that, or it stands for bytes that were lost
        try:
            with folder.explaining(path):
                folder.read(path, 4 * MAX_FILE + 4).decode(file.encoding)
        except UnicodeError:
            raise ToolError(f"{name} has bytes that are not text. Save it as UTF-8.") from None
    return text


def _other_files(skill: _Skill) -> list[str]:
    folder = skill.folder
    paths = (
        Path(entry) for entry in folder.walk(folder.root) if entry.is_file(follow_symlinks=False)
    )
    names = (folder.show(path) for path in paths if not folder.is_private(path))
    return list(islice((name for name in names if name != skill.file), _FILES_LISTED))
