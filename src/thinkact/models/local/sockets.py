"""Hang up on the embedded server, from any thread and with no event loop's help."""

from __future__ import annotations

import gc
import os
import socket
import stat
from contextlib import suppress

# With this flag, wrapping another owner's socket leaves its blocking mode alone.
UNTOUCHED = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)


def hang_up(address: tuple[str, int]) -> None:
    """End this process's connections to `address`. Their owners still close them."""
    for descriptor in _sockets():
        with suppress(OSError):
            borrowed = socket.socket(type=UNTOUCHED, fileno=descriptor)
            try:
                if borrowed.getpeername() == address:
                    borrowed.shutdown(socket.SHUT_RDWR)
            finally:
                borrowed.detach()


def _sockets() -> list[int]:
    if not os.path.isdir("/dev/fd"):  # Windows
        return [n for s in gc.get_objects() if type(s) is socket.socket and (n := s.fileno()) >= 0]
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                found.append(descriptor)
    return found
