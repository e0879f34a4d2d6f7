"""The process between the agent and a command on Linux. Nothing the command starts outlives it.

It runs as source text, so it may import only the standard library.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` itself is slow to import
import ctypes
import json
import os
import resource
import sys
from collections.abc import Callable
from contextlib import suppress

_SIGNAL_ON_PARENT_DEATH, _ADOPT_ORPHANS = 1, 36
_CANNOT_START = 126


def main(confine: Callable[..., None]) -> None:
    agent, rules, *command = sys.argv[3:]
    awaited = {signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    for option, value in ((_SIGNAL_ON_PARENT_DEATH, signal.SIGTERM), (_ADOPT_ORPHANS, 1)):
        if ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
            sys.exit(_CANNOT_START)
    if os.getppid() != int(agent):  # it died before we asked to be told
        sys.exit(_CANNOT_START)
    child = os.fork()
    if not child:
        try:
            os.setsid()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            if limits := json.loads(rules):
                confine(**limits)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.execv(command[0], command)
        except BaseException as error:
            print(f"The sandbox could not start: {error}", file=sys.stderr, flush=True)
        os._exit(_CANNOT_START)
    try:
        code = _wait(child, awaited)
    finally:
        _end_descendants()
    os._exit(code if code >= 0 else 128 - code)


def _wait(child: int, awaited: set[int]) -> int:
    while (received := signal.sigwait(awaited)) == signal.SIGCHLD:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                return os.waitstatus_to_exitcode(ended[1])
    return -int(received)


def _end_descendants() -> None:
    """Kill our children. Theirs then become ours, even after setsid, until none is left."""
    with suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)  # raises when there are none
            children = _children()
            for child, group in children:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(child, signal.SIGKILL)
                    if group != os.getpgrp():
                        os.killpg(group, signal.SIGKILL)  # at once, however fast they fork
            for child, _ in children:
                os.waitpid(child, 0)


def _children() -> list[tuple[int, int]]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            parent, group = map(int, file.read().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid():
                found.append((int(name), group))
    return found
