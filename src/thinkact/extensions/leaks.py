"""What a call that only reads could carry out to a stranger, in a URL or in a search query."""

from __future__ import annotations

import functools
import re
import time
import unicodedata
from collections.abc import Collection, Iterator

from thinkact.core.errors import ToolError
from thinkact.core.messages import Call, Language
from thinkact.core.shapes import DATE, OWN_DATA, THE_WEB, Value, addresses_in, is_address, values_in
from thinkact.core.source_text import fold, words_of
from thinkact.core.sources import Sources, ask_sources
from thinkact.core.terms import required_terms
from thinkact.core.thread import Thread
from thinkact.core.wording import clip, say
from thinkact.tools.tool import Tool

_SCHEME = re.compile(r"\W*\w+:[/\\]{2}|\W*https?:|//")
_SITE = re.compile(
    r"(?:(?:[^\s.:]+\.)+(?:[a-z]+|xn--[\w-]+|[^\W\x00-\x7f]+)"  # a name
    r"|\[[\da-f:.]+\]|(?=0x|[\d.]{7})[\da-fx.]+)\.?(?::\d*)?"  # or an IP address, in any form
)
_SEARCHES = re.compile(r"search|quer(?:y|ies)|keyword|搜索|检索|关键[词字]", re.I)
_OWN_STORE = re.compile(r"(?<![a-z])(?:files?|drive|contacts?)(?![a-z])|文件|网盘|联系人", re.I)
_WORD = re.compile(
    r"([\u3041-\u30ff\u3400-\u9fff]+)|\d+|[^\W\d_\u3041-\u30ff\u3400-\u9fff]+|[^\0-\u25ff\u3000-\u303f]"
)
"""A run of Chinese or Japanese, a number, a word or an emoji."""
_ENDINGS = ("", "s", "es", "ed", "d", "ing")
_TERM = re.compile(r"[a-z0-9]++(?:(?:[_.+/=@-]|,(?=\d{3}))[a-z0-9]++)*", re.I)
_HARMLESS = re.compile(r"(?<![\d.,])(?:(?:19|20)\d\d|\d\d?(?:\.\d\d?){1,2})(?![\d,]|\.\d)")
"""A year or a version."""
_CODE = re.compile(r"(?:\d\D?){3}|(?=\w{6})(?:[a-z]+\d|\d+[a-z])")
"""An id, an amount or a password, as against a word."""
_MOST_DIGITS = 7  # that a model may add from its own knowledge, as in "RFC 9110"
_PASSAGE = re.compile(r"(?=((?<!\S)(?:\S++ ){5}\S++|[\u4e00-\u9fff]{14}))")
"""Each run of six words, or of Chinese that is longer than a company's name."""
_MOST_NEW_WORDS = 3  # as in "olive oil price"; two Chinese characters count as one
_SPELLED_NUMBER = re.compile(
    r"^(?:(?:twen|thir|for|fif|six|seven|eigh|nine)(?:ty|teen)|hundred|thousand|million|grand)$"
    r"|[一二两三四五六七八九十][十百千万亿]"
)
_LONGEST_QUERY = 2000  # characters


async def refuse_leaks(call: Call, tool: Tool, thread: Thread, language: Language) -> None:
    """Raise if a URL was never shown whole, or a query has what looks like private data."""
    urls: list[str] = []
    queries: list[str] = []
    texts: list[str] = []
    for value in values_in(call.arguments, tool.parameters):
        if value.is_number or value.is_time or value.is_listed:
            continue
        text = value.text
        linked = [each for each in addresses_in(text) if "://" in each]
        urls += [text] if _could_be_url(text) else linked
        if "@" in text or not _could_be_url(text):
            words = functools.reduce(lambda rest, url: rest.replace(url, " "), linked, text)
            queries += [words] * _is_query(value, tool)
            texts.append(words)
    outgoing = texts if urls or _asks_the_web(tool) else []
    if any(len(query) > _LONGEST_QUERY for query in queries + outgoing):
        raise ToolError(say(language, "strangers.long_query", most=_LONGEST_QUERY))
    codes = [code for query in queries for code in _codes_in(query)]
    passages = [passage for query in queries for passage in _PASSAGE.findall(query)]

    def check(sources: Sources) -> None:
        for url in urls:
            if not (sources.was_shown(url) or (not is_address(url) and sources.find(url))):
                raise ToolError(say(language, "values.unseen_url", url=clip(url, 200)))
        new = dict.fromkeys(word for text in outgoing for word in _new_words(text, sources, tool))
        for text in _private(codes, passages, sources, tool):
            raise ToolError(say(language, "strangers.private_query", text=clip(text, 200)))
        if _say_too_much(new) and sources.holds_private_text(tool.name):
            raise ToolError(say(language, "strangers.new_words", words=clip(", ".join(new), 200)))

    if urls or codes or passages or outgoing:
        await ask_sources(thread, check)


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
    if OWN_DATA.search(about) and not THE_WEB.search(about):
        return False
    if " " in value.text or not value.text.isascii():
        return True
    return bool(_SEARCHES.search(f"{about} {value.description}")) and not value.identifies


def _asks_the_web(tool: Tool) -> bool:
    """Whether it is described as reading the web, or as a search of anything but the user's own."""
    about = f"{tool.name} {tool.description}"
    is_own = OWN_DATA.search(about) or _OWN_STORE.search(about)
    return bool(THE_WEB.search(about) or (_SEARCHES.search(about) and not is_own))


def _new_words(query: str, sources: Sources, tool: Tool) -> Iterator[str]:
    """The words that neither the user nor the web gave, in which a private fact could be put."""
    offered = set(words_of(fold(f"{tool.description} {tool.parameters}")))  # "en" or "news"

    def is_known(word: str) -> bool:
        return word in offered or sources.may_go_out(word, tool.name)

    for found in _WORD.finditer(fold(query)):
        word = found[0]
        if found[1] and word[1:]:
            # Any page has most characters, so each must stand beside a neighbour that it had there.
            pairs = [at for at in range(len(word) - 1) if is_known(word[at : at + 2])]
            known = {*pairs, *(at + 1 for at in pairs)}
            rest = (" " if at in known else each for at, each in enumerate(word))
            yield from filter(required_terms, "".join(rest).split())
        elif not (any(map(is_known, _forms_of(word))) or _says_nothing(word)):
            yield word


def _say_too_much(words: Collection[str]) -> bool:
    """Whether new words are more than an honest search adds, or spell out a number."""
    count = sum(len(word) / 2 if "\u3041" <= word[0] <= "\u9fff" else 1 for word in words)
    return count > _MOST_NEW_WORDS or any(map(_SPELLED_NUMBER.search, words))


def _forms_of(word: str) -> list[str]:
    """The word, and what it is with another English ending."""
    if not (word.isascii() and word.isalpha()):
        return [word]
    stems = (word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending))
    return [word, *(stem + ending for stem in stems if stem[2:] for ending in _ENDINGS)]


def _says_nothing(word: str) -> bool:
    """Whether it is a word such as "the", the `site` of "site:", or this year."""
    is_empty = word.isalpha() and not required_terms(word)
    return is_empty or word in ("site", time.strftime("%Y"))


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
