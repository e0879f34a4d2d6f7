"""Keeps keys and passwords out of text that goes to a model, a journal, a memory or a log.

An error goes through `hide_secrets`, which also hides whatever has the shape of a secret. Content,
such as a file or a tool's result, goes through `Secrets.hide`, which hides known values only:
a guess there would garble text that the user wrote.
"""

from __future__ import annotations

import json
import os
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Literal
from urllib.parse import unquote

HIDDEN = "[hidden key]"

Span = tuple[int, int]

_FILES_REMEMBERED = 256
_FRESH_SECONDS = 0.1  # for which tools' results share one reading of the environment
_SHORTEST_WORD_KEY = 8  # a shorter word, such as "ollama", only fills the place of a key
_LONG = 16  # characters, from which a lone user name or a piece of a value counts as a key
# Values that stand for "no password", or that are also words of the errors that we show.
_STAND_IN = re.compile(
    r".{,3}|true|false|none|null|empty|password|secret|postgres|mysql|redis|root|admin|user|test"
    r"|hidden",
    re.I,
)

# Each pattern starts at a boundary and never backtracks far, so a scan takes linear time.
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_URL = re.compile(r"""://((?:(?!://)[^\s"<>])*+)""")
_AUTHORITY = re.compile(r"[^/?#]*")
_PORT = re.compile(r"\d+(?![^/?#,;')\]])")
_NAME = re.compile(r"""(?<![\w.-])([\w.-]++)(\\?["']\]?)?[ \t]*+(=>?|:(?!//))[ \t]*+""", re.A)
_VALUE = re.compile(
    r"""b?\\"([^"\\\n]*+)|b?"((?:[^"\\\n]|\\.)*+)|b?'((?:[^'\\\n]|\\.)*+)|\{([^}\n"']*+)"""
    r"""|(?:(?i:bearer|basic|token|bot|api-?key) ++)?+([^\s"';]*+)"""
)
# An option and its value in a command line, or a name and its value in a list or a tuple.
_PAIR = re.compile(
    r"""(?<![\w-])(?P<option>--[\w-]++) ++(?=(?P<word>[^\s"'-][^\s"']*+))"""
    r"""|["'](?P<name>[\w-]++)["'], *+b?(?=["'](?P<item>[^"'\n]*+))""",
    re.A,
)
# A command's passwords that no name gives away. Few runs need these, so they are compiled on use.
_GAP = r"""(?:=|(?:\\?["'],)? ++)"""  # after an option, in a command line or a list of arguments
_ARGUMENT = r"""(?:\\?"([^"\n]*?)\\?(?:"|$)|\\?'([^'\n]*?)\\?(?:'|$)|([^\s"'\\]++))"""
_LOGIN_OPTION = rf"(?:-[a-zA-Z]{{0,6}}[uU]|-a|--(?:proxy-)?user(?:name)?|--auth){_GAP}|-u"
_LOGIN_PAIR = r"""(?i)auth(?:=|["']: ?)?\( *+b?["'][^"'\n]*+["'], *+b?["']([^"'\n]++)"""
_PASSWORD_OPTIONS = {
    r"mysql\w*|mariadb[\w-]*|7z[ar]?|(?:un)?rar": "-p(?![\"'],)",  # only with no space after it
    r"sshpass|mongo\w*|cqlsh|login": f"-p{_GAP}?",
    r"(?:redis|valkey)-(?:cli|benchmark)": f"-a{_GAP}",
    r"(?:un)?zip|sqlcmd|bcp|ipmitool|mosquitto_[ps]ub": f"-P{_GAP}?",
    r"ldap[a-z]+": f"-w{_GAP}?",
    r"keytool|jarsigner": f"-(?:src|dest)?(?:store|key)pass{_GAP}",
    r"openssl": f"pass:|-k{_GAP}",
}
_QUERY_VALUE = re.compile(r"""([^\s&#"'<>]*+)""")
_LINE_VALUE = re.compile(r"""b?["']?([^\n"']*+)""")
_QUERY_KEY = re.compile(r"(.*[-_])?(sig|sign|signature|app_?id|ak|sk|session_?id)", re.I)
_BEARER = re.compile(r"\b(?i:bearer|basic) ++([\w.~+/=-]++)", re.A)
_ISSUED = re.compile(
    r"(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|hf_|AIza|eyJ)"
    r"[\w.-]{20,}+",
    re.A,
)
_SCHEME = re.compile(r"\A(?:bearer|basic|token|bot|api-?key) +", re.I)
_PIECES = re.compile(r"[,;\r\n]+|\\n")

