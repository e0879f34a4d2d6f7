"""Which files hold keys, and keeping the keys that we know of out of results."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

_KEY_FILE = re.compile(r"\.envrc|.*\.env|\.env\.(?!(.*\.)?(example|sample|template)$).*", re.I)
_KEY_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)S?(_|\d|$)", re.I)
_SETTING = re.compile(r"""^[#\t ]*(?:export +)?(\w+) *= *["']?([^\s"']+)""", re.M)
_SHORTEST_KEY = 12  # shorter values are ordinary words too often
_LARGEST_KEY_FILE = 1 << 20


def is_key_file(name: str) -> bool:
    return _KEY_FILE.fullmatch(name) is not None


class KnownKeys:
    """The keys in our environment and in a folder's key files, as they are now."""

    def __init__(self, folder: Path) -> None:
        settings = list(os.environ.items())
        for path in folder.glob("*.[Ee][Nn][Vv]*"):
            with suppress(OSError):
                if is_key_file(path.name) and path.is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        settings += _SETTING.findall(file.read(_LARGEST_KEY_FILE))
        keys = {
            value
            for name, value in settings
            if _KEY_NAME.search(name) and len(value) >= _SHORTEST_KEY and not os.path.exists(value)
        }
        self._keys = sorted(keys, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for key in self._keys:
            text = text.replace(key, "[hidden key]")
        return text
