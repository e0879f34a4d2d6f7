"""The markers that a reader looks for, in a form that also finds one cut short by a chunk."""

from __future__ import annotations

import re
from functools import cached_property

INDENT = r"[ \t　]{0,40}+"
UNTHINK = {"unthink": rf"^{INDENT}</think>{INDENT}\r?$"}
"""Part of all marks except those inside a string."""

_CHARACTER = r"\\.|\[(?:\\.|[^\]\\])+\]|."
_REPEAT = r"(?:\?|\{[01],\d+\}\+?)?"
_PIECE = rf"\(\?:|[|^$]|\){_REPEAT}|((?:{_CHARACTER}){_REPEAT})"


class Marks:
    """Named patterns to look for together, in any case. A name may end in digits, to repeat it.

    They repeat only as `?`, `{0,n}` or `{1,n}`. That bounds what is withheld, and lets a pattern
    be rewritten to match its own beginnings. One that is searched for, not just peeked at, starts
    with `^` or with a character that is not a letter.
    """

    def __init__(self, **patterns: str) -> None:
        self.patterns = patterns

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return _any_of(self.patterns)

    @cached_property
    def begun(self) -> re.Pattern[str]:
        """Also matches a mark that the end of the text cuts short."""

        def or_end(piece: re.Match[str]) -> str:
            return rf"(?:{piece[1]}|\Z)" if piece[1] else piece[0]

        return _any_of({name: re.sub(_PIECE, or_end, p) for name, p in self.patterns.items()})

    @cached_property
    def candidate(self) -> re.Pattern[str]:
        """Quickly finds a character with which a mark could start, or the end of a line."""
        firsts = {re.findall(_CHARACTER, pattern)[0] for pattern in self.patterns.values()}
        return re.compile("|".join(sorted(firsts - {"^"} | {r"\n"})))


def _any_of(patterns: dict[str, str]) -> re.Pattern[str]:
    choices = "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())
    return re.compile(choices, re.IGNORECASE | re.MULTILINE)


def kind_of(found: re.Match[str]) -> str:
    return (found.lastgroup or "").rstrip("0123456789")
