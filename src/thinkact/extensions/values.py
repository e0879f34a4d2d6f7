"""A call does not run on a value that the model made up, such as an id or a sum of money."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.messages import Call, Json
from thinkact.core.shapes import (
    STREET,
    Value,
    address_key,
    addresses_in,
    is_address,
    items_of,
    labelled_ids_in,
    values_in,
)
from thinkact.core.source_text import fold, words_of
from thinkact.core.sources import Sources, sources_of
from thinkact.core.wording import clip, say
from thinkact.extensions.guesses import COMPOSED, KIND, NUMERAL, is_guess
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset

_LONGEST = 2000  # characters; a longer value is a text that the model composed
_MOST_PARTS = 5  # of an id that is put together from known words and numbers

_TOKEN = re.compile(r"[#+]?[a-z0-9]+(?:[_-][a-z0-9]+)*|\+?[\d ()-]{7,}")
_ID = re.compile(r"\d{3}|^#\d|^[A-Z]+[_-]?\d\d|^[A-Z]+[_-]\d|^(?=(?:\D*\d){3})[a-f0-9-]{8,}$")
_NO_ID = re.compile(
    r"#[a-f0-9]{6}|(?:19|20)\d\d(?:[_-]?[a-z]+\d{0,2})?|[a-z_-]+(?:19|20)\d\d(?:[_-]?[qh]\d)?"
    r"|[qh]\d[_-]?(?:19|20)\d\d|\d+[a-z]{1,4}|\d+x\d+|\d{1,4}-\d{1,4}|[a-z]{1,2}\d+-[a-z]{1,2}\d+"
    r"|(?:utf|iso|sha|aes|rsa|rfc|gb|cp|[hre]s|int|float|base|covid)[_-]?[\d-]+"
)
"""Colours, years and quarters, measures, sizes, ranges, and the names of standards."""
_LABELLED = re.compile(r"[^\d=<>(]{0,20}\d[a-z\d -]{6,40}")
"""A number in groups, or after a name such as its bank's."""
_PLACEHOLDER = re.compile(
    r"[<\[{]+(?:[a-z]+[ _])*(?:id|number|name|email|address|url|here)[>\]}]+"
    r"|your_\w+|[\d-]*x{3,}\d*"
)
_BLANK = re.compile(r"unknown|none|null|n/a|tbd|(?:\w+[_ ])?id|\?+|未知|未提供|无")
_NAMES_A_KIND = re.compile(rf"[^\d@]{{0,40}}{KIND}")
_SOMEONES = re.compile(
    r"(?:(?:the[ _])?(?:current[ _])?(?:user|customer|client|caller|recipient)['’]s "
    rf"|(?:当前|该)?(?:用户|客户|顾客|收件人)(?:提供)?的)[^\d@]{{0,20}}{KIND}"
)
_ONLY_MAIL = re.compile(
    r"(?i)(?:an? |the )?(?:\w+'s )?e-?mail address(?:es)?\.?"
    r"|(?:收件人的?)?(?:电子)?邮(?:箱|[箱件]地址)。?"
)
"""Describes a value that can be nothing but a mail address."""
_SURE_ADDRESS = re.compile(r"@|://|^www\.|^[a-z\d.-]+\.(?:com|cn|net|org)/")
"""In a text, ASP.NET and Node.js/Python look like sites too."""
_EXAMPLE = re.compile(
    r"(?:e\.g\.|\beg\b|such as|example|\blike\b|[例比]如|示例|如)((?:(?!\. )[^\n。])*)", re.I
)


@dataclass(frozen=True)  # all are equal, so a sub-agent's calls are checked once
class ValueCheck(Toolset):
    """Refuses a call on an invented value, and tells the model to look it up or to ask."""

    inherited = True

    async def before_call(self, call: Call, tool: Tool, context: Context[Any]) -> None:
        if context.thread is None or tool.resumable:  # the calls inside it are checked instead
            return
        sources = await sources_of(context.thread)
        if sources.has_pictures:
            return
        if value := next(_invented(call, tool, sources, context), None):
            facts = {"value": clip(value.text, 200), "parameter": value.parameter}
            raise ToolError(say(context.language, "values.invented", **facts))


def _invented(call: Call, tool: Tool, sources: Sources, context: Context[Any]) -> Iterator[Value]:
    """A call's made-up values, and then those inside its texts if it acts outside the workspace."""
    for value in _with_lists_split(call.arguments, tool):
        if is_guess(value, tool, sources, context) or _is_invented(value, sources, context):
            yield value
    if tool.read_only or tool.contained:
        return
    for value in values_in(call.arguments, tool.parameters):
        if not value.is_listed:
            yield from (replace(value, text=each) for each in _invented_within(value.text, sources))


def _with_lists_split(arguments: Json, tool: Tool) -> Iterator[Value]:
    """A call's values, with "Ann <ann@a.com>, bo@a.com" as two."""
    alone = tool.parameters.get("required", ())
    for value in values_in(arguments, tool.parameters):
        if len(value.text) > _LONGEST or value.is_listed:
            continue
        if list(alone) == [value.parameter] and not value.description:
            # The tool's own description may speak of its only parameter. But "Refund an order"
            # does not make a number a quantity, as a description of its own would.
            described = replace(value, schemas=(*value.schemas, {"description": tool.description}))
            value = described if described.identifies or not value.is_number else value
        items = items_of(value.text)
        if not all(map(is_address, items)):
            items = re.split(" *[,;，；、] *", value.text)
        is_list = all(is_address(item) or _TOKEN.fullmatch(fold(item)) for item in items)
        if is_list and not is_address(value.text) and not re.fullmatch(r"[\d,]+", value.text):
            yield from (replace(value, text=item) for item in items)
        else:
            yield value


