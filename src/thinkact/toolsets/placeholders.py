"""Keeping what a model was shown in place of a file's true text out of the file.

A model sees `[hidden key]` for a key, U+FFFD for bytes that are not text, `&lt;` in a chat token,
`> ` before a line such as `Action: ...`, and notes where a result was cut. A model copies these
placeholders into what it writes, so the true text is put back in their place, or the write refused.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from heapq import merge
from typing import NamedTuple

from thinkact.core import events as ev
from thinkact.core.errors import ToolError
from thinkact.core.protocol import CHAT_TOKEN, STEP_TAG
from thinkact.core.secrets import HIDDEN, Span
from thinkact.tools.context import Context

_MASKS = rf"(?P<key>{re.escape(HIDDEN)})|(?P<bytes>[\ufffd\udc80-\udcff]+)"
_TOKEN = rf"(?P<token>(?:<|&lt;){CHAT_TOKEN})"
_TAG = rf"(?P<tag>(?:<|&lt;){STEP_TAG})"
_LABEL = (
    r"(?P<label>(?im:^(?:> )?[ \t　]{0,40}+(?:\d{1,3}[.)、] {0,3})?[*_`]{0,2}(?:finish[`*]{0,2}\["
    r"|(?:thought|action(?:[ _]?input)?|observation|final[ _]?answer|request|思考|行动|观察)"
    r"[ #\d*_]{0,8}[:：])))"
)
_CUT = re.compile(
    r"\[(?:Cut\. (?:For the rest, call|The rest is in) |The search stopped after [\d.]+ s"
    r"|\d+ characters cut\. |\d+ more characters were lost\]|Characters \d+ to \d+ of \d+\. "
    r"|\.\.\. \d+ of \d+ characters left out|……共 \d+ 个字符，省略了)"
)
_AROUND = 300  # characters, by which two placeholders that look alike are told apart

_KEEP_IT = "To keep one, change the text around it with edit_file, and leave it out of old and new."
_REFUSALS = {
    "key": f"{HIDDEN}, which only stands for a key that you are not shown. {_KEEP_IT} "
    "Elsewhere, read the key from an environment variable.",
    "bytes": f"\ufffd, which only stands for bytes that are not text. {_KEEP_IT} "
    "Elsewhere, leave it out, or write it as an escape such as \\ufffd.",
    "escape": "an escape (&lt; for <, or a leading >) that may only have been added to what you "
    f"were shown. If you mean the plain text, write that. {_KEEP_IT}",
}


class _Mark(NamedTuple):
    """A placeholder, or text that a model would be shown as one."""

    kind: str
    spelling: str
    """The same for the placeholder and for the text that it stands for."""
    source: str
    """As it is written in `ShownText.source`."""
    start: int
    """Its offset in `ShownText.text`."""
    source_start: int

    @property
    def end(self) -> int:
        return self.start + len(self.spelling)

    @property
    def is_mask(self) -> bool:
        """Whether a model cannot see the true text at all, as it can through an escape."""
        return self.kind in ("key", "bytes")

    @property
    def looks_like_placeholder(self) -> bool:
        if self.is_mask:
            return self.source == HIDDEN or not self.source.strip("\ufffd")
        return self.source != self.spelling

    @property
    def truth(self) -> str:
        """The text to write for it. Where a file really holds a mask, that is one such mask."""
        return self.spelling if self.is_mask and self.looks_like_placeholder else self.source


class ShownText:
    """A text in which each placeholder, and what it stands for, are spelt alike."""

    def __init__(self, source: str, keys: Sequence[Span], pattern: str) -> None:
        self.source = source
        self.marks: list[_Mark] = []
        found = ((*match.span(), str(match.lastgroup)) for match in re.finditer(pattern, source))
        parts: list[str] = []
        done = length = 0
        for start, end, kind in merge(((*span, "key") for span in keys), found):
            if start < done:  # it overlaps the mark before, and a key must not be left showing
                if kind != "key" or end <= done:
                    continue
                start = done
            text = source[start:end]
            spelling = {"key": HIDDEN, "bytes": "\ufffd"}.get(kind) or _unescaped(text)
            self.marks.append(_Mark(kind, spelling, text, length + start - done, start))
            parts += source[done:start], spelling
            done, length = end, self.marks[-1].end
        self.text = "".join([*parts, source[done:]])

    def source_offset(self, offset: int) -> int | None:
        """Where a place in `text` lies in `source`. None inside a mask."""
        index = bisect_left(self.marks, offset, key=lambda mark: mark.start)
        if not index:
            return offset
        mark = self.marks[index - 1]
        if offset < mark.end and mark.is_mask and mark.source != mark.spelling:
            return None
        return mark.source_start + len(mark.source) + offset - mark.end

    def surroundings(self, mark: _Mark) -> list[Hashable]:
        """Ways to recognise a mark in another version of the text, from strict to loose."""
        before = self.text[max(mark.start - _AROUND, 0) : mark.start]
        *above, left = before.split("\n")
        right = self.text[mark.end : mark.end + _AROUND].partition("\n")[0]
        ways = [
            (before, right),
            (*above[-3:], left, right),
            (*above[-1:], left, right),
            (left, right),
            (left,),
            (),
        ]
        return [(mark.spelling, level, way) for level, way in enumerate(ways)]


def _unescaped(text: str) -> str:
    return "<" + text[4:] if text.startswith("&lt;") else text.removeprefix("> ")


class Placeholders:
    """The placeholders that a call's model may have been shown."""

    def __init__(self, context: Context | None) -> None:
        self._events = context.thread.log if context and context.thread else []
        written = (e.written for e in reversed(self._events) if isinstance(e, ev.Replied))
        protocol = next((each.protocol for each in written if each), "native")
        own = {"native": [], "xml": [_TAG]}.get(protocol, [_LABEL])
        self._pattern = "|".join([_MASKS, _TOKEN, *own])

    def views(self, *texts: tuple[str, Sequence[Span]]) -> Iterator[ShownText]:
        """Prepare texts, each given with its keys' places, to look for the first in the others.

        Escapes count only if the first has one, so that plain text finds only plain text.
        """
        marks = ShownText(texts[0][0], (), self._pattern).marks
        escaped = any(mark.looks_like_placeholder and not mark.is_mask for mark in marks)
        return (ShownText(*text, self._pattern if escaped else _MASKS) for text in texts)

    def restore(self, new: str, file: str, keys: Sequence[Span], part: Span) -> str:
        """`new`, which replaces a `part` of the `file`, with the true text for each placeholder.

        Raises `ToolError` where that text is not known for sure.
        """
        for note in _CUT.finditer(new):
            if note[0] not in file and note[0] not in self._user_text:
                raise ToolError(
                    f"{_line(new, note.start())} holds a note that a result was cut, which is not "
                    "the file's text. Leave it out. To change part of a long file, use edit_file."
                )
        written = ShownText(new, (), self._pattern)
        if not any(mark.looks_like_placeholder for mark in written.marks):
            return new
        start, end = part
        inside = [(first - start, last - start) for first, last in keys if start <= first < end]
        replaced = _Candidates(ShownText(file[start:end], inside, self._pattern), written)
        in_file = _sources(ShownText(file, keys, self._pattern).marks)
        parts: list[str] = []
        done = 0
        for mark in (mark for mark in written.marks if mark.looks_like_placeholder):
            meant = replaced.take(mark)
            if meant is None:
                meant = self._from_elsewhere(mark, in_file[mark.spelling])
            if len(meant) != 1:
                problem = _REFUSALS[mark.kind if mark.is_mask else "escape"]
                raise ToolError(f"{_line(new, mark.source_start)} holds {problem}")
            parts += (
                new[done : mark.source_start],
                mark.source if meant == {mark.truth} else min(meant),
            )
            done = mark.source_start + len(mark.source)
        return "".join([*parts, new[done:]])

    def _from_elsewhere(self, mark: _Mark, in_file: set[str]) -> set[str]:
        """What a placeholder may mean, when the text that it replaces has nothing like it."""
        if mark.source in self._user_text:
            return {mark.truth}
        if mark.is_mask:  # a key is never copied to a new place
            return in_file if in_file == {mark.truth} else set()
        # Nobody means a half-escaped chat token, but people do quote lines and escape tags.
        usual = mark.spelling if mark.kind == "token" and self._events else mark.source
        return in_file or self._in_results[mark.spelling] or {usual}

    @cached_property
    def _user_text(self) -> str:
        """All that the user wrote. A sub-agent's task is left out, as a model wrote it."""
        messages = [event for event in self._events if isinstance(event, ev.UserMessage)]
        return "\n".join(each.text for each in messages if each.thread_id == messages[0].thread_id)

    @cached_property
    def _in_results(self) -> dict[str, set[str]]:
        """What each spelling stood for in earlier results, which the log holds unescaped."""
        results = (event.output for event in self._events if isinstance(event, ev.CallFinished))
        return _sources(
            [mark for text in results for mark in ShownText(text, (), self._pattern).marks]
        )


