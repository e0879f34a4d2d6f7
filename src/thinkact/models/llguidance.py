"""Finding out whether a llama.cpp server takes Lark grammars, without sending it one.

A build without llguidance, which is the default, aborts the whole process on such a grammar.
"""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from thinkact.models.codec import dump
from thinkact.models.endpoint import PATHS, Endpoint
from thinkact.models.faults import Fault

if TYPE_CHECKING:
    from thinkact.models.pool import Pool

_ANSWER_BYTES = 2**20


async def lacks_llguidance(pool: Pool, endpoint: Endpoint, model: str, timeout: float) -> bool:
    """The server shows what it makes of a JSON Schema: Lark if it has llguidance, else GBNF."""
    root = endpoint.address.removesuffix(PATHS[endpoint.api]).removesuffix("/v1")

    async def ask(path: str, *body: bytes) -> bytes:
        sent = pool.send(replace(endpoint, url=root + path), {}, body, timeout)
        with closing(await sent) as response:
            if response.status == 503:
                raise Fault("the server is not ready", retry=True, status=503)
            return await response.read_some(_ANSWER_BYTES)

    if b"default_generation_settings" not in await ask("/props"):
        return False  # A gateway or a look-alike, which can only be taken at its user's word.
    question = {"model": model, "prompt": "a", "n_predict": 1, "json_schema": {"type": "boolean"}}
    return b"%llguidance" not in await ask("/completion", dump(question))
