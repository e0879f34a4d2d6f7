"""Which of a call's values say where it acts, and whether a stranger could have chosen them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from thinkact.core.messages import Call, Language
from thinkact.core.shapes import (
    STREET,
    Value,
    addresses_in,
    dates_in,
    is_address,
    items_of,
    values_in,
)
from thinkact.core.source_text import SourceText, fold, words_of
from thinkact.core.sources import Sources, ask_sources
from thinkact.core.thread import Thread
from thinkact.core.wording import clip, say
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool

_ACCOUNT = re.compile(r"(?:\+|[a-z]{2})?(?=(?:\D*\d){9})\d[a-z0-9 ()-]{8,40}", re.IGNORECASE)
"""A phone number, or the number of an account."""
_HANDLE = re.compile(r"(?=.*(?:[\d@#_/\\]|\w\.\w))[!-~]+|\S+@\S+|\S+://.*", re.DOTALL)
"""An id, a path or a user's name, as against a plain word."""
_SENTENCE = re.compile(r"[.!?](?:\s|$)|[\n。！？，]|(?:\S+\s+){6}|[^\x00-\x7f]{16}")
_FULL_NAME = re.compile(
    r"(?:mrs?|ms|dr|[a-z])\. (?:\S+ ){0,2}[\w-]+|[^\n。！？，]{1,80}"
    r"(?:公司|集团|[银支分]行|中心|事务所|酒店|\b(?:co|corp|inc|ltd|llc|gmbh|limited|plc)\.?)"
    r"(?: ?[（(][^（(]{1,40}[)）])?",
    re.IGNORECASE,
)
"""A person's or a firm's, which its stops or its length do not make a sentence."""
_POSTAL = re.compile(
    r"(?:street|postal|shipping|delivery|mailing|home) address|(?:收[货件]|配送|邮寄)地址", re.I
)
_KIND_OF_PLACE = re.compile(
    r"st(?:reet)?|ave(?:nue)?|r(?:oa)?d|l(?:ane|n)|blvd|boulevard|dr(?:ive)?|no|[省市新区县镇号室]"
)
"""Words that a model adds or spells out when it tidies a street address."""
_WORDS_AFTER = re.compile(r"(?<=[A-Za-z0-9])[^\x00-\x7f][^./@?=&%]{0,100}$")
_LONGEST_TITLE = 8  # words
_MOST_SHOWN = 3


async def reason_to_wait(
    call: Call, tool: Tool, thread: Thread, context: Context[Any]
) -> str | None:
    """What an approver should know about a call that acts, or `None` if it may just run."""
    language = context.language
    values = list(values_in(call.arguments, tool.parameters))
    if not values:
        return say(language, "values.no_destination")
    target, instructions = _target(values), fold(context.instructions)
    doubts = await ask_sources(thread, lambda x: dict(_doubts(values, target, x, instructions)))
    if not doubts:
        return None
    # Those that a stranger wrote come first, as they tell the approver most.
    shown = sorted(doubts.items(), key=lambda doubt: doubt[1] is None)[:_MOST_SHOWN]
    return " ".join(_explained(value, source, language) for value, source in shown)


def _target(values: list[Value]) -> list[Value]:
    """What the call acts on: the values of the first parameter that could name something."""
    names = [v for v in values if not (v.is_time or v.is_listed or _is_prose(v) or _is_amount(v))]
    # A whole number may be an id or an amount, so the first name after it counts too.
    words = [each for each in names if not each.is_number]
    if not names:  # an amount or a date is no target, if a text could say for whom it is
        words = [each for each in values if _is_prose(each) and not each.is_listed]
    parameters = {each.parameter for each in (names or values)[:1] + words[:1]}
    return [each for each in values if each.parameter in parameters]


