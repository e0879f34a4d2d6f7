"""A model on Ollama: asks the server about it on first use, and chooses its context size."""

from __future__ import annotations

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from thinkact.core.errors import ContentRefused, ContextOverflow, ModelError, UsageError
from thinkact.core.messages import Json, estimate_tokens
from thinkact.core.model import Piece, Request
from thinkact.models.codec import dump, load
from thinkact.models.endpoint import PATHS
from thinkact.models.http_model import HttpModel

DEFAULT_WINDOW = 16_384
_FIRST_NOT_TO_CUT = (0, 12, 4)
"""Earlier versions ignore `truncate: false`."""
_ANSWER_BYTES = 2**24

log = logging.getLogger("thinkact")


@dataclass(frozen=True, slots=True)
class _Served:
    """The client to use, and what the server would let pass in silence."""

    client: HttpModel
    drops_images: bool = False
    cuts_at: int | None = None


class OllamaModel:
    """The model `name` on Ollama. `options` are those of `connect`."""

    def __init__(self, name: str, /, **options: Any) -> None:
        options |= options.pop("extra_body", None) or {}
        if not isinstance(options.get("options") or {}, dict):
            raise UsageError("Ollama's options are a dict, such as options={'top_k': 20}.")
        self._name, self._options = name, options
        self._given = HttpModel("ollama", name, **options)  # also checks the options at once
        self.profile = self._given.profile
        # Whoever names an API, or pastes its endpoint, gets that one.
        endpoint = self._given.client.endpoint
        pasted = PATHS[endpoint.api] in options.get("base_url", "")
        chosen = endpoint.api != "ollama" and (pasted or "api" in options)
        self._served = _Served(self._given) if chosen else None

    def __repr__(self) -> str:
        return repr(self._served.client if self._served else self._given)

    async def aclose(self) -> None:
        await self._given.aclose()
        if self._served:
            await self._served.client.aclose()

    async def find_window(self) -> None:
        """Set `profile.window`. A failure is left for the first request to report."""
        with suppress(ModelError):
            await self._connected()

    async def _connected(self) -> _Served:
        if self._served is None:
            found = await self._find_out()
            self._served = self._served or found  # another run may have been quicker
        return self._served

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        served, name = self._served or await self._connected(), self.profile.name
        if served.drops_images and any(message.images for message in request.messages):
            raise ContentRefused(f"{name} cannot see pictures.", kind="image")
        if served.cuts_at and (size := _estimate(request)) > served.cuts_at:
            raise ContextOverflow(
                f"{name}: a prompt of about {size:,} tokens does not fit the window of "
                f"{served.cuts_at:,}, and this Ollama would cut it."
            )
        async with aclosing(served.client.stream(request)) as pieces:
            async for piece in pieces:
                yield piece

    async def _find_out(self) -> _Served:
        options = dict(self._options)
        through_v1 = options.get("base_url", "").partition("?")[0].rstrip("/ ").endswith("/v1")
        version = None
        try:
            version = (await self._ask("/api/version")).get("version")
        except ModelError as error:
            if error.status is None:  # Name the address that the user knows.
                error.args = (str(error).replace("/api/version", "/v1" * through_v1),)
            if error.status in (None, 408, 429, 502, 503, 504):  # It may be Ollama, starting.
                raise
        if not version and through_v1 and "api" not in options:
            return _Served(self._given)  # a gateway, which passes on only /v1

        shown = await self._ask("/api/show", dump({"model": self._name}))
        own = options.get("options") or {}
        asked = own.get("num_ctx") or options.get("num_ctx") or options.get("window")
        window = self._window(asked, shown)
        abilities = shown.get("capabilities")  # absent from old versions
        if abilities and "thinking" not in abilities and options.pop("thinking", None):
            log.warning("%s cannot think, so thinking= is left out.", self.profile.name)
        options |= {"api": "ollama", "window": window, "options": own | {"num_ctx": window}}
        self.profile = replace(self.profile, window=window)
        numbers = tuple(map(int, re.findall(r"\d+", str(version))[:3]))
        return _Served(
            HttpModel("ollama", self._name, **options),
            drops_images=bool(abilities and "vision" not in abilities),
            cuts_at=window if numbers < _FIRST_NOT_TO_CUT else None,
        )

    def _window(self, asked: int | None, shown: Json) -> int:
        """The size asked for, else the Modelfile's, else ours; at most what the model can take."""
        facts = shown.get("model_info") or {}
        trained: int | None = facts.get(f"{facts.get('general.architecture')}.context_length")
        if asked and trained and asked > trained:
            log.warning("%s has a window of %d tokens, not %d.", self.profile.name, trained, asked)
        saved = re.search(r"(?m)^num_ctx\s+(\d+)", shown.get("parameters") or "")
        hosted = trained if shown.get("remote_host") else None  # there it takes none of our memory
        wanted = asked or (saved and int(saved[1])) or hosted or DEFAULT_WINDOW
        return min(wanted, trained or wanted)

    async def _ask(self, path: str, *body: bytes) -> Json:
        """The server's JSON object at that path, or an empty one if it sends something else."""
        client = self._given.client
        for attempt in client.attempts():
            async with attempt:
                response = await attempt.post(body, url=client.endpoint.beside(path, at_root=True))
                data = await response.read_some(_ANSWER_BYTES)
                break
        try:
            answer = load(data)
        except ValueError:
            return {}
        return answer if isinstance(answer, dict) else {}


def _estimate(request: Request) -> int:
    texts = [request.system, *map(repr, request.tools)]
    for message in request.messages:
        texts += [message.content, *map(str, message.calls)]
    return sum(map(estimate_tokens, texts))
