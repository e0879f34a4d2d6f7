"""Finding the size of a model's context window, from a table or from its server."""

from __future__ import annotations

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from thinkact.models.codec import load
from thinkact.models.endpoint import Endpoint
from thinkact.models.faults import Fault
from thinkact.models.providers import Provider

_SECONDS = 5.0
_PAGE_BYTES = 2**23
_SMALLEST = 256
# What a model list calls the window. The size that a model was trained for, which llama.cpp and
# LM Studio also give, is of no use: they may have loaded it with less.
_FIELDS = (
    "loaded_context_length",
    "max_model_len",
    "max_input_tokens",
    "context_window",
    "context_length",
)

log = logging.getLogger("thinkact")


def look_up_window(
    provider: Provider, endpoint: Endpoint, name: str, headers: dict[str, str]
) -> Future[int | None]:
    """Start the look-up. It has its own thread and connection, so no request waits for it."""
    found: Future[int | None] = Future()
    found.set_running_or_notify_cancel()  # One waiter's cancellation must not end it for all.

    def work() -> None:
        window = None
        try:
            window = _from_table(provider.table, name) if provider.table else None
            window = window or asyncio.run(_from_server(provider, endpoint, name, headers))
        except Exception as error:  # The window is only an aid, and runs go on without it.
            log.debug("The window of %s could not be found: %s", name, type(error).__name__)
        found.set_result(window)

    threading.Thread(target=work, name="thinkact-window", daemon=True).start()
    return found


def _from_table(table: str, name: str) -> int | None:
    """The figure that ships in genai-prices. Nothing is downloaded."""
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), name, provider_id=table).model.context_window
    except LookupError:
        return None


async def _from_server(
    provider: Provider, endpoint: Endpoint, name: str, headers: dict[str, str]
) -> int | None:
    from thinkact.models.pool import Pool

    pool = Pool(asyncio.get_running_loop())

    async def get(url: str) -> Any:
        with suppress(Fault, ValueError):
            sent = pool.send(replace(endpoint, url=url), headers, (), _SECONDS)
            with closing(await sent) as response:
                return load(await response.read_some(_PAGE_BYTES))

    async with AsyncExitStack() as stack, asyncio.timeout(_SECONDS):
        stack.callback(pool.close)
        entry: Any = {"owned_by": "llamacpp"}
        if not provider.probe_grammar:
            url = endpoint.beside(
                provider.model_list or "/models", at_root=bool(provider.model_list)
            )
            entry = _entry(await get(url), name, only=not provider.hosted)
        if entry.get("owned_by") == "llamacpp":
            url = endpoint.beside("/props", at_root=True)
            props = await get(f"{url}{'&' if '?' in url else '?'}model={quote(name)}")
            return _size(props["default_generation_settings"], "n_ctx")
        return _size(entry, *_FIELDS)


def _entry(page: Any, name: str, *, only: bool) -> Any:
    """The model's entry in a list. With `only`, a lone entry counts whatever it is called."""
    entries = page["data"] if isinstance(page, dict) else page or []
    named = [entry for entry in entries if str(entry.get("id")).lower() == name.lower()]
    return named[0] if named else entries[0] if only and len(entries) == 1 else {}


def _size(entry: Any, *fields: str) -> int | None:
    sizes = (entry.get(field) for field in fields)
    return next((size for size in sizes if isinstance(size, int) and size >= _SMALLEST), None)
