"""Noticing that a server has silently dropped the start of a prompt, as Ollama does."""

from __future__ import annotations

import logging

from thinkact.core.language import estimate_tokens
from thinkact.core.model import Request

log = logging.getLogger("thinkact")

_SMALLEST_WINDOW = 2048
_CLEAR_GROWTH = 256


class TruncationWatch:
    def __init__(self, model: str) -> None:
        self._model = model
        self._warned = False

    def check(self, request: Request, read: int) -> None:
        """Warn, once, if the server read far less than was sent, or no more than the last time."""
        if self._warned or not read or not request.messages:
            return
        # Each prompt leaves its figures on its last message, where the next step finds them.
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
