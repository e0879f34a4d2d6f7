"""Chromium, and apps served to it by uvicorn on loopback."""

import asyncio
import os
import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn
from playwright.sync_api import sync_playwright

from support import require
from thinkact.testing import ScriptedModel

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def chromium():
    """$THINKACT_TEST_CHROMIUM names the program, if it is not `chromium` on PATH."""
    program = shutil.which(os.environ.get("THINKACT_TEST_CHROMIUM", "chromium"))
    require(program, "Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
        yield browser
        browser.close()


class Site:
    """An ASGI app in a thread. It listens from the start, so no request comes too early."""

    def __init__(self, app, port=0):
        listener = socket.create_server(("127.0.0.1", port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0.1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def close(self):
        self._server.should_exit = True
        self._thread.join(60)


class Gate(threading.Event):
    """Holds up a reply or a tool until the test calls `set`."""

    async def passed(self):
        while not self.is_set():  # noqa: ASYNC110 - it is set from another thread
            await asyncio.sleep(0.01)


class GatedModel(ScriptedModel):
    """A scripted model whose replies may have a `Gate` among their parts."""

    async def stream(self, request):
        async for piece in super().stream(request):
            if isinstance(piece, Gate):
                await piece.passed()
            else:
                yield piece
