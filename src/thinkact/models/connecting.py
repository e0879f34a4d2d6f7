"""Turns what a user gives as a model, a name or a list of fallbacks, into one `Model`."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Any

from thinkact.core.errors import (
    ContentRefused,
    ContextOverflow,
    ModelError,
    ToolsUnsupported,
    UsageError,
)
from thinkact.core.messages import Usage
from thinkact.core.model import Completion, Model, Piece, Profile, Request, Restart, profile_of
from thinkact.core.money import Price, priced
from thinkact.models.endpoint import PATHS
from thinkact.models.http_model import HttpModel
from thinkact.models.providers import PROVIDERS, Api, Thinking

_ON_OR_OFF = {
    **dict.fromkeys(("true", "on", "yes", "enabled"), True),
    **dict.fromkeys(("false", "off", "no", "disabled", "none"), False),
}

log = logging.getLogger("thinkact")


def connect(
    model: str,
    /,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    api: Api | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
    retries: int | None = None,
    window: int | None = None,
    max_concurrency: int | None = None,
    thinking: Thinking | dict[str, Any] | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    price: Price | None = None,
    **request_fields: Any,
) -> Model:
    """The model called "provider:name". Nothing is sent until it is first used.

    Args:
        base_url: The server, with its `/v1`. A full endpoint works too.
        api_key: By default the provider's variable, from the environment or `.env`.
        api: The wire format, if not the provider's own.
        headers: Further HTTP headers.
        timeout: The longest silence from the server, in seconds.
        retries: How often a failed attempt is repeated. Below 3, a rate limit is not waited out.
        window: The context size in tokens. By default it is looked up.
        max_concurrency: The most requests in flight at once.
        thinking: True, False, or the provider's word for an effort, such as "high". A dict is
            sent as the request's `thinking` field.
        price: What it charges. By default a hosted model's is looked up, and others have none.
        request_fields: Added to every request's body. None removes a field. `extra_body` and
            `extra_headers` work as in OpenAI's SDK.
    """
    kind, name = _split(model)
    _check_number("timeout", timeout, int | float, 0.001)
    _check_number("retries", retries, int, 0)
    _check_number("window", window, int, 1)
    _check_number("max_concurrency", max_concurrency, int, 1)
    _check_number("max_tokens", max_tokens, int, 1)
    if not isinstance(price, Price | None):
        raise UsageError(f"price takes Price(input=..., output=..., currency=...), not {price!r}.")
    if api is not None and api not in PATHS:
        raise UsageError(f"api must be one of {', '.join(PATHS)}, not {api!r}.")
    if isinstance(thinking, str):
        thinking = _ON_OR_OFF.get(thinking.strip().lower(), thinking)
    elif thinking not in (None, True, False) and not isinstance(thinking, dict):
        raise UsageError(
            f'thinking must be True, False, a word such as "high", or a dict, not {thinking!r}.'
        )
    for option in ("extra_body", "extra_headers"):
        if not isinstance(request_fields.get(option) or {}, Mapping):
            raise UsageError(f"{option} must be a dict.")
    if extra_headers := request_fields.pop("extra_headers", None):
        headers = {**(headers or {}), **extra_headers}
    options: dict[str, Any] = {
        "base_url": base_url,
        "api_key": api_key,
        "api": api,
        "headers": headers,
        "timeout": timeout,
        "retries": retries,
        "window": window,
        "max_concurrency": max_concurrency,
        "thinking": thinking,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "price": price,
    }
    given = {option: value for option, value in options.items() if value is not None}
    if kind == "local":
        from thinkact.models.local import LocalModel

        local = LocalModel(name, **given, **request_fields)
        local.profile = replace(local.profile, price=price)
        return local
    if kind == "ollama":
        from thinkact.models.ollama import OllamaModel

        return OllamaModel(name, **given, **request_fields)
    return HttpModel(kind, name, **given, **request_fields)


def resolve(model: str | Model | Sequence[str | Model] | None) -> Model:
    """What `Agent(model)` means: a name, a `Model`, a list of fallbacks, or the default."""
    if model is None:
        model = os.environ.get("THINKACT_MODEL", "").strip() or "local"
    if isinstance(model, str):
        return connect(model)
    if isinstance(model, Model) and not isinstance(model, type):
        return model
    if isinstance(model, list | tuple) and model:
        models = [resolve(each) for each in model]
        return Fallback(models) if len(models) > 1 else models[0]
    raise UsageError(
        'A model is a "provider:name" string, an object with a stream method, or a list of at '
        f"least one of these, not this {type(model).__name__}."
    )


def check_prices(models: Iterable[Model], limit: str) -> None:
    """Refuse a money limit over these models unless each has a price, all in one currency."""
    currencies: dict[str, str] = {}
    for profile in map(profile_of, _each_of(models)):
        if profile.scripted and not profile.price:
            continue
        if not (currency := priced(Usage(), profile.price).currency):
            raise UsageError(
                f"{limit} needs a price for each model that it covers, and {profile.name} has "
                "none. Give it one for a million tokens, as in "
                'connect(..., price=Price(input=0.8, output=2, currency="CNY")).'
            )
        currencies.setdefault(currency, profile.name)
    if len(currencies) > 1:
        listed = " and ".join(f"{name} in {currency}" for currency, name in currencies.items())
        raise UsageError(
            f"{limit} needs all its prices in one currency, and has {listed}. "
            "Give each model a price in the same one, with connect(..., price=Price(...))."
        )


def _each_of(models: Iterable[Model]) -> list[Model]:
    """The models, with each list of fallbacks opened."""
    groups = (model.models if isinstance(model, Fallback) else [model] for model in models)
    return [model for group in groups for model in group]


def _split(model: str) -> tuple[str, str]:
    """The provider and the name in "provider:name". The error for a typo suggests the fix."""
    if not isinstance(model, str):
        raise UsageError(f'connect takes a "provider:name" string, not {type(model).__name__}.')
    kind, colon, name = model.replace("：", ":", ":" not in model).partition(":")
    kind, known = kind.strip().lower(), ["local", *PROVIDERS]
    if kind in known:
        return kind, name.strip()
    import difflib

    nearest = [each for each in known if kind.startswith(each)]
    nearest += difflib.get_close_matches(kind, known, n=1)
    guess = ""
    if nearest:
        rest = name if colon else model if len(kind) > len(nearest[0]) + 1 else ""
        guess = f' Did you mean "{nearest[0]}{":" if rest else ""}{rest}"?'
    raise UsageError(
        f'Unknown provider {kind!r}.{guess} A model is written "provider:name", and the '
        f"providers are {', '.join(known)}."
    )


def _check_number(option: str, value: Any, kind: Any, least: float) -> None:
    if value is not None and not (isinstance(value, kind) and least <= value < math.inf):
        what = "a whole number" if kind is int else "a number"
        raise UsageError(f"{option} must be {what}, at least {least}, not {value!r}.")


class Fallback:
    """Several models as one: each is tried when those before it have failed."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models = _each_of(models)
        self._leaks_calls = any(profile_of(model).leaks_calls for model in models)
        self._first = self._profile = Profile(leaks_calls=self._leaks_calls)

    @property
    def profile(self) -> Profile:
        """The first model's, read afresh because its window may become known."""
        if (first := profile_of(self.models[0])) is not self._first:
            self._first, self._profile = first, replace(first, leaks_calls=self._leaks_calls)
        return self._profile

    async def find_window(self) -> None:
        if find := getattr(self.models[0], "find_window", None):
            await find()

    def __repr__(self) -> str:
        return repr(list(self.models))

    async def stream(self, request: Request) -> AsyncGenerator[Piece, None]:
        errors: list[ModelError] = []
        for model in self.models:
            profile = profile_of(model)
            if errors:
                yield Restart(str(errors[-1]), profile=profile)
            asked = request if profile.grammar else replace(request, grammar=None)
            if type(model) is HttpModel and len(errors) + 1 < len(self.models):
                reply = model.stream(asked, patient=False)  # The next model is the quicker way.
            else:
                reply = model.stream(asked)
            try:
                async with aclosing(reply) as pieces:
                    async for piece in pieces:
                        if isinstance(piece, Completion):
                            piece = replace(piece, model=piece.model or profile.name)
                        yield piece
                return
            except ModelError as error:
                errors.append(error)
            if len(errors) < len(self.models):
                log.warning("Trying the next model, as %s failed: %s", profile.name, errors[-1])
        # Raise first what the engine can cure, by compacting, changing protocol or withholding.
        curable: list[ModelError] = [
            e for e in errors if isinstance(e, ContextOverflow | ToolsUnsupported)
        ]
        curable += [e for e in errors if isinstance(e, ContentRefused)]
        chosen = curable[0] if curable else errors[-1]
        for other in errors:
            if other is not chosen:
                chosen.add_note(f"Also failed: {other}")
        raise chosen

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for model in self.models:
                if aclose := getattr(model, "aclose", None):
                    stack.push_async_callback(aclose)
