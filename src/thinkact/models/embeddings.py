"""Embedding models: a provider's `/embeddings`, or one that fastembed runs in this process."""

from __future__ import annotations

import importlib.util
import os
import threading
from typing import Any

from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import UsageError, needs_extra
from thinkact.core.model import Model
from thinkact.models.client import HttpAttempt, HttpClient
from thinkact.models.codec import dump, load
from thinkact.models.connecting import connect
from thinkact.models.faults import Fault
from thinkact.models.http_model import HttpModel

LOCAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SECONDS = 60.0
_BATCH = 10  # the most that Qwen takes
_REPLY_BYTES = 2**24


def open_embeddings(model: str | Model) -> LocalEmbeddings | HttpEmbeddings:
    if isinstance(model, str):
        kind, _, name = model.partition(":")
        if kind.strip().lower() == "local":
            return LocalEmbeddings(name.strip() or LOCAL_MODEL)
        model = connect(model)
    if not isinstance(model, HttpModel) or model.client.endpoint.api == "anthropic":
        raise UsageError(
            'This model gives no embeddings. Name one such as "openai:text-embedding-3-small" or '
            '"qwen:text-embedding-v4", or use "local".'
        )
    return HttpEmbeddings(model.client)


class HttpEmbeddings:
    """Asks a provider's `/embeddings`, through the client of a model that `connect` made."""

    def __init__(self, client: HttpClient) -> None:
        self.name = client.name
        self._client = client
        self._url = client.endpoint.beside("/embeddings")

    async def aclose(self) -> None:
        await self._client.aclose()

    async def embed(self, texts: list[str]) -> list[Any]:
        vectors: list[Any] = []
        for start in range(0, len(texts), _BATCH):
            for attempt in self._client.attempts():
                async with attempt:
                    vectors += await self._request(attempt, texts[start : start + _BATCH])
                    break
        return vectors

    async def _request(self, attempt: HttpAttempt, texts: list[str]) -> list[Any]:
        fields = {"model": self.name.partition(":")[2], "input": texts, "encoding_format": "float"}
        seconds = min(self._client.timeout, _SECONDS)
        response = await attempt.post([dump(fields)], url=self._url, timeout=seconds)
        body = await response.read_some(_REPLY_BYTES)
        try:
            items = sorted(load(body)["data"], key=lambda item: item.get("index", 0))
            return [item["embedding"] for item, _ in zip(items, texts, strict=True)]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Fault("the reply does not hold a vector for each text") from None


class _Engine:
    """A loaded fastembed model. Its threads do not survive a fork, so each process has its own."""

    def __init__(self) -> None:
        self.model: Any = None
        self.lock = threading.Lock()


class LocalEmbeddings:
    """Runs a fastembed model in this process. It is downloaded and loaded on first use."""

    def __init__(self, name: str) -> None:
        if importlib.util.find_spec("fastembed") is None:
            with needs_extra("embeddings", 'embed="local"'):
                import fastembed  # noqa: F401
        self.name = f"local:{name}"
        self._engine = PerProcess(_Engine)

    async def aclose(self) -> None:
        """There is no connection to end."""

    def embed(self, texts: list[str]) -> list[Any]:
        engine = self._engine.get()
        with engine.lock:
            engine.model = engine.model or self._load(self.name.partition(":")[2])
            return [vector.tolist() for vector in engine.model.embed(texts)]

    def _load(self, name: str) -> Any:
        from fastembed import TextEmbedding
        from platformdirs import user_cache_path

        known = [model["model"] for model in TextEmbedding.list_supported_models()]
        if name.lower() not in map(str.lower, known):
            raise UsageError(f"fastembed has no model {name!r}. It has: {', '.join(known)}.")
        # Left to itself, fastembed keeps its downloads in the temporary folder.
        ours = user_cache_path("thinkact", appauthor=False) / "embeddings"
        return TextEmbedding(name, cache_dir=os.environ.get("FASTEMBED_CACHE_PATH") or str(ours))
