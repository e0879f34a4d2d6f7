"""Where a server is, and which of its settings are secret."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from thinkact.core.errors import UsageError

_SECRET_NAME = re.compile(r"auth(?!or_)|key|token|secret|password|cookie", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^\s@]+)@")
_SHORTEST_SECRET = 8  # hiding shorter values would garble ordinary text


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    command: str | None
    args: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    url: str | None
    headers: Mapping[str, str]

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError("An MCP server takes either `command` or `url`.")
        if self.url and (self.args or self.env):
            raise UsageError("`args` and `env` go with `command`. With `url`, use `headers`.")
        if self.command and self.headers:
            raise UsageError("`headers` goes with `url`. With `command`, use `env`.")
        if self.url and not _host(self.url):
            raise UsageError("An MCP server's `url` looks like https://host/mcp.")
        for name, value in self.env.items():
            if not isinstance(value, str):
                raise UsageError(f"The value of {name} in `env` must be a string.")
        for name, value in self.headers.items():
            if not (isinstance(value, str) and value.isascii() and value.isprintable()):
                raise UsageError(f"The header {name!r} must be one line of ASCII text.")

    @property
    def name(self) -> str:
        return Path(self.command).stem if self.command else _host(self.url or "")

    def hide(self, text: str, *, every_value: bool = False) -> str:
        """Without the values that are named like secrets, or without any that it was given."""
        settings = [
            *self.env.items(),
            *((name, value.split()[-1]) for name, value in self.headers.items() if value.strip()),
            *parse_qsl(urlsplit(self.url or "").query),
            *(arg.partition("=")[::2] for arg in self.args),
            *(pair for pair in zip(self.args, self.args[1:], strict=False) if pair[0][:1] == "-"),
        ]
        secrets = [value for name, value in settings if _SECRET_NAME.search(name)]
        secrets += _URL_PASSWORD.findall(" ".join([self.url or "", *self.args, *self.env.values()]))
        if every_value:
            secrets += [*self.env.values(), *self.headers.values()]
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        return (
            (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
        )
    except ValueError:
        return ""
