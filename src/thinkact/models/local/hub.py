"""Files from Hugging Face, or from the mirror that HF_ENDPOINT names."""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from huggingface_hub import HfApi, RepoFile, constants, errors
from tqdm import tqdm  # type: ignore[import-untyped]

from thinkact.core.errors import ModelError
from thinkact.models.local.progress import Advance

REACH_TIMEOUT = 15


class Unavailable(ModelError):
    """The hub cannot be reached, or will not give this repository."""


def cached(repo: str) -> dict[str, Path]:
    """What other programs have already put in the shared Hugging Face cache."""
    folder = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    if not (main := folder / "refs" / "main").is_file():
        return {}
    snapshot = folder / "snapshots" / main.read_text().strip()
    return {p.relative_to(snapshot).as_posix(): p for p in snapshot.rglob("*") if p.is_file()}


def sizes(repo: str) -> dict[str, int]:
    with _api(repo) as api:
        # The listing retries in silence for long, and has no timeout. This fails fast.
        api.model_info(repo, timeout=REACH_TIMEOUT)
        entries = api.list_repo_tree(repo, recursive=True)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}


def download(repo: str, file: str, folder: Path, advance: Advance | None = None) -> Path:
    class Counter(tqdm):  # type: ignore[misc]
        def __init__(self, **_: Any) -> None:
            super().__init__(disable=True, file=io.StringIO())

        def update(self, n: float | None = 1) -> None:
            if advance:
                advance(int(n or 0))

    with _api(repo) as api:
        return Path(api.hf_hub_download(repo, file, local_dir=folder, tqdm_class=Counter))


@contextmanager
def _api(repo: str) -> Iterator[HfApi]:
    """A client that is silent and sends no telemetry, and whose failures say what to do."""
    endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
    log = logging.getLogger("huggingface_hub")
    before = log.level, constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET
    log.setLevel(logging.CRITICAL)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_DISABLE_XET = True  # it runs in threads of its own, which we cannot stop
    try:
        yield HfApi(endpoint=endpoint)
    except errors.RepositoryNotFoundError as error:
        raise Unavailable(
            f"Cannot get {repo}: check the name, and set HF_TOKEN if it is private or gated."
        ) from error
    except (
        httpx2.HTTPError,
        errors.LocalEntryNotFoundError,
        errors.FileMetadataError,
        errors.OfflineModeIsEnabled,
    ) as error:
        response = getattr(error, "response", None)
        reason = f"HTTP {response.status_code}" if response is not None else str(error)
        raise Unavailable(
            f"Cannot download {repo} ({reason.strip() or type(error).__name__}). Check the name "
            "and the network, set HF_ENDPOINT to a mirror, or name a file: local:PATH.gguf."
        ) from error
    finally:
        log.setLevel(before[0])
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET = before[1:]
