"""Starts and stops llama.cpp's server: one child process for each model file and window size."""

from __future__ import annotations

import glob
import importlib.util
import json
import logging
import os
import re
import secrets
import shutil
import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from thinkact.core.concurrency import PerProcess, isolated_python
from thinkact.core.errors import ModelError
from thinkact.core.messages import Json
from thinkact.core.secrets import kind_of
from thinkact.models.local.cache import Abandoned, cache_root
from thinkact.models.local.header import read_header, read_vocabulary
from thinkact.models.local.saved_prompts import SavedPrompts
from thinkact.models.local.special_tokens import SpecialTokens

log = logging.getLogger("thinkact")

_running: PerProcess[weakref.WeakValueDictionary[tuple[Path, int], EmbeddedServer]] = PerProcess(
    weakref.WeakValueDictionary
)
_starting = PerProcess(threading.Lock)

CHILD = Path(__file__).with_name("child.py")
TEMPLATE = Path(__file__).with_name("smollm3.jinja")
QUOTA = Path("/sys/fs/cgroup/cpu.max")
TOPOLOGY = Path("/sys/devices/system/cpu")

# The variables that the child inherits: where libraries are, and the settings of CPUs and GPUs.
INHERITED = re.compile(
    r"PATH|HOME|SYSTEMROOT|TE?MP|TMPDIR|(DY)?LD_LIBRARY_PATH|GLIBC_TUNABLES"
    r"|(G?OMP|GGML|CUDA|HIP|HSA|ROCM|ROCR|VK)_\w+"
)


def shared_server(path: Path, window: int, abandoned: threading.Event) -> EmbeddedServer:
    """The running server for this model and window, started if there is none."""
    header = read_header(path)
    window = min(window, header.window)
    key = (path.resolve(), window)
    with _starting.get():
        server = _running.get().get(key)
        if server is None or server.ending():
            server = EmbeddedServer(path.absolute(), header.architecture, window, abandoned)
            _running.get()[key] = server
        return server


class EmbeddedServer:
    """A server on loopback. It stops, and frees the model, when the last reference to it goes."""

    def __init__(
        self, path: Path, architecture: str, window: int, abandoned: threading.Event
    ) -> None:
        self.window = window
        self.key = secrets.token_urlsafe(32)
        self._child = PerProcess(_Child, _Child.kill, _Child.descriptors)
        weights = _fingerprint(path)
        try:
            prompts = cache_root().absolute() / "prompts"
        except RuntimeError:  # there is no home folder, so nothing will be saved
            prompts = Path(os.devnull)
        package = importlib.util.find_spec("xllamacpp")
        if not (package and package.origin):
            raise ModuleNotFoundError(name="xllamacpp")
        settings = {
            "parent": os.getpid(),
            "packages": os.path.abspath(Path(package.origin).parents[1]),
            "path": str(path),
            "key": self.key,
            "window": window,
            "threads": _usable_cpus(),
            "template": TEMPLATE.read_text(encoding="utf-8") if architecture == "smollm3" else "",
            "prompts": os.path.join(prompts, ""),
        }
        report = self._child.get().start(settings, abandoned)
        if report.get("unloadable"):
            raise ModelError(
                f"llama.cpp could not load {path}. The file may be damaged or cut short, too new "
                "for the installed xllamacpp, or too large for the memory: try a smaller window."
            )
        if "error" in report:
            raise ModelError(f"The embedded model could not start: {report['error']}")
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
        if report["on_cpu"] and shutil.which("nvidia-smi") and not hidden:
            log.warning(
                "The embedded model runs on the CPU, though NVIDIA's driver is installed. "
                "To use a GPU, install xllamacpp's CUDA build: see docs/local-model.md."
            )
        self.pid: int = report["pid"]
        self.url = f"{report['address']}/v1"
        self.special_tokens = SpecialTokens(read_vocabulary(path))
        model = [weights, report["engine"], window]
        self.prompts = SavedPrompts(prompts, model, report["address"], self.key, window)

    def ending(self, seconds: float = 0) -> str:
        """How the process ended, or "" if it is still running after that many seconds."""
        child = self._child.get()
        return child.ending if child.ended.wait(seconds) else ""


