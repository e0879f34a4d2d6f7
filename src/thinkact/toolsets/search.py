"""The web search tool, and the services that it can ask."""

from __future__ import annotations

import asyncio
import html
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from thinkact.core.errors import ToolError, UsageError
from thinkact.core.messages import Json, Language
from thinkact.core.secrets import GivenSecrets, secrets_in
from thinkact.core.wording import clip, say
from thinkact.models.endpoint import find_key
from thinkact.tools.context import Context
from thinkact.tools.tool import tool
from thinkact.tools.toolset import Toolset
from thinkact.toolsets.requesting import (
    HttpReply,
    NoReply,
    checked_headers,
    checked_url,
    send_to_service,
)
from thinkact.toolsets.support import check_positive, fits_a_header

_MAX_RESULTS = 20  # the most that Tavily and Brave give
_MAX_BYTES = 5_000_000
_LONGEST_TEXT = 600  # characters of each result
_PERIODS = ("day", "week", "month", "year")
_TRIES = 3
_LONGEST_WAIT = 5  # seconds


@dataclass(frozen=True, slots=True, kw_only=True)
class _Service:
    """A search service. Most fields are its own names for the parts of a request or a reply."""

    base_url: str = ""
    path: str
    method: str = "POST"
    key_variable: str = ""
    key_header: tuple[str, str] = ("authorization", "Bearer ")
    """The header's name, and what comes before the key."""
    query: str = "query"
    count: str = ""
    period: str = "time_range"
    periods: tuple[str, ...] = _PERIODS
    always: Mapping[str, object]
    """What every request also says."""
    success: str = "results"
    """A field that only a successful reply has. Some errors come with HTTP 200."""
    hits: str = "results"
    failures: str = ""
    """Where a reply lists what kept it from finding anything."""
    title: str = "title"
    texts: tuple[str, ...] = ("content",)
    dates: tuple[str, ...]
    if_forbidden: str = "web.check_key"
    """The advice after HTTP 403."""


_SERVICES = {
    "searxng": _Service(
        path="search",
        method="GET",
        query="q",
        always={"format": "json"},
        failures="unresponsive_engines",
        dates=("publishedDate",),
        if_forbidden="web.allow_json",
    ),
    "tavily": _Service(
        base_url="https://api.tavily.com",
        path="search",
        key_variable="TAVILY_API_KEY",
        count="max_results",
        always={"include_published_date": True},
        dates=("published_date",),
    ),
    "brave": _Service(
        base_url="https://api.search.brave.com",
        path="res/v1/web/search",
        method="GET",
        key_variable="BRAVE_API_KEY",
        key_header=("x-subscription-token", ""),
        query="q",
        count="count",
        period="freshness",
        periods=("pd", "pw", "pm", "py"),
        always={"text_decorations": "false", "result_filter": "web"},
        success="type",
        hits="web.results",
        texts=("description",),
        dates=("page_age",),
    ),
    "bocha": _Service(
        base_url="https://api.bochaai.com",
        path="v1/web-search",
        key_variable="BOCHA_API_KEY",
        count="count",
        period="freshness",
        periods=("oneDay", "oneWeek", "oneMonth", "oneYear"),
        always={"summary": True},
        success="data",
        hits="data.webPages.value",
        title="name",
        texts=("summary", "snippet"),
        dates=("datePublished", "dateLastCrawled"),  # despite its name, also when it was published
    ),
}


