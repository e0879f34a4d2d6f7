"""Work that nobody waits for, whose failure can only be logged."""

from __future__ import annotations

import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from thinkact.core.errors import ThinkactError
from thinkact.engine.log import log_failure

logger = logging.getLogger("thinkact")


@contextmanager
def failure_logged(problem: str) -> Iterator[None]:
    """Log an error from the block, and go on. One of ours explains itself with no traceback."""
    try:
        yield
    except ThinkactError as error:
        logger.warning("%s: %s", problem, error)
    except Exception as error:
        log_failure(logging.ERROR, problem, error)


async def logged(work: Coroutine[Any, Any, object], problem: str) -> None:
    with failure_logged(problem):
        await work