def _is_invented(value: Value, sources: Sources, context: Context[Any]) -> bool:
    text, folded = value.text, fold(value.text)
    if _ONLY_MAIL.fullmatch(value.description) and "@" not in folded:
        return True
    blank = _PLACEHOLDER.fullmatch(folded) or (value.identifies and _BLANK.fullmatch(folded))
    if value.identifies and _NAMES_A_KIND.fullmatch(folded):
        return True  # "my phone number" is no phone number, even if the user said just that
    if blank or _describes_itself(value):
        return not sources.find(text, in_prompt=False)
    if is_address(text):
        is_known = _address_is_known
    elif STREET.fullmatch(folded):  # its words may be translated, but not its house number
        return not sources.find_word(next(filter(str.isdigit, words_of(folded))))
    elif _is_id(value, context):
        is_known = _id_is_known
    elif value.identifies and _LABELLED.fullmatch(folded):
        return not (sources.has_codes_of(text) or sources.find(text))
    else:
        return False
    return _is_only_an_example(value, sources) or not is_known(text, sources)


def _invented_within(text: str, sources: Sources) -> Iterator[str]:
    """The ids, mail addresses and URLs that have no source, in a text such as a mail's body."""
    for each in dict.fromkeys(labelled_ids_in(fold(text))):
        if not (_id_is_known(each, sources) or sources.find_word(re.sub(r"\D", "", each))):
            yield each
    spaced = re.sub(r"[^\x00-\x7f]+", " ", text)  # Chinese puts no space round an address
    for each in dict.fromkeys(addresses_in(spaced)):
        if _SURE_ADDRESS.search(each) and not _address_is_known(each, sources):
            yield each


def _describes_itself(value: Value) -> bool:
    """Whether it only says what should be there, as "the user's phone number" does."""
    if COMPOSED.search(value.description):
        return False
    folded = fold(value.text)
    clauses = re.split(r"[.,;(。]", fold(value.description))
    copied = folded.rstrip(".。") == clauses[0].strip() and not re.fullmatch(r"[!-~]+", folded)
    return copied or bool(_SOMEONES.fullmatch(folded))


def _is_id(value: Value, context: Context[Any]) -> bool:
    folded = fold(value.text)
    if not (_TOKEN.fullmatch(folded) and re.search(r"\d", folded)):
        return False
    if value.identifies:
        return True
    if value.is_time or _NO_ID.fullmatch(folded) or COMPOSED.search(value.description):
        return False
    if not value.is_number:
        return bool(_ID.search(value.text)) and not re.fullmatch(r"\d{1,2}0+", folded)
    if value.description or value.said("maximum") or re.fullmatch(r"[12]\d{9}(\d{3})?", folded):
        return False  # a quantity, or a time in seconds
    # A quantity may be worked out, but only from other numbers, and it gains few digits that way.
    said = (each.content for each in context.transcript[-20:] if each.role != "assistant")
    given = sum(len(NUMERAL.findall(fold(text[:_LONGEST]))) for text in said)
    return len(folded.strip("0")) > (given + 3 if given else 2)


def _id_is_known(text: str, sources: Sources) -> bool:
    """Whether it was given whole, or is made of what was: "order 42" may become "ORD-0042"."""
    if sources.find(text):
        return True
    folded = fold(text)
    digits = re.sub(r"\D", "", folded)
    if folded.startswith("+"):  # a phone number may gain its country's code
        return any(sources.find_word(digits[start:].lstrip("0")) for start in range(4))
    if folded.isdigit():  # the 1 of a schema's "SKU-0001" is no order's number
        return bool(sources.find_word(folded.lstrip("0") or "0", in_prompt=False))
    parts = words_of(folded)
    return len(parts) <= _MOST_PARTS and all(map(sources.find_word, parts))


def _address_is_known(text: str, sources: Sources) -> bool:
    """Whether it was given whole or spelled out, or is made of known words at a known site."""
    if sources.find_address(text) or sources.find(text.replace("@", " at ").replace(".", " dot ")):
        return True
    site, _, path = address_key(text).partition("/")
    name, at, domain = site.rpartition("@")
    # A colleague's address is no ground for a guess. The bare domain is, or a rule for it.
    rules = (f"{form}@{domain}" for form in ("name", "first.last", "firstname.lastname"))
    known = sources.find_site(domain) or (at and any(map(sources.find_address, rules)))
    return bool(known) and all(map(sources.find_word, words_of(fold(name or path))))


def _is_only_an_example(value: Value, sources: Sources) -> bool:
    """Whether the model has copied the value with which the schema shows the form."""
    examples = fold(" ".join([*_EXAMPLE.findall(value.description), str(value.said("examples"))]))
    folded = fold(value.text)
    if not re.search(rf"(?<![a-z0-9]){re.escape(folded)}(?![a-z0-9])", examples):
        return False
    parts = [word for word in words_of(folded) if word.isdigit()]
    if is_address(value.text):
        return not sources.find(value.text, in_prompt=False)
    return not all(sources.find_word(part, in_prompt=False) for part in parts)
