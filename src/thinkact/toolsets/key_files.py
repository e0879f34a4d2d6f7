"""Which files are key files, going by their names and their text, and the keys that they hold."""

from __future__ import annotations

import re
from collections.abc import Iterator

from thinkact.core.secrets import Span, secrets_in

LARGEST_KEY_FILE = 1 << 16

_ENV = re.compile(r"\.envrc|.*\.env|\.env\.(?!(.*\.)?(example|sample|template)$).*", re.I)
# A file so named often holds no key, as an .npmrc or a certificate, so its text decides.
_LOGINS = r"[._]netrc|\.(git-credentials|pgpass|pypirc|npmrc|yarnrc(\.yml)?)|credentials(\.toml)?"
_PRIVATE = r"id_[\w-]+|.*[._-](key|rsa|dsa|ecdsa|ed25519)|.*\.(pem|ppk|p8)"
_ANY = re.compile(f"{_ENV.pattern}|{_LOGINS}|{_PRIVATE}", re.I)

# Few runs need the patterns below, so they are compiled on use.
# A NAME=value line, even if commented out. A quoted value may have spaces, or span several lines.
_SETTING = (
    r"""(?m)^[#\t ]*+(?:export +)?([\w.-]++)[\t ]*+=[\t ]*+"""
    r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|["']?([^\n]*))"""
)
# The same with = or a colon, and after npm's //host/:. A comment counts if it is no sentence.
_LOGIN = (
    r"(?m)^[\t ]*+(?:[#;]++ *+(?=\S+ ?[=:] ?\S++$))?"
    r""""?(?://\S*:)?([\w-]++)"?[\t ]*+[=:][\t ]*+["']?([^\n"']*+)"""
)
_PASSWORD = {
    "netrc": r"""(?m)^(?![\t ]*#).*?\bpassword\s++"?((?<=")[^"\n]*+|\S++)""",
    "pgpass": r"(?m)^(?!#)(?:[^:\n]*+:){4}(.+)",
    "key": r"\A\s*+([0-9a-f]{32,}+)\s*+\Z",  # as in Rails' master.key
}
_BASE64 = r"(?<!\\)[A-Za-z0-9+/=]"
_BREAK = r"(?:\\++[rn]?+|[^A-Za-z\\]){1,40}?"  # between a key's lines, in JSON and code too
_PRIVATE_KEY = (
    r"(?s)(?:BEGIN [A-Z ]{,20}PRIVATE KEY(?: BLOCK)?-----|Private-Lines: \d++)(?:(?!-----).){,120}?"
    rf"((?:{_BASE64}){{60,}}+(?:{_BREAK}(?:{_BASE64}){{40,}}+)*+"
    rf"(?:{_BREAK}(?:{_BASE64})++(?={_BREAK}(?:END|Private-MAC)))?)"
)


def may_hold_keys(name: str) -> bool:
    return _ANY.fullmatch(name) is not None


def is_env_file(name: str) -> bool:
    """Whether it is a key file whatever it holds."""
    return _ENV.fullmatch(name) is not None


def holds_keys(name: str, text: str) -> bool:
    """Whether a file that `may_hold_keys` does."""
    return is_env_file(name) or bool(secrets_in(settings_in(name, text)))


def settings_in(name: str, text: str) -> Iterator[tuple[str, str]]:
    """The names and values in a file that `may_hold_keys`, or in git's `config`."""
    text, kind = re.sub(r"\r\n?", "\n", text), re.split(r"[._]", name.lower())[-1]
    for start, end in private_keys_in(text):  # line by line, as `grep` or `tail` would show it
        yield from (("key", line) for line in re.findall(r"[\w+/=]{40,}", text[start:end]))
    if is_env_file(name) or name == "config":
        for setting, double, single, bare in re.findall(_SETTING, text):
            yield setting, double or single or re.split(r"\s#", bare)[0]
            yield setting, double.replace('\\"', '"').replace("\\\\", "\\")
    elif kind in _PASSWORD:
        yield from (("password", value) for value in re.findall(_PASSWORD[kind], text))
    elif re.fullmatch(_LOGINS, name, re.I):
        for setting, value in re.findall(_LOGIN, text):
            yield setting, re.split(r"\s#", value)[0]
        yield from (("url", url) for url in re.findall(r"\b\w++://\S++", text))


def private_keys_in(text: str) -> list[Span]:
    """Where the body of each PEM, OpenSSH, PGP or PuTTY private key lies."""
    if "PRIVATE KEY" not in text and "Private-Lines" not in text:
        return []
    return [found.span(1) for found in re.finditer(_PRIVATE_KEY, text)]
