"""Downloads a model from Hugging Face (or the mirror in HF_ENDPOINT), and converts it to GGUF."""

from __future__ import annotations

import atexit
import io
import logging
import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import httpx2
from filelock import FileLock, Timeout
from huggingface_hub import HfApi, RepoFile, constants, errors
from rich.filesize import decimal
from safetensors import SafetensorError
from tqdm import tqdm  # type: ignore[import-untyped]

from thinkact.core.concurrency import PerProcess
from thinkact.core.errors import ModelError, UsageError
from thinkact.models.local import cache
from thinkact.models.local.cache import Abandoned, HubRepository
from thinkact.models.local.convert import Converter
from thinkact.models.local.progress import Advance, progress

# One fetch at a time, because the hub's settings and the progress bar are process-wide.
_one_at_a_time = PerProcess(threading.Lock)

PREFERRED = ("Q4_K_M", "Q4_0", "Q5_K_M", "Q8_0")
CONVERTIBLE = ("Q4_0", "Q8_0", "F16")
SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json")
TEMPLATE = "chat_template.jinja"

PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.\w+$)")
QUANT = re.compile(r"(?<![A-Z0-9])(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?FP?(?:16|32)|MXFP4)(?![A-Z0-9])")
# Small models that only guess ahead for the real one, and are published beside it.
DRAFT = re.compile(r"(?<![a-z0-9])(mtp|draft|dflash|eagle3)(?![a-z0-9])")
SHARD = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors")

REACH_TIMEOUT = 15


def fetch(choices: tuple[HubRepository, ...], abandoned: threading.Event) -> Path:
    """The GGUF file of the first choice that is on this machine, or else that can be downloaded."""
    for repository in choices:
        if files := _in_shared_cache(repository):
            if files[0].suffix.lower() == ".gguf":
                return files[0]
            return _prepare(repository, abandoned)
    for repository in choices[:-1]:
        with suppress(_Unavailable):
            return _prepare(repository, abandoned)
    return _prepare(choices[-1], abandoned)


def _in_shared_cache(repository: HubRepository) -> list[Path]:
    files = _shared_files(repository.id)
    try:
        return [files[name] for name in _select(repository, files)]
    except UsageError:
        return []


def _prepare(repository: HubRepository, abandoned: threading.Event) -> Path:
    """Put a repository's model in our cache, unless another process has just done so."""
    folder = cache.folder_of(repository)
    with _one_at_a_time.get(), _folder_lock(folder, abandoned):
        if path := cache.ready(repository):
            return path
        with _FetchJob(repository, folder.with_name(f"{folder.name}.partial"), abandoned) as job:
            files = job.run()
            for file in files:
                with file.open("r+b") as opened:
                    os.fsync(opened.fileno())
            shutil.rmtree(folder, ignore_errors=True)  # still there if a user deleted the model
            job.output.rename(folder)
            return folder / files[0].name


@contextmanager
def _folder_lock(folder: Path, abandoned: threading.Event) -> Iterator[None]:
    """Keep other processes from preparing the same model at the same time."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.with_name(f"{folder.name}.lock"))
    told = False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            if abandoned.is_set():
                raise Abandoned from None
            if not told:
                print("Waiting for another run that is preparing this model", file=sys.stderr)
                told = True
    try:
        yield
    finally:
        lock.release()


class _FetchJob:
    """Downloads and converts in a scratch folder.

    After an interruption, finished downloads are kept and anything half done is removed.
    """

    def __init__(
        self, repository: HubRepository, scratch: Path, abandoned: threading.Event
    ) -> None:
        self.repository, self.scratch, self.abandoned = repository, scratch, abandoned
        self.downloads, self.output = scratch / "downloads", scratch / "output"
        self._process = os.getpid()

    def __enter__(self) -> _FetchJob:
        self._remove_partial()  # a killed process may have left files
        self.output.mkdir(parents=True)
        atexit.register(self._remove_partial)  # an exit does not wait for this thread to clean up
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        atexit.unregister(self._remove_partial)
        self._remove_partial()
        if failure in (None, UsageError):
            shutil.rmtree(self.scratch, ignore_errors=True)

    def _remove_partial(self) -> None:
        if self._process != os.getpid():  # a forked child is exiting, and the work goes on
            return
        shutil.rmtree(self.output, ignore_errors=True)
        with suppress(OSError):
            for file in list(self.downloads.rglob("*.incomplete")):
                file.unlink()

    def run(self) -> list[Path]:
        """Put the model's files in `output`."""
        repo = self.repository.id
        try:
            return self._run()
        except (JSONDecodeError, SafetensorError, KeyError) as error:
            raise UsageError(f"{repo} has a damaged or unusual file: {error!r}.") from error

    def _run(self) -> list[Path]:
        repo = self.repository.id
        if files := _in_shared_cache(self.repository):
            shards = [file for file in files if file.suffix == ".safetensors"]
            return [self._convert(Converter(repo, files[0].parent), shards)]

        sizes = _file_sizes(repo)
        wanted = {name: sizes[name] for name in _select(self.repository, sizes)}
        large = {name: size for name, size in wanted.items() if name.endswith(".safetensors")}
        if not large:
            return [file.rename(self.output / file.name) for file in self._download(wanted)]
        for name in wanted.keys() - large.keys():
            _download_file(repo, name, self.downloads)
        converter = Converter(repo, self.downloads)
        # The converted file is about a third of the size of the 16-bit weights.
        shards = self._download(large, spare=sum(large.values()) // 3)
        return [self._convert(converter, shards)]

    def _download(self, sizes: dict[str, int], spare: int = 0) -> list[Path]:
        repo = self.repository.id
        if max(sizes.values()) > constants.MAX_HTTP_DOWNLOAD_SIZE:
            raise UsageError(
                f"{repo} has a file of {decimal(max(sizes.values()))}, more than Hugging Face "
                f"serves over plain HTTP. Run `hf download {repo} {shlex.join(sizes)}`, then try "
                "again: thinkact reads what that command has downloaded."
            )
        missing = sum(size for name, size in sizes.items() if not (self.downloads / name).exists())
        self._need_room(missing + spare)
        if not missing:
            return [self.downloads / name for name in sizes]
        with progress(f"Downloading {repo}", missing, self.abandoned) as advance:
            return [_download_file(repo, name, self.downloads, advance) for name in sizes]

    def _convert(self, converter: Converter, shards: list[Path]) -> Path:
        name, quant = self.repository.id.partition("/")[2], self.repository.quant or CONVERTIBLE[0]
        tensors = converter.plan(shards, quant)
        size = sum(tensor.size for tensor in tensors)
        self._need_room(size)
        target = self.output / f"{name}-{quant}.gguf"
        with progress(f"Converting {name} to {quant}", size, self.abandoned) as advance:
            converter.write(tensors, target, advance)
        return target

    def _need_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self.scratch).free):
            raise ModelError(
                f"{self.repository.id} needs {decimal(size)} of disk, and {self.scratch.parent} "
                f"has {decimal(free)} free. Make room, or set THINKACT_CACHE to another folder."
            )


