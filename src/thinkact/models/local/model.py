"""The `Model` that loads the embedded server on first use, then talks to it as to any other."""

from __future__ import annotations

import importlib.util
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thinkact.core.concurrency import PerProcess, in_new_thread
from thinkact.core.errors import ModelError, UsageError, needs_extra
from thinkact.core.messages import Json
from thinkact.core.model import Piece, Profile, Request, Restart
from thinkact.models.http_model import HttpModel
from thinkact.models.local import cache
from thinkact.models.local.header import read_header

if TYPE_CHECKING:
    from thinkact.models.local.server import EmbeddedServer
    from thinkact.models.pool import Pool

_FEATURE = "The embedded model, which runs unless you name another such as qwen:qwen-plus,"
DEFAULT_WINDOW = 16_384
# Reading a full window takes a slow CPU a quarter of an hour, and requests queue for one slot.
_DIRECT: Json = {"thinking": False, "timeout": 3600, "temperature": 0, "max_tokens": 2048}
_THINKING = _DIRECT | {"temperature": 0.6, "max_tokens": 8192}  # at 0, reasoning tends to loop
_DYING_SECONDS = 0.5  # A process's connections break a moment before its end is known.


class _EmbeddedClient(HttpModel):
    async def _lacks_llguidance(self, pool: Pool) -> bool:
        """Every build of xllamacpp has it, and to ask would put the saved prompt aside."""
        return False


@dataclass(frozen=True, slots=True)
class _Loaded:
    server: EmbeddedServer
    client: HttpModel


class _State:
    """One process's loaded model. A forked child loads its own."""

    def __init__(self) -> None:
        self.loaded: _Loaded | None = None
        self.loading = threading.Lock()


class LocalModel:
    """A model that runs on this machine, in a child process.

    `name` is "", "PATH.gguf" or "OWNER/REPO[:QUANT]"; `options` are those of `connect`.
    """

    def __init__(self, name: str = "", /, **options: Any) -> None:
        self._source = cache.parse(name)
        if options.keys() & {"base_url", "api_key"}:
            raise UsageError(
                "'local' starts its own server, and takes no base_url or api_key. "
                "For a llama.cpp server of your own, use 'llamacpp:NAME'."
            )
        self._window = options.pop("window", DEFAULT_WINDOW)
        if not isinstance(self._window, int) or self._window < 256:
            raise UsageError(f"window must be 256 or more tokens, not {self._window!r}.")
        with needs_extra("local", _FEATURE):
            if importlib.util.find_spec("xllamacpp") is None:
                raise ModuleNotFoundError(name="xllamacpp")

        self._options = (_THINKING if options.get("thinking") else _DIRECT) | options
        # llama.cpp hangs up after each stream, so a connection that was kept would fail.
        self._options["headers"] = {**options.get("headers", {}), "Connection": "close"}
        self._name = name or cache.DEFAULT_NAME
        self._state = PerProcess(_State)
        grammar = options.get("api", "chat") == "chat"  # the other formats cannot carry one
        # A grammar leads only the model that it was measured on. Others use their own template.
        protocol = "small" if _is_smollm3(self._source) else "native"
        self.profile = Profile(
            f"local:{self._name}", self._window, protocol, grammar, grammar, small=True
        )

    def __repr__(self) -> str:
        return f"<LocalModel {self._name}>"

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        loaded = self._state.get().loaded
        if loaded is None or loaded.server.ending():
            loaded = await self._load_in_thread()
        tokens = loaded.server.special_tokens
        request = tokens.escape(request)
        await loaded.server.prompts.prepare(request, self._options)
        await _check_alive(loaded.server)
        try:
            async with aclosing(tokens.unescape(loaded.client.stream(request))) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Restart):
                        await _check_alive(loaded.server, _DYING_SECONDS)
                    yield piece
        except ModelError as error:
            if not error.status:
                await _check_alive(loaded.server, _DYING_SECONDS)
            raise

    async def aclose(self) -> None:
        """Free the model, unless another `LocalModel` shares it. The next use loads it again."""
        state = self._state.get()
        loaded, state.loaded = state.loaded, None
        if loaded:
            await loaded.client.aclose()

    async def _load_in_thread(self) -> _Loaded:
        abandoned = threading.Event()
        try:
            return await in_new_thread(lambda: self._load(abandoned))
        finally:
            abandoned.set()  # a cancelled run's load stops, and the next waiting run takes over

    def _load(self, abandoned: threading.Event) -> _Loaded:
        from thinkact.models.local.server import shared_server

        state = self._state.get()
        with state.loading, needs_extra("local", _FEATURE):
            if (loaded := state.loaded) and not loaded.server.ending():
                return loaded
            server = shared_server(weights(self._source, abandoned), self._window, abandoned)
            client = _EmbeddedClient(
                "llamacpp",
                self._name,
                base_url=server.url,
                api_key=server.key,
                window=server.window,
                **self._options,
            )
            self.profile = replace(self.profile, window=server.window)
            state.loaded = loaded = _Loaded(server, client)
            return loaded


async def _check_alive(server: EmbeddedServer, seconds: float = 0) -> None:
    """Raise if the server's process has ended, or does within that many seconds."""
    if seconds:
        await in_new_thread(lambda: server.ending(seconds))
    if ending := server.ending():
        message = f"The embedded model stopped: {ending} The next use starts it again."
        raise ModelError(message) from None


def _is_smollm3(source: cache.Source) -> bool:
    """A file's header tells. Of a repository, which is not yet fetched, only the name is known."""
    if not isinstance(source, Path):
        return "smollm3" in source[0].id.lower()
    with suppress(UsageError):  # loading it will say what is wrong
        return read_header(source).architecture == "smollm3"
    return False


def weights(source: cache.Source, abandoned: threading.Event) -> Path:
    """The GGUF file for `source`, fetched first if need be."""
    if isinstance(source, Path):
        return source
    if path := next(filter(None, map(cache.ready, source)), None):
        return path

    from thinkact.models.local.fetch import fetch

    try:
        return fetch(source, abandoned)
    except OSError as error:
        raise ModelError(
            f"Cannot store the model in {cache.folder_of(source[0]).parents[1]}: {error}. "
            "THINKACT_CACHE names another folder."
        ) from error