_given: dict[int | str, frozenset[str]] = {}  # by their holder's id, or by the path of our .env
_in_files: dict[str, frozenset[str]] = {}


Kind = Literal["password", "key"]

_LONGEST_NAME = 200
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r".*(passw(or)?d|passphrase|passcode|secret)s?|(db|pg|ssh)?(pass|pwd|pw)")
_KEY = re.compile(
    r"(?!monkey|turkey|hotkey).*(key|token)s?|auth|authorization|credentials?|cookie|jwt|pat"
)
# After the telling word, as in TOKEN_URL: the setting is about a secret, and is not one.
_ABOUT = re.compile(
    r"(url|uri|endpoint|host|port|domain|server|sock|socket|issuer|audience|scope|provider|backend"
    r"|header|name|user|username|email|field|param|column|prefix|suffix|id|arn|label|vault|region"
    r"|file|filename|path|dir|directory|folder|store|location|command|helper|model|class|env|var"
    r"|type|method|mode|scheme|format|encoding|alg|algorithm|version|policy|pattern|regex|error"
    r"|source|mechanism|db|database|length|size|limit|count|budget|ttl|timeout|lifetime|expiry|expire|expiration|enabled)s?"
)
# Just before it, as in SORT_KEY: the word is meant in another sense.
_OTHER_SENSE = re.compile(
    r"max|min|num|input|output|total|page|next|eos|bos|pad|stop|use|has|require"
    r"|sort|partition|foreign|cache|routing|idempotency|object|public|publishable"
)
_ORDINARY = re.compile(r".{,5}|(?=.{,11}$)([A-Z]?[a-z_. -]+|[A-Z_. -]+|[\d.]+)", re.S)


class Secrets:
    """Values to hide. The same one may be written plainly, percent-encoded or escaped."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = frozenset(filter(None, values))
        self._words = frozenset(filter(is_ordinary, self.values))
        self._forms = set(chain.from_iterable(map(_forms, self.values - self._words)))

    def hide(self, text: str) -> str:
        """Replace each secret in a text with `HIDDEN`.

        One that is an ordinary word is hidden only where it is set, as in `password=word`.
        """
        return _cover(text, self.spans(text))

    def spans(self, text: str) -> list[Span]:
        """The start and end of each stretch that `hide` replaces, in order."""
        return merged(_through_escapes(text, self._find)) if self.values else []

    def _find(self, text: str) -> Iterator[Span]:
        for form in self._forms:
            end = 0
            while (start := text.find(form, end)) >= 0:
                yield start, (end := start + len(form))
        if any(word in text for word in self._words):
            yield from (span for span, _ in _in_settings(text) if text[slice(*span)] in self._words)


class GivenSecrets(Secrets):
    """The secrets given to a model, a journal or a toolset, hidden for as long as this lives."""

    def __init__(self, values: Iterable[str]) -> None:
        super().__init__(values)
        self._registry = _given  # the module's own name for it may be gone at exit
        _given[id(self)] = self.values

    def __del__(self) -> None:
        self._registry.pop(id(self), None)


def hide_secrets(text: str, known: Iterable[str] = ()) -> str:
    """An error's text without `known`, any secret that we know of, or anything shaped like one."""
    secrets = Secrets(chain(known, known_secrets(), *list(_in_files.values())))
    words = [re.escape(word) for word in secrets._words if not _STAND_IN.fullmatch(word)]

    def find(text: str) -> Iterator[Span]:
        yield from secrets._find(text)
        yield from (span for span, likely in _in_settings(text) if likely)
        yield from (found.span() for found in _ISSUED.finditer(text))
        yield from (found.span(1) for found in _BEARER.finditer(text) if _is_token(found[1]))
        for word in words:
            yield from (found.span() for found in re.finditer(rf"(?a)(?<!\w){word}(?!\w)", text))

    return _cover(text, merged(_through_escapes(text, find)))


def known_secrets() -> set[str]:
    """The secrets in the environment as it is now, and those given in code."""
    environment = (item for item in os.environ.items() if item[0] != "PWD")  # a folder, there
    return secrets_in(environment).union(*list(_given.values()))


def hide_known(text: str) -> str:
    """A tool's result without `known_secrets`. A token that the tool has issued is not one."""
    # Reading the environment costs as much as a whole step, so it is not read for each.
    moment = time.monotonic() // _FRESH_SECONDS
    return _known_at(moment, len(os.environ), *list(_given.values())).hide(text)


@lru_cache(maxsize=1)
def _known_at(*state: object) -> Secrets:
    return Secrets(value for value in known_secrets() if not _STAND_IN.fullmatch(value))


