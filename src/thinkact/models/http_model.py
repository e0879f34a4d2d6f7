"""A model behind HTTP: writes each request in the provider's format, and streams the reply."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from thinkact.core.bill import current_bill
from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import ContentRefused, UsageError
from thinkact.core.messages import Json, estimate_tokens
from thinkact.core.model import Completion, Piece, Profile, Request, Restart
from thinkact.core.money import Price
from thinkact.models.client import RETRIES, HttpClient, safe_to_show
from thinkact.models.codec import dump
from thinkact.models.endpoint import find_endpoint
from thinkact.models.faults import Fault
from thinkact.models.formats import FORMATS
from thinkact.models.formats.reader import joined
from thinkact.models.formats.request import NO_GRAMMAR
from thinkact.models.listed_prices import ListedPrice
from thinkact.models.providers import PROVIDERS, Api, Thinking
from thinkact.models.windows import look_up_window

if TYPE_CHECKING:
    from thinkact.models.pool import Pool

_HOSTED_TIMEOUT = 600.0
_OWN_SERVER_TIMEOUT = 1800.0  # A CPU reads about 20 tokens a second, and says nothing meanwhile.
_LOOK_UP_SECONDS = 6.0
_PROBE_BYTES = 2**20
_SMALLEST_WINDOW = 2048
_CLEAR_GROWTH = 256

log = logging.getLogger("thinkact")


class HttpModel:
    """The model `name` of the provider `kind`. `connect` describes and checks the options."""

    def __init__(
        self,
        kind: str,
        name: str,
        /,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Api | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        retries: int = RETRIES,
        window: int | None = None,
        max_concurrency: int | None = None,
        thinking: Thinking | Json | None = None,
        max_tokens: int | None = None,
        price: Price | None = None,
        extra_body: Mapping[str, Any] | None = None,
        **request_fields: Any,
    ) -> None:
        provider = PROVIDERS[kind]
        if provider.hosted and not name:
            raise UsageError(f'Name the model too, as in "{kind}:NAME".')
        endpoint = find_endpoint(provider, base_url, api_key, api, headers or {})
        # Z.ai, which is Zhipu outside China, has prices of its own.
        table = "zai" if kind == "zhipu" and "bigmodel.cn" not in endpoint.url else provider.table
        self._listed = ListedPrice(table, name) if table and not price else None
        self.profile = Profile(
            name=f"{kind}:{name}",
            window=window,
            grammar=provider.grammar is not None and endpoint.api == "chat",
            leaks_calls=provider.leaks_calls,
            price=price or self._listed,
        )
        self.client = HttpClient(
            self.profile.name,
            provider,
            endpoint,
            timeout=timeout or (_HOSTED_TIMEOUT if provider.hosted else _OWN_SERVER_TIMEOUT),
            retries=retries,
            max_concurrency=max_concurrency,
        )
        switch = {} if thinking is None else provider.thinking_fields(endpoint.api, thinking)
        given = provider.request_fields if endpoint.api == provider.api else {}
        given = _merged(_merged(given, request_fields), extra_body or {})
        fields = _merged(switch, given)
        self._wire = FORMATS[endpoint.api](provider, self.profile.name, max_tokens, fields)
        self._wire.without_switch = {key: given.get(key) for key in switch}
        # Ollama's list gives no window, and its own API is asked by `OllamaModel`.
        self._may_look_up = window is None and kind != "ollama" and endpoint.api != "ollama"
        self._look_ups: PerProcess[list[Future[int | None]]] = PerProcess(list)
        self._must_probe_grammar = provider.probe_grammar
        cuts = provider.truncates and endpoint.api != "ollama"
        self._truncation = _TruncationWatch(self.profile.name) if cuts else None

    def __repr__(self) -> str:
        return f"<Model {self.profile.name} at {self.client.endpoint.address}>"

    async def aclose(self) -> None:
        """End every connection, on every loop. The next request opens new ones."""
        await self.client.aclose()

    async def find_window(self) -> None:
        """Wait, for a few seconds at most, for the look-up that sets `profile.window`."""
        if self._may_look_up:
            window = None
            with suppress(TimeoutError):
                window = await asyncio.wait_for(
                    asyncio.wrap_future(self._look_up()), _LOOK_UP_SECONDS
                )
            self._take_window(window)

    def _look_up(self) -> Future[int | None]:
        started = self._look_ups.get()
        if not started:
            client, wire = self.client, self._wire
            found = look_up_window(client.provider, client.endpoint, wire.name, wire.headers())
            started.append(found)
            found.add_done_callback(lambda _: self._take_window(found.result()))
        return started[0]

    def _take_window(self, window: int | None) -> None:
        if window and not self.profile.window:
            self.profile = replace(self.profile, window=window)
        self._may_look_up = False

    async def stream(
        self, request: Request, *, patient: bool = True
    ) -> AsyncGenerator[Piece, None]:
        wire, bill = self._wire, current_bill.get()
        for attempt in self.client.attempts(patient=patient):
            if attempt.last_error:
                yield Restart(attempt.last_error)
            async with attempt:
                settings, reader, completion = wire.settings, wire.reader(request), None
                stopped = None
                try:
                    if request.grammar and self._must_probe_grammar:
                        if await self._lacks_llguidance(attempt.pool):
                            wire.change(NO_GRAMMAR)
                        self._must_probe_grammar = False
                    while completion is None:  # A reply that the server pauses needs another POST.
                        body = wire.body(request, reader.paused)
                        response = await attempt.post(body, wire.headers())
                        if self._may_look_up:  # Only now, so that the request is not held up.
                            self._look_up()
                        if self._listed:
                            self._listed.start_loading()
                        while not reader.ended:
                            if reader.whole:
                                response.expect_end()
                            try:
                                block = await response.read(reader.progressed)
                            except Fault:
                                if not reader.whole:
                                    raise
                                block = b""
                            pieces = reader.feed(block)
                            for piece in joined(pieces) if request.joined else pieces:
                                yield piece
                        completion = reader.finish()
                        await response.drain()
                except Fault as fault:
                    if not fault.finish:
                        attempt.retry_at_once = wire.adapt(request, settings, fault)
                        if not attempt.retry_at_once:
                            _suspect_images(request, fault)
                        raise
                    stopped = Completion(finish=fault.finish, detail=fault.message)
                finally:
                    if bill and reader.begun and completion is None:
                        bill.note_unfinished(reader.so_far(), reader.count_is_behind)
                completion = completion or stopped
                break

        assert completion is not None  # `attempts` ends only by raising
        if self._truncation and completion.usage:
            self._truncation.check(request, completion.usage.input_tokens)
        if completion.detail:
            completion = replace(completion, detail=safe_to_show(completion.detail))
        if self._listed:
            await self._listed.loaded()
        yield completion

    async def _lacks_llguidance(self, pool: Pool) -> bool:
        """Whether this is a llama.cpp server that cannot take Lark grammars.

        The default build aborts its whole process on such a grammar, so we send a JSON Schema
        instead. The server shows what it made of that: Lark if it has llguidance, else GBNF.
        """
        endpoint = self.client.endpoint

        async def ask(path: str, *body: bytes) -> bytes:
            other = replace(endpoint, url=endpoint.beside(path, at_root=True))
            sent = pool.send(other, {}, body, self.client.timeout)
            with closing(await sent) as response:
                if response.status == 503:
                    raise Fault("the server is not ready", retry=True, status=503)
                return await response.read_some(_PROBE_BYTES)

        if b"default_generation_settings" not in await ask("/props"):
            return False  # A gateway or another kind of server: we cannot tell, so trust the user.
        question = {"prompt": "a", "n_predict": 1, "json_schema": {"type": "boolean"}}
        answer = await ask("/completion", dump({"model": self._wire.name, **question}))
        return b"%llguidance" not in answer


def _merged(fields: Mapping[str, Any], more: Mapping[str, Any]) -> Json:
    """The fields of both. Where both give a dict, it has the keys of both."""
    merged = dict(fields)
    for key, value in more.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if both else value
    return merged


def _suspect_images(request: Request, fault: Fault) -> None:
    """Blame the prompt's images for a refusal that gives no known reason.

    Many text models say only "invalid parameter". If that is wrong, the request fails again without
    the images, and nothing stays withheld.
    """
    if fault.is_unexplained_refusal and any(message.images for message in request.messages):
        fault.kind, fault.refused = ContentRefused, "image"


class _TruncationWatch:
    """Notices when a server silently drops the start of a long prompt, as Ollama does."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._warned = False

    def check(self, request: Request, read: int) -> None:
        """Warn once if the server `read` far fewer tokens than we sent, or no more than before."""
        if self._warned or not read or not request.messages:
            return
        # Each request's sizes are cached on its last message, where the next request finds them.
        key, added, before = ("sizes", self._model), 0, None
        for message in reversed(request.messages):
            if before := message.cache.get(key):
                break
            added += estimate_tokens(message.content)
            added += sum(estimate_tokens(str(call.arguments)) for call in message.calls)
        if before is None or before[0] is not request.messages[0].cache:
            before = (None, estimate_tokens(request.system), 0)
        _, sent, read_before = before
        sent += added
        request.messages[-1].cache[key] = (request.messages[0].cache, sent, read)
        stuck = added > _CLEAR_GROWTH and read <= read_before
        if sent > _SMALLEST_WINDOW and (read < sent / 2 or stuck):
            self._warned = True
            log.warning(
                "%s read %d tokens of a prompt of about %d, so Ollama seems to truncate it and "
                "the task may be lost. Raise OLLAMA_CONTEXT_LENGTH on the server, or num_ctx in a "
                "Modelfile, and give connect the same size as window=.",
                self._model,
                read,
                sent,
            )