class Search(Toolset):
    """Search the web through "searxng", "tavily", "brave" or "bocha".

    Args:
        api_key: By default TAVILY_API_KEY, BRAVE_API_KEY or BOCHA_API_KEY.
        base_url: Where the service is. For SearXNG, by default SEARXNG_URL.
        headers: Sent too, as for a server behind a password.
        max_results: For one search, up to 20.
        timeout: Seconds for a request.
    """

    def __init__(
        self,
        provider: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_results: int = 5,
        timeout: float = 30,
    ) -> None:
        check_positive(timeout=timeout)
        if type(max_results) is not int or not 1 <= max_results <= _MAX_RESULTS:
            raise UsageError(f"`max_results` must be a whole number from 1 to {_MAX_RESULTS}.")
        name = str(provider).lower()
        if name not in _SERVICES:
            raise UsageError(f"The provider of Search must be one of {', '.join(_SERVICES)}.")
        self._service = service = _SERVICES[name]
        variable = f"{name.upper()}_URL"
        if not (base_url := base_url or service.base_url or find_key([variable])[1]):
            raise UsageError(f"Give Search your server's address as base_url=, or set {variable}.")
        base = checked_url("`base_url`", base_url)
        self._url = base.with_path(_with_ending(base.path, service.path), keep_query=True)
        key = (api_key or "").strip()
        if service.key_variable and not (key := key or find_key([service.key_variable])[1]):
            raise UsageError(
                f"No API key for {name}. Set {service.key_variable} in the environment or in a "
                ".env file in the current folder. In Python, Search also takes api_key=."
            )
        if not fits_a_header(key):
            raise UsageError("The API key must be one line of ASCII text. Check how it was pasted.")
        header, scheme = service.key_header
        self._headers = {"accept": "application/json"} | ({header: scheme + key} if key else {})
        self._headers |= checked_headers(headers)
        self._secrets = GivenSecrets([key, *secrets_in(self._headers.items())])
        self._max_results = max_results
        self._timeout = timeout

    @tool(read_only=True, untrusted=True)
    async def search_web(
        self,
        query: str,
        past: Literal["day", "week", "month", "year"] | None = None,
        context: Context[Any] | None = None,
    ) -> list[Json] | str:
        """Search the web. Each result has a title, a date, some text and a URL to cite.

        Args:
            query: A few keywords.
            past: Only pages from the past day, week, month or year.
        """
        service, language = self._service, context.language if context else "en"
        if not query.strip():
            raise ToolError(say(language, "web.no_query"))
        fields: Json = {service.query: query.strip(), **service.always}
        if service.count:
            fields[service.count] = self._max_results
        if past:
            fields[service.period] = service.periods[_PERIODS.index(past)]
        try:
            data = self._data_in(await self._ask(fields), language)
        except NoReply as error:
            raise ToolError(say(language, "web.no_reply", reason=error)) from None
        hits = _at(data, service.hits)
        rows: dict[str, Json] = {}
        for hit in hits if isinstance(hits, list) else ():
            if isinstance(url := _at(hit, "url"), str) and re.match("https?://", url, re.I):
                rows.setdefault(url, self._row(hit))
        if not rows and (failures := _at(data, service.failures)):
            raise ToolError(say(language, "web.search_failed", reason=clip(str(failures), 500)))
        return list(rows.values())[: self._max_results] or say(language, "web.nothing_found")

    async def _ask(self, fields: Json) -> HttpReply:
        """The reply, after waiting out a short rate limit: calls in one reply run at once."""
        method, url, headers, body = self._service.method, self._url, self._headers, None
        if method == "GET":
            url = url.update_query(fields)
        else:
            headers, body = headers | {"content-type": "application/json"}, json.dumps(fields)
        for tries in range(1, _TRIES + 1):
            reply = await send_to_service(
                method, url, headers, body, max_bytes=_MAX_BYTES, timeout=self._timeout
            )
            asked = reply.headers.get("Retry-After", "")
            wait = float(asked) if asked.isdecimal() else tries
            if reply.status != 429 or wait > _LONGEST_WAIT or tries == _TRIES:
                break
            await asyncio.sleep(wait)
        return reply

    def _data_in(self, reply: HttpReply, language: Language) -> Any:
        text = self._secrets.hide(reply.text)
        with suppress(ValueError, RecursionError):
            data = json.loads(text)
            if reply.status == 200 and _at(data, self._service.success) is not None:
                return data
            text = json.dumps(data, ensure_ascii=False)
        advice = {401: "web.check_key", 403: self._service.if_forbidden}.get(reply.status)
        if reply.status in (404, 405) or (reply.status == 200 and text.lstrip().startswith("<")):
            advice = "web.check_address"
        reason = f"HTTP {reply.status} {clip(' '.join(text.split()), 500)}"
        hint = f"\n{say(language, advice)}" if advice else ""
        raise ToolError(say(language, "web.search_failed", reason=reason) + hint)

    def _row(self, hit: Json) -> Json:
        service = self._service
        return {
            "title": _plain(hit.get(service.title)),
            "date": next(filter(None, (_day(hit.get(name)) for name in service.dates)), None),
            "text": next(filter(None, (_plain(hit.get(name)) for name in service.texts)), ""),
            "url": hit["url"],
        }


def _with_ending(path: str, ending: str) -> str:
    """The path with the ending, of which the user may have pasted some or all already."""
    start, steps = path.rstrip("/"), ending.split("/")
    pasted = (n for n in range(len(steps), 0, -1) if start.split("/")[-n:] == steps[:n])
    return "/".join([start, *steps[next(pasted, 0) :]])


def _at(data: Any, path: str) -> Any:
    """The value at a dotted path, or `None`."""
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _plain(text: object) -> str:
    if not isinstance(text, str):
        return ""
    # Only entities that end in a semicolon, or "?a=1&copy=2" would gain a copyright sign.
    text = re.sub(r"&#?\w{1,10};", lambda entity: html.unescape(entity[0]), text)
    return clip(" ".join(text.split()), _LONGEST_TEXT)


def _day(written: Any) -> str | None:
    """The day in an ISO date or an email's, in the zone that it was written for."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return parse(str(written)).date().isoformat()
    return None