def secrets_in(settings: Iterable[tuple[str, str | None]]) -> set[str]:
    """The values that are named like secrets, and the secrets inside any URL or DSN."""
    return {secret for name, value in settings if value for secret in _secrets_of(name, value)}


def secrets_in_file(
    path: str, settings: Iterable[tuple[str, str | None]], *, ours: bool = True
) -> frozenset[str]:
    """As `secrets_in`, for a file that we read. `hide_secrets` knows them from now on.

    A workspace's file is not `ours`: a server's user must not choose what another's tools show.
    """
    found = frozenset(secrets_in(settings))
    if ours:
        _given[path] = found
    if found:  # or a folder of certificates would push out the files that matter
        _in_files[path] = found | _in_files.pop(path, frozenset())
    for oldest in list(_in_files)[:-_FILES_REMEMBERED]:
        _in_files.pop(oldest, None)
    return found


def secrets_read_under(folder: str) -> set[str]:
    """Those that `secrets_in_file` has found in a folder's files, even if the files are gone."""
    top = os.path.join(folder, "")
    return {key for path, keys in _in_files.copy().items() if path.startswith(top) for key in keys}


@lru_cache(maxsize=1024)
def _secrets_of(name: str, value: str) -> frozenset[str]:
    value = _SCHEME.sub("", value.strip())
    inside = {value[slice(*span)] for span, likely in _in_settings(value) if likely}
    found = inside | set(map(unquote, inside))
    kind, is_url = kind_of(name), re.match(r"\w[\w+]*://", value)
    if is_url and "hook" in name.lower():  # a webhook's key is the end of its path
        last = value.partition("?")[0].rstrip("/").split("/")[3:][-1:]
        found.update(part for part in last if len(part) >= _LONG)
    is_path = value.startswith("~/") or (("/" in value or "." in value) and os.path.exists(value))
    stand_in = kind == "key" and len(value) < _SHORTEST_WORD_KEY and is_ordinary(value)
    if kind and not (is_url or is_path or stand_in):
        found.add(value)
        if login := re.fullmatch(r"[\w.@-]+:(\S+)", value):  # AUTH=ann:pass
            found.add(login[1])
        pieces = map(str.strip, _PIECES.split(value))  # a list of keys, or the lines of one
        found.update(piece for piece in pieces if len(piece) >= _LONG and " " not in piece)
    return frozenset(
        secret for secret in found if not re.fullmatch(r"\$\{\w+(\?|:?-)?\}|\$[A-Z_]+", secret)
    )


def _forms(value: str) -> set[str]:
    """The ways to write a secret: plain, in JSON, in a `repr`, and with percent escapes read."""
    as_bytes = value.encode(errors="replace").decode("latin-1")
    escaped = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
    return {value, *(each[1:-1] for each in escaped), as_bytes, as_bytes.replace(" ", "+")}


def _is_token(value: str) -> bool:
    """Whether this is a token, and not just the next word of "Basic authentication failed"."""
    return not is_ordinary(value) and not re.fullmatch(r"[A-Z]?[a-z_]{,15}\.?", value)


def _in_settings(text: str) -> Iterator[tuple[Span, bool]]:
    """Passwords in URLs, and the values of parameters, options and headers named like secrets.

    Each comes with whether it is likely a secret. That in "bad token: expired" is not.
    """
    for url in _URL.finditer(text):
        if span := _password_in(url[1]):
            yield (url.start(1) + span[0], url.start(1) + span[1]), True
    yield from ((span, True) for span in _in_commands(text) if not text.startswith(HIDDEN, span[0]))
    for pair in _PAIR.finditer(text):
        name, value = pair["option"] or pair["name"], pair["word"] or pair["item"]
        if value and kind_of(name) and name != "key" and not value.startswith(HIDDEN[:7]):
            certain = pair["item"] is not None and name.startswith("--")
            yield pair.span("word" if pair["word"] else "item"), certain or _is_token(value)
    position = 0
    while named := _NAME.search(text, position):
        name, quoted, sign = named.groups()
        position, kind = named.end(), kind_of(name)
        in_query = sign == "=" and text.endswith(("?", "&", "&amp;"), 0, named.start())
        if in_query:
            kind = kind or ("key" if _QUERY_KEY.fullmatch(name[-20:]) else None)
        elif name.lower() in ("key", "keys"):  # as in "duplicate key: order-1234"
            continue
        if not kind:
            continue
        pattern = _QUERY_VALUE if in_query else _LINE_VALUE if "cookie" in name.lower() else _VALUE
        found = pattern.match(text, position)
        assert found
        assert found.lastindex
        position, (start, end) = found.end(), found.span(found.lastindex)
        if text[start - 1] not in "\"'{":
            end = start + len(text[start:end].rstrip(",)"))
        value = text[start:end]
        if not value or text.startswith(HIDDEN, start):
            continue
        certain = in_query or "authorization" in name.lower()
        if sign == ":" and not quoted and start == named.end():  # a header, or only a sentence
            yield (start, end), _is_token(value)
        else:
            yield (start, end), kind == "password" or certain or not is_ordinary(value)