class _Child:
    """The process, and the thread that starts it and then waits for its end.

    The thread is its own because Linux ends the child with the thread that started it. Elsewhere
    the child leaves when its input closes.
    """

    def __init__(self) -> None:
        self.ended = threading.Event()
        self.ending = ""
        self._process: subprocess.Popen[bytes] | None = None
        self._report: Json = {}
        self._reported = threading.Event()

    def start(self, settings: Json, abandoned: threading.Event) -> Json:
        """Wait for the model to load, and return the child's report."""
        threading.Thread(
            target=self._run, args=(settings,), name="thinkact-model", daemon=True
        ).start()
        try:
            while not self._reported.wait(0.05):
                if abandoned.is_set() and self._process:
                    raise Abandoned
        finally:
            if "address" not in self._report:
                self.kill()
        return self._report or {"error": self.ending}

    def kill(self) -> None:
        if self._process:
            self._process.kill()

    def descriptors(self) -> list[int]:
        lifeline = self._process and self._process.stdin
        return [lifeline.fileno()] if lifeline and not lifeline.closed else []

    def _run(self, settings: Json) -> None:
        command = isolated_python(str(CHILD))
        try:
            with subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=CHILD.parent,  # llama.cpp may load libraries from the working folder
                env=_environment(),
                # Ctrl-C in a chat stops the turn, and not the model.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            ) as process:
                self._process = process
                assert process.stdin
                assert process.stdout
                with suppress(OSError, ValueError):  # it has died, and its status says how
                    process.stdin.write(json.dumps(settings).encode() + b"\n")
                    self._report = json.loads(process.stdout.readline())
                    self._reported.set()
                self.ending = _explain(process.wait())
        except OSError as error:
            self.ending = f"{command[0]} cannot be run: {error}."
        finally:
            self.ended.set()
            self._reported.set()


def _explain(status: int) -> str:
    if status == -9:
        return "its process was killed. If memory ran out, try a smaller window."
    how = f"by signal {-status}" if status < 0 else f"with status {status}"
    return f"its process ended {how}."


def _environment() -> dict[str, str]:
    defaults = {
        # Threads that spin as they wait make generation ten times slower when a core is busy.
        "OMP_WAIT_POLICY": "PASSIVE",
        "GGML_NO_BACKTRACE": "1",  # or a crash would first start a debugger
        # Have glibc ask for huge pages, or most of loading goes on page faults.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    }
    names = [name for name in os.environ if INHERITED.fullmatch(name) and not kind_of(name)]
    return defaults | {name: os.environ[name] for name in names}


def _fingerprint(path: Path) -> list[object]:
    """What changes when the weights do, in any part of a split model. A hash would take seconds."""
    pattern = re.sub(r"-\d{5}-of-", "-*-of-", glob.escape(path.name))
    parts = {part.resolve(): part.stat() for part in sorted(path.parent.glob(pattern))}
    return [[str(part), s.st_size, s.st_mtime_ns, s.st_ctime_ns] for part, s in parts.items()]


def _usable_cpus() -> int:
    """How many threads to give llama.cpp: the physical cores that we may use, within any quota."""
    if not hasattr(os, "sched_getaffinity"):
        # Elsewhere about half are second threads of a core, or efficiency cores.
        count = os.cpu_count() or 1
        return max(count // 2, min(count, 4))
    allowed = os.sched_getaffinity(0)
    count = len(allowed)
    with suppress(OSError):
        cores = {(TOPOLOGY / f"cpu{n}/topology/thread_siblings").read_text() for n in allowed}
        count = max(len(cores), min(count, 4))  # with very few cores, second threads do help
    with suppress(OSError, ValueError):  # the quota is "max" where there is none
        quota, period = map(int, QUOTA.read_text().split())
        count = min(count, max(1, quota // period))
    return count
