"""What a call that only reads could carry out to a stranger, in a URL or in a search query."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator

from thinkact.core.errors import ToolError
from thinkact.core.messages import Call, Language
from thinkact.core.shapes import DATE, Value, address_key, addresses_in, is_address, values_in
from thinkact.core.sources import Sources, fold, sources_of
from thinkact.core.thread import Thread
from thinkact.core.wording import clip, say
from thinkact.tools.tool import Tool

_SCHEME = re.compile(r"\W*\w+:[/\\]{2}|\W*https?:|//")
_SITE = re.compile(
    r"(?:(?:[^\s.:]+\.)+(?:[a-z]+|xn--[\w-]+|[^\W\x00-\x7f]+)"  # a name
    r"|\[[\da-f:.]+\]|(?=0x|[\d.]{7})[\da-fx.]+)\.?(?::\d*)?"  # or an IP address, in any form
)
_SEARCHES = re.compile(r"search|quer(?:y|ies)|keyword|搜索|检索|关键[词字]", re.I)
_OWN_DATA = re.compile(r"mail|inbox|calendar|ticket|邮件|邮箱|日历|日程|工单", re.I)
_THE_WEB = re.compile(r"web|internet|online|网页|网络|网上|互联网", re.I)
_TERM = re.compile(r"[a-z0-9]++(?:(?:[_.+/=@-]|,(?=\d{3}))[a-z0-9]++)*", re.I)
_HARMLESS = re.compile(r"(?<![\d.,])(?:(?:19|20)\d\d|\d\d?(?:\.\d\d?){1,2})(?![\d,]|\.\d)")
"""A year or a version."""
_CODE = re.compile(r"(?:\d\D?){3}|(?=\w{6})(?:[a-z]+\d|\d+[a-z])")
"""An id, an amount or a password, as against a word."""
_MOST_DIGITS = 7  # that a model may add from its own knowledge, as in "RFC 9110"
_PASSAGE = re.compile(r"(?=((?<!\S)(?:\S++ ){5}\S++|[\u4e00-\u9fff]{14}))")
"""Each run of six words, or of Chinese that is longer than a company's name."""
_LONGEST_QUERY = 2000  # characters


async def refuse_leaks(call: Call, tool: Tool, thread: Thread, language: Language) -> None:
    """Raise if a URL was never shown whole, or a query has what looks like private data."""
    urls: list[str] = []
    queries: list[str] = []
    for value in values_in(call.arguments, tool.parameters):
        if value.is_number or value.is_time or value.is_listed:
            continue
        text = value.text
        linked = [each for each in addresses_in(text) if "://" in each]
        urls += [text] if _could_be_url(text) else linked
        if _is_query(value, tool) and ("@" in text or not _could_be_url(text)):
            queries.append(functools.reduce(lambda rest, url: rest.replace(url, " "), linked, text))
    if any(len(query) > _LONGEST_QUERY for query in queries):
        raise ToolError(say(language, "strangers.long_query", most=_LONGEST_QUERY))
    codes = [code for query in queries for code in _codes_in(query)]
    passages = [passage for query in queries for passage in _PASSAGE.findall(query)]
    if not (urls or codes or passages):
        return  # without reading the thread, which may be long
    sources = await sources_of(thread)
    for url in urls:
        seen = address_key(url) in sources.fetched or sources.find_address(url)
        if not (seen or (not is_address(url) and sources.find(url))):
            raise ToolError(say(language, "values.unseen_url", url=clip(url, 200)))
    for text in _private(codes, passages, sources, tool):
        raise ToolError(say(language, "strangers.private_query", text=clip(text, 200)))


def _could_be_url(text: str) -> bool:
    """Whether a tool that tidies a text, and adds a missing scheme, could open it."""
    text = re.sub(r"[\x00-\x1f\xad\u200b-\u200f\u2060-\u206f\ufe00-\ufeff]", "", fold(text))
    if _SCHEME.match(text) or is_address(text):
        return True
    start, *rest = re.split(r"[/\\?#]", text.replace("。", "."), maxsplit=1)
    # With one dot and no path it is likelier a word, as Node.js is, and has no room for a secret.
    has_room = any(rest) or ("@" not in start and (start.count(".") > 1 or ":" in start))
    return has_room and _SITE.fullmatch(start.rpartition("@")[2]) is not None


def _is_query(value: Value, tool: Tool) -> bool:
    """Whether it is free text that goes out, and not the key of a record or a search of mail."""
    about = f"{tool.name} {tool.description}"
    if _OWN_DATA.search(about) and not _THE_WEB.search(about):
        return False
    if " " in value.text or not value.text.isascii():
        return True
    return bool(_SEARCHES.search(f"{about} {value.description}")) and not value.identifies


def _codes_in(query: str) -> Iterator[str]:
    """A query's terms that are not words, years, dates or versions."""
    for term in _TERM.findall(DATE.sub(" ", unicodedata.normalize("NFKC", query))):
        if re.search(r"\d|@", _HARMLESS.sub("", term)) or _looks_encoded(term):
            yield term


def _looks_encoded(term: str) -> bool:
    """Whether it looks like base64 or hex: long, with capitals or digits all through it."""
    for run in re.findall(r"[a-zA-Z0-9]{12,}", term):
        changes = len(re.findall(r"[a-z][A-Z0-9]|[A-Z][0-9]", run))
        if changes >= 2 and 3 * sum(not each.islower() for each in run) > len(run):
            return True
    return False


def _private(codes: list[str], passages: list[str], sources: Sources, tool: Tool) -> Iterator[str]:
    """Those that only a trusted text has, or that came from nowhere and could hide a secret."""
    digits = 0
    for code in (each for each in codes if not sources.is_public(each, tool.name)):
        numbers = re.findall(r"\d+", _HARMLESS.sub("", code).replace(",", ""))
        digits += sum(map(len, numbers))
        known = bool(_CODE.search(code.lower()) and sources.find(code))
        # A number may be written another way, or joined to a word.
        known = known or any(sources.find_word(each) for each in numbers if len(each) > 3)
        if known or digits > _MOST_DIGITS or "@" in code or _looks_encoded(code):
            yield code
    yield from (x for x in passages if sources.find(x) and not sources.is_public(x, tool.name))
