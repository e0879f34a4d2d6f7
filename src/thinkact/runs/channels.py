"""Where notices go: to a function, to a shared Apprise URL, or to each user's own."""

from __future__ import annotations

import inspect
import logging
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import Unreachable, UsageError, needs_extra
from thinkact.core.secrets import GivenSecrets
from thinkact.core.wording import say
from thinkact.runs.notices import Notice

Target = str | Mapping[str, str] | Callable[[Notice], object]
Notify = Target | Sequence[Target] | None

MAX_TEXT_BYTES = 1400
"""With the title and the link, that fits WeCom's 2,048, the lowest limit of the usual services."""

# Feishu, WeCom and Discord act on these even in plain text. A zero-width space disarms them.
_MARKUP = re.compile(
    r"<(?=[@!#]|/?at?\b)|@(?=(?:everyone|here|channel|all)\b(?!\.\w))", re.I | re.A
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_sending: ContextVar[bool] = ContextVar("thinkact_sending", default=False)


class Channel:
    """One of the targets in `notify`. Its `name` holds no secret, and outlasts a restart."""

    def __init__(self, target: Target, name: str) -> None:
        self.name = name
        self._target = target
        urls = [target] if isinstance(target, str) else []
        urls += target.values() if isinstance(target, dict) else []
        self._secrets = GivenSecrets(url for url in urls if isinstance(url, str))
        for url in urls:
            _service(url)

    def only_if_unseen(self, notice: Notice) -> bool:
        """Whether the notice is dropped if a reader saw its event happen."""
        return notice.kind in ("answer", "failure") or self._is_for_another(notice)

    def _is_for_another(self, notice: Notice) -> bool:
        """Whether this is a shared channel, and the notice is meant for one user.

        The reminders of whoever runs the agent have no other way to arrive, so they go in full.
        """
        is_owners = notice.kind == "timer" and not (notice.user or notice.anonymous)
        return isinstance(self._target, str) and notice.audience == "user" and not is_owners

    async def send(self, notice: Notice) -> None:
        """Blocking work gets a thread of its own, so a slow target takes none that runs need."""
        target = self._target
        if isinstance(target, str):
            shown = replace(notice, text="") if self._is_for_another(notice) else notice
            await in_new_thread(partial(_post, target, shown))
        elif isinstance(target, Mapping):
            if notice.audience == "user" and notice.user:
                url = await in_new_thread(partial(target.get, notice.user))
                if url:
                    await in_new_thread(partial(_post, url, notice))
        elif inspect.isawaitable(sent := await in_new_thread(partial(target, notice))):
            await sent


def channels_for(notify: Notify) -> list[Channel]:
    given: Any = notify if isinstance(notify, list | tuple) else [] if notify is None else [notify]
    channels, count = [], Counter[str]()
    for target in given:
        if isinstance(target, str):
            name = found[0] if (found := re.match(r"\w+://", target)) else "URL"
        elif isinstance(target, Mapping):
            name = "users' URLs"
        elif callable(target):
            name = getattr(target, "__name__", type(target).__name__)
        else:
            raise UsageError(
                "`notify` takes functions, Apprise URLs and mappings from users to URLs, "
                f"not a {type(target).__name__}."
            )
        count[name] += 1
        channels.append(Channel(target, f"{name} #{count[name]}"))
    return channels


def _service(url: str) -> Any:
    with needs_extra("notify", "A URL in `notify`"):
        import apprise
        from apprise.logger import quiet_logs

    with quiet_logs():
        service = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        if not (isinstance(url, str) and service.add(url)):
            scheme = re.match(r"\w+://", str(url))
            raise UsageError(
                f"Apprise cannot use the URL {scheme[0] if scheme else ''}... in `notify`. "
                "Check its form, as in feishu://TOKEN or, for a webhook, jsons://HOST/PATH."
            )
    return service


def _post(url: str, notice: Notice) -> None:
    """Send a notice as plain text. Both libraries log URLs, so they are silenced meanwhile."""
    service = _service(url)
    from apprise.logger import quiet_logs

    for name in ("urllib3.connectionpool", "urllib3.connection", "urllib3.poolmanager"):
        logging.getLogger(name).addFilter(_is_not_ours)
    _sending.set(True)
    with quiet_logs():
        if not service.notify(_body(notice), notice.title, body_format="text"):
            raise Unreachable("the service refused it, or did not answer")


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _sending.get()


def _body(notice: Notice) -> str:
    text = _plain(notice.text)
    if len(text.encode()) > MAX_TEXT_BYTES:
        text = text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore") + "…"
    if notice.audience == "staff":  # quoted, so that it cannot pass for the lines below
        text = "\n".join(f"> {line}" for line in text.splitlines())
    user = notice.user and say(notice.language, "notices.user", user=_plain(notice.user))
    lines = [text, user, notice.link, say(notice.language, "notices.id", id=notice.id)]
    return "\n".join(filter(None, lines))


def _plain(text: str) -> str:
    text = _CONTROL.sub("", text.encode(errors="replace").decode())
    return _MARKUP.sub("\\g<0>\u200b", text)