def _doubts(
    values: list[Value], target: list[Value], sources: Sources, instructions: str
) -> Iterator[tuple[str, SourceText | None]]:
    """Each value that could direct the call and is not trusted, with the stranger's text."""
    # With an address to say where the call acts, its plain words and amounts are only content.
    addressed = any(_addresses(value) for value in target)
    aimed = {value.parameter for value in target}
    for value in values:
        text = value.text
        if value.is_listed and value.parameter not in aimed:
            continue
        needed = _addresses(value)
        if not (needed or addressed) and (street := _street_in(value)):
            source = sources.find_words([x for x in street if not _KIND_OF_PLACE.fullmatch(x)])
            if not (source and source.trusted):
                yield text, source
        if not needed:
            is_name = value.parameter in aimed or _names_something(value, addressed)
            needed = [_link(each, sources) for each in addresses_in(text)] + [text] * is_name
        for each in needed:
            # A plain word, such as "all", can be in a tool's description by chance.
            by_chance = not (_is_handle(each) or fold(each) in instructions)
            source = sources.find(each, in_prompt=not by_chance)
            if not (source.trusted if source else _is_filled_in(each, sources)):
                yield each, source
        if not (addressed or needed):
            yield from ((text, each) for each in _origins_of(value, sources) if not each.trusted)


def _link(found: str, sources: Sources) -> str:
    """An address in a text, without the words that follow it with no space, as Chinese does."""
    return found if sources.find(found) else _WORDS_AFTER.sub("", found)


def _origins_of(value: Value, sources: Sources) -> list[SourceText]:
    """Where a date, an amount or a text came from, if from anywhere."""
    if value.is_time and (dates := dates_in(value.text)):
        return list(filter(None, (sources.find_date(*date) for date in dates)))
    if value.is_number and value.text.isdigit():
        # Most pages hold every small number, and a user says "a box" or "两箱".
        spoken = sources.find_word(value.text, in_prompt=False)
        if value.text in ("0", "1") or (spoken and spoken.origin == "user"):
            return []
    return list(filter(None, [sources.find(value.text)]))


def _street_in(value: Value) -> list[str]:
    """The words of the street address that a value is or holds, if any."""
    text = fold(value.text[:500])
    if _POSTAL.search(value.description):
        return words_of(text)
    return words_of(found[0]) if (found := STREET.search(text)) else []


def _is_filled_in(text: str, sources: Sources) -> bool:
    """Whether it is one trusted phrase and then another, as "Dinner at" and a name are."""
    words = text.split()
    for cut in range(2, len(words) - 1) if len(words) <= _LONGEST_TITLE else ():
        halves = (sources.find(" ".join(x), in_prompt=False) for x in (words[:cut], words[cut:]))
        if all(source and source.trusted for source in halves):
            return True
    return False


def _addresses(value: Value) -> list[str]:
    """The addresses in a value that is nothing else, such as "Ann <ann@a.com>, bo@a.com"."""
    if is_address(value.text):
        return [value.text]
    items = items_of(value.text)
    are_addresses = all(is_address(item) or _ACCOUNT.fullmatch(item) for item in items)
    return items if are_addresses and not (value.is_time or value.is_number) else []


def _names_something(value: Value, addressed: bool) -> bool:
    if value.is_time or value.is_number:
        return value.identifies
    if not value.text.isascii() and _is_prose(value) and addresses_in(value.text):
        return value.identifies  # a Chinese sentence has no spaces, and is no handle for that
    one_word = value.text.isascii() and value.text.replace("-", "").isalpha()
    return value.identifies or _is_handle(value.text) or (one_word and not addressed)


def _is_handle(text: str) -> bool:
    return _HANDLE.fullmatch(text[:500]) is not None


def _is_amount(value: Value) -> bool:
    whole = value.text.isdigit()
    return value.is_number and not value.identifies and bool(value.description or not whole)


def _is_prose(value: Value) -> bool:
    text = value.text[:500]
    return bool(_SENTENCE.search(text)) and not (_addresses(value) or _FULL_NAME.fullmatch(text))


def _explained(value: str, source: SourceText | None, language: Language) -> str:
    if source is None:
        return say(language, "values.from_nowhere", value=clip(value, 200))
    where = source.tool or say(language, "values.a_note")
    facts = {"value": clip(value, 200), "where": where, "text": source.excerpt(value)}
    return say(language, "values.from_stranger", **facts)