class _Candidates:
    """The marks of the text being replaced, matched with the new text's by their surroundings."""

    _SAME_LINE = 3  # its index in `ShownText.surroundings`

    def __init__(self, old: ShownText, new: ShownText) -> None:
        self._new = new
        self._sources: dict[Hashable, list[str]] = defaultdict(list)
        for mark in old.marks:
            for way in old.surroundings(mark):
                self._sources[way].append(mark.truth)
        self._distinct = {way: set(sources) for way, sources in self._sources.items()}
        self._lines = Counter(new.surroundings(mark)[self._SAME_LINE] for mark in new.marks)
        self._left = Counter(mark.truth for mark in old.marks)

    def take(self, mark: _Mark) -> set[str] | None:
        """What the placeholder may mean, or None if the old text has nothing like it."""
        ways = self._new.surroundings(mark)
        line = ways[self._SAME_LINE]
        alike = self._distinct.get(line, set())
        if len(alike) > 1 and len(self._sources[line]) != self._lines[line]:
            return alike  # of lines that look the same, one was removed or added: but which?
        meant = next((self._distinct[way] for way in ways if way in self._distinct), None)
        if meant and len(meant) == 1 and mark.is_mask:
            (source,) = meant
            self._left[source] -= 1
            if source != mark.truth and self._left[source] < 0:
                return set()  # one more than there were, so it may stand for another file's key
        return meant


def _sources(marks: Sequence[_Mark]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for mark in marks:
        found[mark.spelling].add(mark.truth)
    return found


def _line(text: str, offset: int) -> str:
    number = text.count("\n", 0, offset) + 1
    return f"Line {number} of your text"
