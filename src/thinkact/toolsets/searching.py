"""Finding lines. The pattern runs in a child process, as `re` cannot be interrupted."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path

from thinkact.core.errors import ToolError
from thinkact.toolsets.interpreter import isolated
from thinkact.toolsets.keys import KnownKeys
from thinkact.toolsets.reading import open_text
from thinkact.toolsets.workspace import Workspace

SECONDS = 10.0
_LONGEST_PATTERN = 1000
_BLOCK = 1 << 18  # characters
_BEFORE, _SHOWN = 60, 200  # characters of a long line

# A model means `f(x)` as plain text as often as it means `def \w+` as a pattern, so both count.
_MATCHER = r"""
import faulthandler, json, re, sys
pattern, seconds = json.loads(input())
faulthandler.dump_traceback_later(seconds, exit=True)
find = literal = re.compile(re.escape(pattern), re.I).search
try:
    if set(pattern) & set(".^$*+?{[(|\\"):
        expression = re.compile(pattern, re.I).search
        find = lambda line: literal(line) or expression(line)
except Exception:
    pass
for block in sys.stdin:
    found = enumerate(map(find, json.loads(block).split("\n")))
    print(json.dumps([(index, match.start()) for index, match in found if match]), flush=True)
"""


def search(workspace: Workspace, pattern: str, paths: Iterable[Path]) -> Generator[str]:
    """Each matching line as `path:number: text`."""
    if not 0 < len(pattern) <= _LONGEST_PATTERN:
        raise ToolError(f"Give a pattern of 1 to {_LONGEST_PATTERN} characters.")
    keys = KnownKeys(workspace.root)
    matcher = subprocess.Popen(
        isolated(_MATCHER),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ},
    )
    assert matcher.stdin
    assert matcher.stdout
    blocks = _blocks(workspace, paths)
    try:
        matcher.stdin.write(json.dumps([pattern, SECONDS]).encode() + b"\n")
        for path, number, block in blocks:
            # Hidden before matching, or a key could be guessed a letter at a time.
            block = keys.hide(block)
            matcher.stdin.write(json.dumps(block).encode() + b"\n")
            matcher.stdin.flush()
            found = json.loads(matcher.stdout.readline())
            lines = block.split("\n") if found else []
            for index, column in found:
                yield f"{workspace.show(path)}:{number + index}: {_excerpt(lines[index], column)}"
    except (OSError, json.JSONDecodeError):
        raise ToolError(
            f"The search was stopped after {SECONDS:g} s. Use a simpler pattern or a smaller path."
        ) from None
    finally:
        blocks.close()
        matcher.kill()
        matcher.communicate()


def _blocks(workspace: Workspace, paths: Iterable[Path]) -> Generator[tuple[Path, int, str]]:
    """Runs of whole lines, each with the number of its first. Only a huge line is split."""
    for path in paths:
        with suppress(OSError, ToolError), open_text(workspace, path) as file:
            number, overlap = 1, ""
            while block := file.read(_BLOCK) + file.readline(_BLOCK):
                yield path, number, overlap + block.removesuffix("\n")
                number += block.count("\n")
                overlap = block[-_SHOWN:].rpartition("\n")[2]  # so that a match can span a split


def _excerpt(text: str, column: int) -> str:
    if len(text) <= _SHOWN:
        return text
    start = max(0, column - _BEFORE)
    return f"{'…' * (start > 0)}{text[start : start + _SHOWN]}{'…' * (start + _SHOWN < len(text))}"