def _select(repository: HubRepository, files: Collection[str]) -> list[str]:
    """The files that make up the model: one GGUF's parts in order, or all that converting needs."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if _is_model(repository, file.lower()):
            models.setdefault(PART.sub("", file), []).append(file)
    if models:
        return _check_parts(repository, models[_choose(repository, models)])

    shards = sorted(filter(SHARD.fullmatch, files))
    if not shards or any(name not in files for name in SETTINGS):
        raise UsageError(
            f"{repository.id} holds neither a GGUF file nor a chat model's safetensors. "
            "Name a GGUF repository."
        )
    if repository.quant and repository.quant not in CONVERTIBLE:
        raise UsageError(
            f"{repository.id} has no GGUF file, and can be converted to "
            f"{', '.join(CONVERTIBLE)} but not to {repository.quant}."
        )
    return [
        *SETTINGS,
        *([TEMPLATE] if TEMPLATE in files else []),
        *_check_parts(repository, shards),
    ]


def _is_model(repository: HubRepository, file: str) -> bool:
    """Whether a file is the model, not a projector, an importance matrix or a draft model."""
    if not file.endswith(".gguf") or re.search("mmproj|imatrix", file):
        return False
    # A word such as MTP may be part of the model's own name, but never its start.
    in_name = DRAFT.findall(repository.id.lower().partition("/")[2])
    leads = any(DRAFT.match(part) for part in file.split("/"))
    return not leads and all(word in in_name for word in DRAFT.findall(file))


def _choose(repository: HubRepository, models: Collection[str]) -> str:
    """The GGUF model with the quantisation that was asked for, or else with a preferred one."""
    labels = {_quant(name): name for name in sorted(models, key=len, reverse=True)}
    for quant in [repository.quant] if repository.quant else PREFERRED:
        if quant in labels:
            return labels[quant]
    # A publisher's own mark may come with it, as in UD-Q4_K_XL or i1-Q4_K_M.
    for name in sorted(models, key=len) if repository.quant else ():
        if re.search(rf"(?i)(^|[-./]){re.escape(repository.quant or '')}\.gguf$", name):
            return name
    if not repository.quant and len(labels) == 1:
        return next(iter(labels.values()))
    raise UsageError(
        f"{repository.id} has no {repository.quant or PREFERRED[0]} file. "
        f"Write local:{repository.id}:QUANT with one of {', '.join(sorted(labels))}."
    )


def _quant(file: str) -> str:
    stem = file.upper().removesuffix(".GGUF")
    return str((QUANT.findall(stem) or [stem.rpartition("/")[2]])[-1])


def _check_parts(repository: HubRepository, parts: list[str]) -> list[str]:
    if (match := PART.search(parts[0])) and int(match[1]) != len(parts):
        raise UsageError(f"{repository.id} lacks some of the parts that go with {parts[0]}.")
    return parts


# Talking to the hub.


class _Unavailable(ModelError):
    """The hub cannot be reached, or will not give this repository."""


def _shared_files(repo: str) -> dict[str, Path]:
    """A repository's files that other programs have put in the shared Hugging Face cache."""
    folder = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    if not (main := folder / "refs" / "main").is_file():
        return {}
    snapshot = folder / "snapshots" / main.read_text().strip()
    return {p.relative_to(snapshot).as_posix(): p for p in snapshot.rglob("*") if p.is_file()}


def _file_sizes(repo: str) -> dict[str, int]:
    with _api(repo) as api:
        # Ask this first to fail fast: the listing has no timeout, and silently retries for long.
        api.model_info(repo, timeout=REACH_TIMEOUT)
        entries = api.list_repo_tree(repo, recursive=True)
        return {entry.path: entry.size for entry in entries if isinstance(entry, RepoFile)}


def _download_file(repo: str, file: str, folder: Path, advance: Advance | None = None) -> Path:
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
        raise _Unavailable(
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
        raise _Unavailable(
            f"Cannot download {repo} ({reason.strip() or type(error).__name__}). Check the name "
            "and the network, set HF_ENDPOINT to a mirror, or name a file: local:PATH.gguf."
        ) from error
    finally:
        log.setLevel(before[0])
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_DISABLE_XET = before[1:]
