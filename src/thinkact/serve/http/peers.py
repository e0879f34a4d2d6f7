"""Asks Linux which account and which program is at the other end of a local connection.

A server with no key relies on this. Its owner's programs could open the journal anyway, but other
accounts could not, and neither could a command in the agent's sandbox.
"""

from __future__ import annotations

import errno
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import NamedTuple

from thinkact.toolsets.sandbox.base import supervised

Endpoint = tuple[IPv4Address | IPv6Address, int]

# These are from linux/sock_diag.h and linux/inet_diag.h.
_SOCK_DIAG, _BY_FAMILY, _IS_REQUEST, _LISTENING, _ANY = 4, 20, 1, 10, 2**32 - 1
_QUESTION = struct.Struct("=IHH8x BB2xI 2s2s16s16s4xII")
_ANSWER = struct.Struct("=4xH10x xB62xII")


class OpenSocket(NamedTuple):
    account: int
    inode: int
    listens: bool


def socket_at(own: Endpoint, other: Endpoint) -> OpenSocket | None:
    """The open socket at `own` that is connected to `other`, or else one that listens there."""
    if sys.platform != "linux":
        raise OSError(errno.ENOSYS, "Only Linux says who owns a socket")
    family = socket.AF_INET if own[0].version == 4 else socket.AF_INET6
    ends = (own[1].to_bytes(2), other[1].to_bytes(2), own[0].packed, other[0].packed)
    header = (_QUESTION.size, _BY_FAMILY, _IS_REQUEST, family, socket.IPPROTO_TCP, _ANY)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        kernel.send(_QUESTION.pack(*header, *ends, _ANY, _ANY))
        kind, state, account, inode = _ANSWER.unpack_from(kernel.recv(4096).ljust(_ANSWER.size))
    return OpenSocket(account, inode, state == _LISTENING) if kind == _BY_FAMILY and inode else None


@cache
def can_tell() -> bool:
    """Whether this system says who owns a socket."""
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as probe:
        loopback = IPv4Address("127.0.0.1")
        return bool(socket_at((loopback, probe.getsockname()[1]), (loopback, 0)))
    return False


def listens_at(endpoint: Endpoint) -> bool:
    """Whether this process does. If not, a request came by a call and over no connection."""
    found = socket_at(endpoint, (endpoint[0], 0))
    return found is not None and found.inode in _sockets_of(os.getpid())


class SocketHolders:
    """Tells the sockets of agents' commands and MCP servers from the rest. Its method blocks."""

    def __init__(self) -> None:
        # Each of those runs under the supervisor, whose source is one of its arguments.
        self._mark = os.fsencode(max(supervised([]), key=lambda part: "def main(" in part))
        self._last = os.getpid()
        """The process that held the socket last time, and so is looked at first."""

    def is_outside(self, inode: int) -> bool:
        """Whether a socket is surely not theirs. The caller then checks that it is still open."""
        others = sorted(map(int, filter(str.isdigit, os.listdir("/proc"))), reverse=True)
        holder = next((pid for pid in (self._last, *others) if inode in _sockets_of(pid)), None)
        try:
            # A command can hide its sockets, but cannot outlive its supervisor.
            suspects = set(others if holder is None else _lineage(holder))
            suspects -= set(_lineage(os.getpid()))
        except OSError:  # it has just ended
            return False
        self._last = holder or self._last
        return not any(map(self._supervises, suspects))

    def _supervises(self, pid: int) -> bool:
        with suppress(OSError):
            return self._mark in Path(f"/proc/{pid}/cmdline").read_bytes()
        return False


def _sockets_of(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for number in reversed(os.listdir(f"/proc/{pid}/fd")):
            with suppress(OSError):
                kind, _, inode = os.readlink(f"/proc/{pid}/fd/{number}").partition(":[")
                if kind == "socket":
                    yield int(inode[:-1])


def _lineage(pid: int) -> Iterator[int]:
    """A process and its ancestors, as far up as this account may look."""
    parent = _parent_of(pid)
    yield pid
    while parent:
        try:
            pid, parent = parent, _parent_of(parent)
        except OSError:
            if _parent_of(pid) != parent:  # the parent has ended, and is not merely hidden
                raise
            return
        yield pid


def _parent_of(pid: int) -> int:
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
