"""An agent file's `keep_days`."""

from __future__ import annotations

import asyncio
import logging
from datetime import timedelta
from typing import Any

from thinkact import ThinkactError, Toolset

PAUSE_SECONDS = 3600

logger = logging.getLogger("thinkact")


class Retention(Toolset):
    """Deletes an agent's old threads while a runner is open. Other agents' threads stay."""

    def __init__(self, days: int) -> None:
        self._age = timedelta(days=days)

    async def while_running(self, runner: Any) -> None:
        while True:
            try:
                await runner.agent.threads.aprune(self._age, agent=runner.agent.name)
            except ThinkactError as error:
                logger.warning("Could not delete old threads: %s", error)
            await asyncio.sleep(PAUSE_SECONDS)
