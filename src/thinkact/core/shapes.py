"""What kind of thing a value is, going by its shape and its schema, and never by its name."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from thinkact.core.messages import Json

# A bare name needs a well-known ending or a path, or `os.path` and `notes.md` would be sites.
_ENDINGS = (
    "com|org|net|edu|gov|info|biz|io|ai|co|app|dev|xyz|top|site|online|shop|club|link|vip|example"
    "|cn|hk|tw|jp|kr|sg|au|uk|de|fr|nl|ch|eu|ru|us|ca|br|me|tv|ly|tk"
)
_HOST = r"(?:[a-z0-9][a-z0-9-]*+\.)+"
_REST = r"""(?:[^\s<>"`()\[\]\u3000-\u303f\uff00-\uffef“”]|\([^\s()]*+\)|\[\w*+\])*+"""
_ADDRESS = re.compile(
    rf"(?<![a-z0-9_.%+-])[a-z0-9_.%+-]++@{_HOST}[a-z][a-z0-9-]*+"
    rf"|(?<![a-z0-9])[a-z][a-z0-9]{{1,9}}://{_REST}"
    rf"|(?<![a-z0-9_@-])(?<![a-z0-9-]\.)"
    rf"(?:www\.{_HOST}[a-z]++|{_HOST}(?:{_ENDINGS}|[a-z]++(?=/))|(?:\d{{1,3}}\.){{3}}\d{{1,3}})"
    rf"(?![a-z0-9_(@-]|\.[a-z0-9])(?::\d++)?(?:[/?#]{_REST})?",
    re.IGNORECASE | re.ASCII,
)
_PUNCTUATION = ".,;:!?'*"

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
DATE = re.compile(
    r"(?<!\d)(?:\d{4}[-/.](\d\d?)[-/.](\d\d?)|(\d\d?)[-/.](\d\d?)[-/.]\d{4}|(\d\d?) ?月 ?(\d\d?))"
    rf"(?!\d)|\b({_MONTH})\.? (\d\d?)(?!\d)|\b(\d\d?)(?:st|nd|rd|th)? (?:of )?({_MONTH})\b",
    re.IGNORECASE | re.ASCII,
)
_TIME = re.compile(
    r"(?:(?:19|20)\d\d(?:[-/.]\d\d?){1,2}|(?:\d\d?[-/.]){1,2}(?:19|20)\d\d|\d\d?:\d\d"
    r"|(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d)?)(?:[T :][\d:.+-]+Z?)?(?: ?[AP]M)?",
    re.IGNORECASE,
)
_IDENTIFIES = re.compile(
    r"(?<![a-z])(?:ids?|identifiers?|uuid|sku)(?![a-z])|编号|单号|号码|[账帐卡工学票]号|手机号"
    r"|(?:order|account|ticket|invoice|phone|booking|tracking|card|reference)(?:'s)? numbers?\b"
    r"|number of (?:the|an?) (?:order|account|ticket|invoice|booking)\b",
    re.IGNORECASE,
)
_THING = r"(?:\b(?:order|ticket|invoice|booking|reference)|[工订]单|发票)"
_LABELLED_ID = re.compile(
    r"(?!(?:号码|phone number)(?: is|[为是 :])*+\d{3,5}(?![ -]?\d))"  # a service's, such as 119
    rf"(?:{_IDENTIFIES.pattern}|{_THING}(?= #|(?: is)?[为是 :]*+[a-z]{{1,4}}-\d))"
    r"(?: is\b|[码为是 :#\[(【])*+(\+?[a-z]{0,4}[_-]?\d{3}[a-z\d]*+(?:[ _-]\d{3,}+)*+)"
)
STREET = re.compile(
    r"(?<!\d)\d+ (?:\w+ ){1,3}(?:st|street|ave|avenue|rd|road|ln|lane|blvd|boulevard|dr|drive)\b"
    r"[\w ,.#-]{0,60}|\w{1,30}[路街道巷]\d+号[\w-]{0,20}"
)
"""A street address, in lower case."""
CHINESE_NUMBER = re.compile("[〇零一幺二两三四五六七八九十百千]+")
_DIGITS = str.maketrans("〇零一幺二两三四五六七八九", "0011223456789")
_UNITS = {"十": 10, "百": 100, "千": 1000}
_CODE = re.compile(r"(?<![A-Za-z])[A-Z]{1,4}[-_]?(\d{3,}+)(?!\.\d)|(?<![\d.])(\d++(?:[ -]\d++)*+)")
_DEEPEST_SCHEMA = 8
OWN_DATA = re.compile(r"mail|inbox|calendar|ticket|邮件|邮箱|日历|日程|工单", re.I)
"""Describes a tool that reads the user's own records."""
THE_WEB = re.compile(
    r"(?<![a-z])(?:web(?:site|page|search)?s?|internet|online|wikipedia)(?![a-z])"
    r"|网页|网络|网上|联网|搜索引擎|search engine",
    re.I,
)
"""Describes a tool that reads what anyone can."""


def addresses_in(text: str) -> list[str]:
    """The mail addresses and URLs in a text."""
    return [found.rstrip(_PUNCTUATION) for found in _ADDRESS.findall(text)]


def labelled_ids_in(folded: str) -> list[str]:
    """What a folded text calls an id, as in "ticket number 4521" or "单号 bx-918"."""
    return _LABELLED_ID.findall(folded)


def address_keys(text: str) -> set[str]:
    """The key of each address in a text, and of each way in which it could be meant to end."""
    keys: set[str] = set()
    if re.search("[＠．／]", text):  # typed with a Chinese keyboard
        text += "\n" + unicodedata.normalize("NFKC", text)
    for found in set(_ADDRESS.findall(text)):
        # Chinese puts no space round a link, and people forget the one after a stop or a comma.
        spaced = re.sub(r"[^\x00-\x7f]+|\.[A-Z][a-z]+$|[,;](?=https?://)", " ", found)
        keys.update(map(address_key, {found, found.rstrip(_PUNCTUATION), *addresses_in(spaced)}))
    return keys


def address_key(address: str) -> str:
    """One spelling for all the ways to write an address. The site comes before the first slash."""
    address = re.sub(r"(?i)^(?:https?://)?(?:www\.)?", "", address.strip()).partition("#")[0]
    site, *rest = re.split(r"(?=[/?])", address, maxsplit=1)
    return f"{site.lower()}/{unquote(''.join(rest)).removeprefix('/').removesuffix('/')}"


def items_of(text: str) -> list[str]:
    """The items of a list that is written as one text, with "Ann <ann@a.com>" as its address."""
    items = re.split("[,;，；、]", text)
    return [re.sub(r"^[\w .'\"-]*<(.+)>$", r"\1", each.strip()) for each in items]


def is_address(text: str) -> bool:
    return _ADDRESS.fullmatch(text) is not None


def codes_in(text: str) -> Iterator[list[str]]:
    """The groups of digits of each id, phone number or account in a text."""
    for short, long in _CODE.findall(DATE.sub(" ", unicodedata.normalize("NFKC", text))):
        groups = re.findall(r"\d+", short or long)
        is_round = re.fullmatch(r"\d{1,4}00+", short or long)  # a quantity, as in CNY12000
        if (short or len("".join(groups)) >= 7) and not (is_round or _TIME.fullmatch(long)):
            yield groups


def in_digits(chinese: str) -> str:
    """A `CHINESE_NUMBER` in digits: 一零四二 is 1042, 二十三 is 23, and 一百五 is 150."""
    digits = chinese.translate(_DIGITS)
    if digits.isdigit():
        return digits
    digits = re.sub(r"(?<=[百千][1-9])$", "十" if digits[-2:-1] == "百" else "百", digits)
    terms = re.findall(r"([1-9]?)([十百千])|([1-9])$", digits)
    return str(sum(int(ones or times or 1) * _UNITS.get(unit, 1) for times, unit, ones in terms))


def dates_in(text: str) -> set[tuple[int, int]]:
    """The month and day of each date in a text. 1/5/2024 counts both ways."""
    dates = set()
    for found in DATE.finditer(text):
        first, second = (
            int(part) if part.isdigit() else _MONTHS.index(part[:3].lower()) + 1
            for part in found.groups()
            if part
        )
        dates.add((second, first) if found[9] else (first, second))
        if found[3]:
            dates.add((second, first))
    return dates


@dataclass(frozen=True, slots=True)
class Value:
    """A string or a number in a call's arguments, with what its schema says of it."""

    parameter: str
    """Its path, as in "order.id". The items of a list share one."""
    text: str
    is_number: bool
    """Whether it is a number, or its schema would take one."""
    schemas: tuple[Json, ...]
    """Its own, with their alternatives and those of the lists that it is in."""

    def said(self, keyword: str) -> list[Any]:
        """What the schemas have under a keyword."""
        return [schema[keyword] for schema in self.schemas if keyword in schema]

    @property
    def description(self) -> str:
        return " ".join(map(str, self.said("description")))

    @property
    def is_listed(self) -> bool:
        """Whether the schema itself offers it, as a choice or as the default."""
        offered = self.said("enum") + self.said("const") + self.said("default")
        return any(self.text == _written(leaf) for leaf in leaves(offered))

    @property
    def is_time(self) -> bool:
        return _TIME.fullmatch(self.text) is not None

    @property
    def identifies(self) -> bool:
        """Whether the schema says that it is an id, or the number of an order or the like."""
        return "uuid" in self.said("format") or bool(_IDENTIFIES.search(self.description))


def values_in(arguments: Json, schema: Json) -> Iterator[Value]:
    """A call's strings and numbers at any depth, in the order of the schema."""

    def walk(name: str, value: Any, given: list[Any]) -> Iterator[Value]:
        schemas = [each for one in given for each in _alternatives(one, schema)]
        if isinstance(value, dict):
            listed = [each.get("properties") or {} for each in schemas]
            for key in dict.fromkeys([*(key for each in listed for key in each), *value]):
                if key in value:
                    inner = [each[key] for each in listed if key in each]
                    if not inner and is_address(key):  # as in {"ann@example.com": "owner"}
                        yield Value(name, key, False, ())
                    yield from walk(f"{name}.{key}".lstrip("."), value[key], inner)
        elif isinstance(value, list):
            for item in value:
                yield from walk(name, item, [*(each.get("items") for each in schemas), *given])
        elif value is not None and not isinstance(value, bool) and (text := _written(value)):
            types = set(leaves([each.get("type") for each in schemas]))
            takes_number = bool(types & {"integer", "number"} and re.fullmatch(r"-?[\d.]+", text))
            numeric = takes_number or not (isinstance(value, str) or "string" in types)
            yield Value(name, text, numeric, tuple(schemas))

    return walk("", arguments, [schema])


def _alternatives(schema: Any, root: Json, depth: int = 0) -> Iterator[Json]:
    if not isinstance(schema, dict) or depth > _DEEPEST_SCHEMA:
        return
    yield schema
    inner = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    if "$ref" in schema:
        inner.append(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]))
    for each in inner:
        yield from _alternatives(each, root, depth + 1)


def _written(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def leaves(data: Any) -> Iterator[Any]:
    """The keys and plain values in JSON data."""
    stack = [data]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            stack += [part for pair in reversed(item.items()) for part in reversed(pair)]
        elif isinstance(item, list | tuple):
            stack += reversed(item)
        elif item is not None:
            yield item
