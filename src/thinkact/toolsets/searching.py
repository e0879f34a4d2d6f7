"""Finding lines. The pattern runs in a child process, as `re` cannot be interrupted."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Generator, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from thinkact.core.errors import ToolError
from thinkact.toolsets.interpreter import isolated
from thinkact.toolsets.keys import KnownKeys
from thinkact.toolsets.reading import open_text, pieces
from thinkact.toolsets.workspace import Workspace

SECONDS = 10.0
_LONGEST_PATTERN = 1000
_PIECE = 1 << 16
_BATCH = 256
_BEFORE, _SHOWN = 60, 200  # characters of a long line

# A model means `f(x)` as plain text as often as it means `def \w+` as a pattern, so both count.
_MATCHER = """
import faulthandler, json, re, sys
pattern, seconds = json.loads(input())
faulthandler.dump_traceback_later(seconds, exit=True)
literal = expression = re.compile(re.escape(pattern), re.I).search
try:
    expression = re.compile(pattern, re.I).search
except Exception:
    pass
for batch in sys.stdin:
    found = enumerate(literal(text) or expression(text) for text in json.loads(batch))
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
    lines = _lines(workspace, paths)
    try:
        matcher.stdin.write(json.dumps([pattern, SECONDS]).encode() + b"\n")
        while batch := list(islice(lines, _BATCH)):
            # Hidden before matching, or a key could be guessed a letter at a time.
            texts = keys.hide("\n".join(text for _, _, text in batch)).split("\n")
            matcher.stdin.write(json.dumps(texts).encode() + b"\n")
            matcher.stdin.flush()
            for index, column in json.loads(matcher.stdout.readline()):
                path, number, _ = batch[index]
                yield f"{workspace.show(path)}:{number}: {_excerpt(texts[index], column)}"
    except (OSError, json.JSONDecodeError):
        raise ToolError(
            f"The search was stopped after {SECONDS:g} s. Use a simpler pattern or a smaller path."
        ) from None
    finally:
        lines.close()
        matcher.kill()
        matcher.communicate()


def _lines(workspace: Workspace, paths: Iterable[Path]) -> Generator[tuple[Path, int, str]]:
    for path in paths:
        with suppress(OSError, ToolError), open_text(workspace, path) as file:
            before = ""
            for number, offset, text in pieces(file, _PIECE):
                # The pieces of a huge line overlap, so that a match can span two.
                yield path, number, (before[-_SHOWN:] if offset else "") + text.rstrip("\n")
                before = text


def _excerpt(text: str, column: int) -> str:
    if len(text) <= _SHOWN:
        return text
    start = max(0, column - _BEFORE)
    return f"{'…' * (start > 0)}{text[start : start + _SHOWN]}{'…' * (start + _SHOWN < len(text))}"
