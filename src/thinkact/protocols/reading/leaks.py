"""Reads calls in a model family's own markup, which a server has left in the reply's text."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from thinkact.core.messages import Json
from thinkact.core.model import Completion
from thinkact.core.protocol import Answer, Channel, Reading
from thinkact.protocols.literals import MAX_DEPTH, Literals, decode
from thinkact.protocols.problems import UnreadableReply
from thinkact.protocols.reading import families, labels
from thinkact.protocols.reading.calls import from_object
from thinkact.protocols.reading.families import GAP, MINIMAX, NAME, PAIRS, Elements, name_in
from thinkact.protocols.reading.reader import CODE, JSON_FENCE, ReplyReader, wrapper
from thinkact.protocols.reading.scanner import THINK_END, Marks, Step, Text, kind_of

_ELEMENTS = {f"elements{n}": row for n, row in enumerate(families.ELEMENTS.values())}
_OPENERS = {
    **{f"tag{n}": tag for n, tag in enumerate(families.TAGS.values())},
    **{name: row.call for name, row in _ELEMENTS.items()},
    "tree": rf"{MINIMAX}<invoke name=[^<>\n]{{1,130}}>",
    "begin": "<[｜|]tool[▁_]calls?[▁_]begin[｜|]>",
    "channel": r"<\|channel\|>(?:analysis|commentary|final)"
    r"(?: ?<\|constrain\|>\w{1,9})?(?:<\|message\|>)?",
    "role": r"<\|start\|>assistant",
}
_CALL_TAGS = "|".join(mark for name, mark in _OPENERS.items() if name not in ("channel", "role"))
_CALL_OPENING = rf"(?:{_CALL_TAGS})(?:{GAP}[{{<\[\]`]|[a-z\r\n])"
"""Matches a tag that starts a call, and not one that a sentence only mentions."""
_UNWRAPPING = Marks(**THINK_END, finish=labels.FINISH, **CODE)
_LEAKS = Marks(
    **_UNWRAPPING.patterns,
    **_OPENERS,
    separator="<[｜|]tool▁sep[｜|]>",
    recipient=rf"=functions\.{NAME}",  # without its "to", or every final t would be withheld
)
_INVENTED = {**labels.RESULTS, "observation3": r"<(?:\|start\|>functions|[｜|]tool▁outputs?▁begin)"}
_AFTER_CALL = Marks(**_LEAKS.patterns, **_INVENTED)

_FIRST_KEY = rf"\{{{GAP}[\"'](?:name|arguments|parameters|type|id)[\"']"
_BARE = Marks(object=_FIRST_KEY)
_OBJECT = Marks(object=rf"\{{{GAP}[\"']")
_NAMED = Marks(name="|".join(families.NAMED.values()))
_PYTHON = Marks(call=rf"(?:\[{GAP})?{NAME}\(")
_PAIRS = Marks(call=PAIRS.call)
_PAIRS_SEPARATOR = Marks(separator=r"<tool_sep(?::\w{1,20})?>")
_GEMMA = Marks(call=rf"(?:call)?:{NAME}\{{")
_GEMMA_QUOTE = Marks(quote=families.GEMMA_QUOTE)
_GEMMA_PART = Marks(**_GEMMA_QUOTE.patterns, string='"', open=r"\{", close=r"\}")
_BRANCH = Marks(tag=rf"{MINIMAX}<[^<>\n]{{1,130}}>")
_WORD = Marks(name=NAME)
_ANOTHER = Marks(separator="[;,]")
_LIST = Marks(list=r"\[")
_EMPHASIS = Marks(end="[`*.。]{1,3}")
_HEADER = Marks(
    token=r"<\|(?:channel|constrain|message)\|>", word="[acj](?:nalysis|ommentary|son|ode)"
)
_MESSAGE_END = Marks(end=r"<\|(?:end|return|call)\|>", next=r"<\|(?:start|channel)\|>")
_NO_ARGUMENTS = Marks(
    end=r"<(?:\|call\||[｜|]tool[▁_]call[▁_]end[｜|])>",
    none="n(?:ull|one)",
    fence="```",
    next=r"\[TOOL_CALLS\]",
)
_OPENING = Marks(call=_CALL_OPENING, **wrapper(_CALL_OPENING).patterns)


class LeakReader(ReplyReader):
    """Knows the markup in `families`, DeepSeek's older tokens, and harmony (gpt-oss)."""

    WRAPPER = wrapper("|".join([*_OPENERS.values(), _FIRST_KEY]))
    OBSERVATION = Marks(**THINK_END, **_INVENTED)
    CALL_PATTERN = families.IN_A_RESULT

    def unwraps(self) -> bool:
        return self.brief.profile.leaks_calls

    def read(self) -> Step[None]:
        leaks = self.brief.profile.leaks_calls
        if leaks:
            first = yield from self.space()
            if first in ("{", "["):
                yield from self._bare_object() if first == "{" else self._bare_list()
        # Each reads what follows its mark, and returns False if prose only mentions the mark.
        readers = {
            "tag": self._tagged,
            "elements": self._elements,
            "tree": self._tree,
            "separator": self._deepseek,
            "recipient": self._harmony,
        }
        into, expected = self.lead, False
        while True:
            marks = _AFTER_CALL if self.calls else _LEAKS if leaks else _UNWRAPPING
            if not (found := (yield from self.prose(marks, into))):
                break
            kind, count = kind_of(found), len(self.calls)
            if kind == "observation":
                return (yield from self.invented(found))
            if kind == "finish":
                return (yield from self._finish())
            if kind == "channel" and found[0].endswith(">"):
                yield from self._message(final="final" in found[0].lower())
                if self.answer is not None:
                    return None
            elif kind in readers and not (yield from readers[kind](found, into)):
                continue
            expected = kind in ("begin", "tag") and len(self.calls) == count
            self.marked, into = True, Text()
        if expected:
            raise UnreadableReply("ends_early")
        return None

    def _bare_object(self) -> Step[None]:
        """Read a reply that is nothing but `{"name": ..., "arguments": ...}`."""
        if not (yield from self.peek(_OBJECT)):
            return
        start = self.offset
        text = Text() if (yield from self.peek(_BARE)) else self.lead
        try:
            yield from self.nested(text)
            end, value = self.offset, decode(str(text))
        except UnreadableReply:
            name = re.search(r"""["']name["']\s*+[:：]\s*+["']([^"']{1,130})""", str(text))
            has_arguments = re.search(r"""["'](arguments|parameters)["']""", str(text))
            if name and has_arguments and self.finder.get(name[1]):
                raise
            end, value = start, {}
        alone = (yield from self.space(text)) in ("", "`" if self.wrapped else "")
        known = isinstance(value.get("name"), str) and self.finder.get(value["name"])
        if alone and known and value.keys() & {"arguments", "parameters"}:
            self.marked, self.lead = True, Text()
            self._object_call(value, slice(start, end))
        elif text is not self.lead:
            self.put(self.lead, str(text))

    def _bare_list(self) -> Step[None]:
        """Read a reply that is nothing but a Python list of calls, as Llama writes it."""
        opening = yield from self.peek(_PYTHON)
        if not opening or not self.finder.get(opening[0][1:-1]):
            return
        start, text = self.offset, Text()
        yield from self.nested(text)
        if (yield from self.space(text)):
            self.put(self.lead, str(text))
        else:
            self.marked = True
            self._python_calls(str(text), start)

    def _python_calls(self, text: str, start: int) -> None:
        cursor = Literals(text)
        cursor.skip(r"\[")
        while name := cursor.skip(r"([\w.-]++)(?=\()"):
            values, named = cursor.arguments()
            if values:
                raise UnreadableReply("unnamed")
            tool = self.finder.get(name[1]) or self.finder.find(name[1].removesuffix(".call"))
            self.call(tool, named.copy, slice(start + name.start(1), start + cursor.at))
            cursor.skip(",")
        cursor.expect(r"\]?\s*+\Z")

    def _object_call(self, value: Any, markup: slice) -> None:
        if isinstance(value, dict) and isinstance(value.get("function"), dict):
            value = value["function"]
        if not isinstance(value, dict):
            raise UnreadableReply("leaked")
        if len(value) == 1:  # Apertus has the name as the only key
            [(key, only)] = value.items()
            if isinstance(only, dict) and self.finder.get(key):
                value = {"name": key, "arguments": only}
        name, arguments = (
            next((value[key] for key in keys if key in value), None) for keys in families.CALL_KEYS
        )
        others = value.keys() - {"type", "id", "tool_call_id"}.union(*families.CALL_KEYS)
        if name is None or (arguments is None and others):
            raise UnreadableReply("leaked")
        self.call(self.finder.find(name), partial(from_object, arguments), markup)

    def _tagged(self, tag: re.Match[str], into: Text) -> Step[bool]:
        """Read the calls that follow one of `families.TAGS`, in whichever notation they are."""
        gap = Text()
        first = yield from self.space(gap)
        start = self.offset
        if name := (yield from self.take(_NAMED)):
            yield from self._named(re.split(r"[\[:<]", name[0])[0], start)
        elif name := (yield from self.take(_GEMMA)):
            yield from self._gemma(name[0].partition(":")[2][:-1], start)
        elif (name := (yield from self.peek(_PAIRS))) and (
            name[0].endswith("key") or self.finder.get(name[0].partition("<")[0])
        ):
            yield from self.take(_WORD)
            yield from self.space()
            yield from self.take(_PAIRS_SEPARATOR)
            yield from self._arguments(PAIRS, name[0].partition("<")[0], start)
        elif (yield from self.peek(_PYTHON)):
            while (yield from self.peek(_PYTHON)):
                start, text = self.offset, Text()
                yield from self.take(_WORD, text)
                yield from self.nested(text)
                self._python_calls(str(text), start)
                yield from self.take(_ANOTHER)
                yield from self.space()
        elif first in ("{", "[") or (yield from self.peek(JSON_FENCE)):
            yield from self._objects()
        elif not (yield from self.peek(_LEAKS)) or first not in ("<", "]"):
            before = next((part for part in reversed(into.parts) if part.strip(" \t")), "\n")
            amid = not before.rstrip(" \t").endswith("\n") and "\n" not in str(gap)
            if not (amid and first) or (first.isascii() and first.isalpha() and not gap.parts):
                raise UnreadableReply("leaked")
            self.put(into, f"{tag[0]}{gap}")
            return False
        return True

    def _objects(self) -> Step[None]:
        fenced = yield from self.take(JSON_FENCE)
        first = yield from self.space()
        if first not in ("{", "["):
            raise UnreadableReply("leaked")
        listed = first == "[" and (yield from self.take(_LIST))
        while (yield from self.space(keep_indent=True)) == "{":
            start, text = self.offset, Text()
            yield from self.nested(text)
            self._object_call(decode(str(text)), slice(start, self.offset))
            yield from self.space(keep_indent=True)
            yield from self.take(_ANOTHER)
        if listed and (yield from self.space()) != "]":
            raise UnreadableReply("unclosed", closer="]")
        if fenced:
            yield from self.take(JSON_FENCE)

    def _named(self, name: str, start: int) -> Step[None]:
        """Read the JSON arguments that follow a tool's name."""
        tool, text = self.finder.find(name), Text()
        yield from self.space()
        fenced = yield from self.take(JSON_FENCE)
        first = yield from self.space()
        end = self.offset
        if first in ("{", '"'):
            yield from self.nested(text)
            end = self.offset
            while (yield from self.space(keep_indent=True)) == "{":
                yield from self.nested(text)
        elif not (yield from self.peek(_NO_ARGUMENTS)) and (first or self.cut):
            raise UnreadableReply("leaked")
        if fenced:
            yield from self.take(JSON_FENCE)
        self.call(tool, partial(from_object, str(text)), slice(start, end))

    def _elements(self, tag: re.Match[str], before: Text) -> Step[bool]:
        row, name = _ELEMENTS[tag.lastgroup or ""], name_in(tag[0])
        start, gap = self.offset - len(tag[0]), Text()
        first = yield from self.space(gap)
        mentioned = first not in "<{" and "\n" not in str(gap)
        if not self.marked and (mentioned or (row.everyday and not self.finder.get(name))):
            self.put(before, f"{tag[0]}{gap}")
            return False
        yield from self._named(name, start) if first == "{" else self._arguments(row, name, start)
        return True

    def _arguments(self, row: Elements, name: str, start: int) -> Step[None]:
        """Read an element for each argument, and the end of the call."""
        arguments: Json = {}
        yield from self.space()
        while (found := (yield from self.take(row.next))) and kind_of(found) == "argument":
            key, text = name_in(found[0]), Text()
            if not (end := (yield from self.until(row.value_end, text))):
                raise UnreadableReply("unclosed", closer=row.closer)
            if key in arguments:
                raise UnreadableReply("twice", name=key)
            value = re.sub(row.around, "", str(text))
            arguments[key] = decode(value) if re.search(row.encoded, found[0]) else value
            self.unread(end)
            yield from self.take(row.value_closer)
            yield from self.space()
        if not found:
            raise UnreadableReply("unclosed", closer=row.closer)
        self.call(self.finder.find(name), lambda: arguments, slice(start, self.offset))

    def _tree(self, tag: re.Match[str], before: Text) -> Step[bool]:
        """Read MiniMax M3's call, in which objects and lists are elements too."""
        start = self.offset - len(tag[0])
        value = yield from self._branch("invoke", 0)
        tool = self.finder.find(name_in(tag[0].partition("[<")[2]))
        self.call(tool, partial(from_object, value), slice(start, self.offset))
        return True

    def _branch(self, name: str, depth: int) -> Step[Any]:
        if depth > MAX_DEPTH:
            raise UnreadableReply("too_deep", limit=MAX_DEPTH)
        text = Text()
        children: list[tuple[str, Any]] = []
        while found := (yield from self.until(_BRANCH, text)):
            key = found[0].partition("[<")[2][:-1]
            if key == f"/{name}":
                if depth and {key for key, _ in children} == {"item"}:
                    return [value for _, value in children]
                if len(dict(children)) < len(children):
                    raise UnreadableReply("leaked")
                return dict(children) or str(text)
            if key.startswith("/"):
                break
            children.append((key, (yield from self._branch(key, depth + 1))))
        raise UnreadableReply("unclosed", closer=f"</{name}>")

    def _gemma(self, name: str, start: int) -> Step[None]:
        """Read on from `{`: JSON whose keys are bare, and whose strings have a token as quotes."""
        text, depth = Text(), 1
        self.put(text, "{")
        while depth:
            between = Text()
            if not (found := (yield from self.until(_GEMMA_PART, between))):
                raise UnreadableReply("unclosed", closer="}")
            self.put(text, re.sub(r"(?<![^\s,])([^\s,:]++)\s*+:", r'"\1":', str(between)))
            if kind_of(found) == "quote":
                if not (yield from self.until(_GEMMA_QUOTE, string := Text())):
                    raise UnreadableReply("unclosed", closer=found[0])
                self.put(text, json.dumps(str(string)))
            elif kind_of(found) == "string":
                self.unread(found)
                yield from self.nested(text)
            else:
                depth += 1 if found[0] == "{" else -1
                self.put(text, found[0])
        markup = slice(start, self.offset)
        self.call(self.finder.find(name), partial(from_object, str(text)), markup)

    def _deepseek(self, separator: re.Match[str], before: Text) -> Step[bool]:
        start, text = self.offset - len(separator[0]), str(before).rstrip()
        name = re.split(r"[\s>]", text[-130:])[-1]
        before.parts = [text.removesuffix(name)]
        if name in ("function", "") and (after := (yield from self.take(_WORD))):
            name = after[0].removesuffix("```json").removesuffix("```")
        else:
            start -= len(name)
        yield from self._named(name, start)
        return True

    def _harmony(self, recipient: re.Match[str], before: Text) -> Step[bool]:
        start, header = self.offset - len(recipient[0]), Text()
        addressed = "".join(before.parts[-2:]).endswith("to")
        while addressed and (yield from self.space(header)):
            if not (yield from self.take(_HEADER, header)):
                break
        if not addressed or not ("<|message|>" in str(header) or (yield from self.space()) == "{"):
            if addressed and (self.marked or "<|" in str(header)):
                raise UnreadableReply("leaked")
            self.put(before, f"{recipient[0]}{header}")
            return False
        before.parts = [str(before)[:-2].rstrip().removesuffix("commentary")]
        yield from self._named(recipient[0][1:], start)
        return True

    def _message(self, *, final: bool) -> Step[None]:
        """Read the text of a harmony channel: the answer if `final`, or else reasoning."""
        text = self.begin_answer() if final else Text("thought")
        found = yield from self.until(_MESSAGE_END, text)
        if final:
            self.answer = str(text)
        elif found and kind_of(found) == "next":
            self.unread(found)

    def _finish(self) -> Step[None]:
        """Read `Finish[...]` as the answer, unless more text follows it."""
        answer = self.begin_answer()
        yield from self.bracketed(answer)
        self.answer = str(answer)
        yield from self.take(_EMPHASIS)
        if (yield from self.space(keep_indent=True)) and not self.wrapped:
            self.marked = False


class TextReader(ReplyReader):
    """The base of the text protocols' readers, which also accepts a model's own call markup.

    A model trained for native calls may write that, whatever format it was asked for.
    """

    _markup_start: int | None = None
    """Where the model's own markup starts, if the reply opens with it."""

    def feed(self, text: str) -> Sequence[tuple[Channel, str]]:
        shown = super().feed(text)
        return shown if self._markup_start is None else [d for d in shown if d[0] == "thought"]

    def finish(self, completion: Completion) -> Reading:
        own = super().finish(completion)
        if self._markup_start is None:
            return own
        leaks = LeakReader(self.brief, self.finder, self._transcript)
        leaks.feed(self.text()[self._markup_start :])
        leaked = leaks.finish(completion)
        if isinstance(leaked.outcome, tuple):
            return replace(leaked, written="")  # so the model sees the call in the right format
        return own if self.calls or isinstance(leaked.outcome, Answer) else leaked

    def _body(self) -> Step[None]:
        self._markup_start = None
        tagged = (yield from self.space()) in ("<", "[", "]", "`")
        if tagged and self.brief.profile.leaks_calls and (yield from self.peek(_OPENING)):
            self._markup_start = self.offset
        yield from super()._body()