def _in_commands(text: str) -> Iterator[Span]:
    """Passwords as in `curl -u ann:pass`, `mysql -ppass` and `auth=("ann", "pass")`."""
    if "(" in text:
        yield from (found.span(1) for found in re.finditer(_LOGIN_PAIR, text))
    if not re.search(r"""(?<![^\s"'])-""", text):
        return
    for start, end in _arguments_of(_LOGIN_OPTION, text, 0, len(text)):
        # Not a URL, a host's path, or a user and a group as in `docker run -u 1000:1000`.
        if login := re.fullmatch(r"(?!\d+:\d+$)([\w.@\\${}-]*)[:%](?![/\\])(.*)", text[start:end]):
            if login[2]:
                yield start + login.start(2), end
            elif len(login[1]) >= _LONG:  # a key in place of the user's name
                yield start, end - 1
    for programs, option in _PASSWORD_OPTIONS.items():
        command = rf"(?<![\w.-])(?:{programs})(?![\w-])(?:\\\n|(?! [|&]|; ).)*+"
        for found in re.finditer(command, text):
            # `sshpass -p pass ssh -p 22` has a password only in the first.
            yield from islice(_arguments_of(option, text, *found.span()), 1)


def _arguments_of(option: str, text: str, start: int, end: int) -> Iterator[Span]:
    """The value after each use of an option, which is given as a pattern."""
    pattern = re.compile(rf"""(?<![^\s"'])(?>{option}){_ARGUMENT}""", re.M)
    spans = (found.span(found.lastindex or 0) for found in pattern.finditer(text, start, end))
    return (span for span in spans if span[0] < span[1])


def _password_in(url: str) -> Span | None:
    """Find the password in what follows a URL's "://".

    People leave @, / and # unescaped in one, so a URL parser would miss it.
    """
    authority = _AUTHORITY.match(url)
    assert authority
    colon, at = authority[0].find(":"), authority[0].rfind("@")
    if at < 0 and colon >= 0 and url[0] != "[" and not _PORT.match(url, colon + 1):
        at = url.find("@")
    if 0 <= colon < at - 1:
        beyond = url.partition("?")[0].rfind("@")
        return colon + 1, max(at, beyond) if "/@" not in url else at
    lone = at if colon < 0 or colon > at else colon  # a token in place of the user's name
    return (0, lone) if lone >= _LONG else None


def _through_escapes(
    text: str, find: Callable[[str], Iterable[Span]], depth: int = 2
) -> Iterator[Span]:
    """What `find` finds in the text, and in the text once its percent escapes are read."""
    yield from find(text)
    if depth and "%" in text:
        places = [found.start() - 2 * n for n, found in enumerate(_ESCAPE.finditer(text))]
        if places:
            plain = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
            for start, end in _through_escapes(plain, find, depth - 1):
                yield start + 2 * bisect_left(places, start), end + 2 * bisect_left(places, end)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that overlap become one, so that no secret's end is left beside another's mark."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def _cover(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in spans:
        parts += text[done:start], HIDDEN
        done = end
    return "".join(parts) + text[done:]


# Which settings hold a secret, going by their names and the look of their values.


def kind_of(name: str) -> Kind | None:
    """What a variable, header, option or parameter of this name holds, if that is a secret."""
    return _kind_of(name) if len(name) <= _LONGEST_NAME else None


@lru_cache(maxsize=2048)
def _kind_of(name: str) -> Kind | None:
    words = [word.lower() for word in _WORD.findall(name)]
    if words[-2:] == ["secret", "id"]:  # Vault's name for a password
        return "password"
    if words == ["primary", "key"]:
        return None
    for before, word in reversed(list(zip(["", *words], words, strict=False))):
        if _ABOUT.fullmatch(word):
            return None
        if _PASSWORD.fullmatch(word) or _KEY.fullmatch(word):
            if _OTHER_SENSE.fullmatch(before):
                return None
            return "password" if any(map(_PASSWORD.fullmatch, words)) else "key"
    return None


def is_ordinary(value: str) -> bool:
    """Whether it is a short word or number, which any text might hold by chance."""
    return _ORDINARY.fullmatch(value) is not None
