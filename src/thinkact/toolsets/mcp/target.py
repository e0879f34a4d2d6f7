"""Where a server is, and which of its settings are secret."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from thinkact.core.errors import UsageError
from thinkact.core.secrets import GivenSecrets, hide_secrets, secrets_in
from thinkact.toolsets.support import fits_a_header

_SHORTEST_VALUE = 8  # hiding shorter values that are not named like secrets would garble the text


@dataclass(slots=True, repr=False)
class Target:
    command: str | None
    args: Sequence[str]
    env: Mapping[str, str]
    cwd: Path
    url: str | None
    headers: Mapping[str, str]
    transport: str | None = None
    sign_in: bool = False
    secrets: GivenSecrets = field(init=False)

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise UsageError("An MCP server takes either `command` or `url`.")
        if self.url and (self.args or self.env):
            raise UsageError("`args` and `env` go with `command`. With `url`, use `headers`.")
        if self.command and self.headers:
            raise UsageError("`headers` goes with `url`. With `command`, use `env`.")
        if self.url and not _host(self.url):
            raise UsageError("An MCP server's `url` looks like https://host/mcp.")
        if self.transport not in ((None, "http", "sse") if self.url else (None,)):
            raise UsageError('`transport` goes with `url`, and is "http" or "sse".')
        for name, value in self.env.items():
            if not isinstance(value, str):
                raise UsageError(f"The value of {name} in `env` must be a string.")
        for name, value in self.headers.items():
            if not fits_a_header(value):
                raise UsageError(f"The header {name!r} must be one line of ASCII text.")
        self.secrets = GivenSecrets(secrets_in(self._settings()))

    @property
    def name(self) -> str:
        return Path(self.command).stem if self.command else _host(self.url or "")

    @property
    def is_local(self) -> bool:
        """Whether the `url` is on this machine, which a proxy in the environment cannot reach."""
        return self.name in ("localhost", "127.0.0.1", "::1")

    @property
    def transports(self) -> Sequence[str]:
        """The ways to connect, the likeliest first. Files often name the wrong one, or none."""
        if not self.url:
            return ["stdio"]
        guess = "sse" if urlsplit(self.url).path.rstrip("/").endswith("/sse") else "http"
        return ["sse", "http"] if (self.transport or guess) == "sse" else ["http", "sse"]

    def add_secrets(self, values: Iterable[str | None]) -> None:
        if new := set(filter(None, values)) - self.secrets.values:
            self.secrets = GivenSecrets(self.secrets.values | new)

    def hide_all(self, text: str) -> str:
        """Hide every long setting, secret or not, as a server that fails to start may print any."""
        values = [*self.env.values(), *self.headers.values()]
        return hide_secrets(text, (value for value in values if len(value) >= _SHORTEST_VALUE))

    def _settings(self) -> Iterator[tuple[str, str | None]]:
        yield from (*self.env.items(), *self.headers.items(), ("url", self.url))
        yield "", shlex.join([self.command or "", *self.args])
        for before, argument in zip(["", *self.args], self.args, strict=False):
            name, _, value = argument.partition("=")
            yield name, value
            is_value = before.startswith("-") and "=" not in before and argument[:1] != "-"
            yield before if is_value else "", argument


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        return (
            (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
        )
    except ValueError:
        return ""
