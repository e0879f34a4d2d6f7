"""Signs links to files, for a browser that has none of its chat app's credentials.

A signature opens one file of one conversation, until it expires. The secret is random, so a link
helps nobody to guess the server's key, and is in the journal, so all servers share it.
"""

from __future__ import annotations

import hmac
import json
import secrets
import time
from collections.abc import Mapping

from thinkact.core.errors import check_version
from thinkact.engine.log import ThreadStore
from thinkact.journal.entries import Entries
from thinkact.runs.background import failure_logged

FORMAT = 1
LINK_SECONDS = 7 * 86_400


class LinkSigner:
    def __init__(self, store: ThreadStore, api_key: str) -> None:
        self._store = store
        self._api_key = api_key
        self._secret = ""

    async def load(self) -> None:
        """Get the secret, or make it. If the journal fails, nothing is signed or accepted."""
        if not self._secret:
            with failure_logged("Could not read the secret for links to files"):
                self._secret = await self._store.call(self._read)

    def _read(self) -> str:
        entries, new = Entries(self._store.journal, "secret"), secrets.token_hex(32)
        entry = entries.get("links")
        data = entry.data if entry else None
        data = data or entries.update("links", lambda old: old or {"v": FORMAT, "secret": new})
        assert data
        check_version("The secret for links", data["v"], FORMAT)
        return str(data["secret"])

    def signed(self, conversation_id: str, digest: str, query: dict[str, str]) -> dict[str, str]:
        """A link's query, with its expiry and signature added."""
        if not self._secret:
            return query
        query = query | {"expires": str(int(time.time() + LINK_SECONDS))}
        return query | {"signature": self._signature(conversation_id, digest, query)}

    async def accepts(self, conversation_id: str, digest: str, query: Mapping[str, str]) -> bool:
        await self.load()
        given = query.get("signature", "").encode(errors="replace")
        right = hmac.compare_digest(given, self._signature(conversation_id, digest, query).encode())
        return bool(self._secret) and right and int(query["expires"]) > time.time()

    def _signature(self, conversation_id: str, digest: str, query: Mapping[str, str]) -> str:
        # The server's key is signed too, so that changing it ends every link.
        fields = [query.get(name) for name in ("user", "name", "expires")]
        text = json.dumps([self._api_key, conversation_id, digest, *fields])
        return hmac.new(self._secret.encode(), text.encode(), "sha256").hexdigest()[:32]
