"""One call to a server, and what can be said of it when no result comes."""

from __future__ import annotations

import asyncio
import time

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError

from thinkact.core.errors import OutcomeUnknown, ToolError
from thinkact.core.messages import Json
from thinkact.toolsets.mcp.connection import Connection, Gone
from thinkact.toolsets.mcp.elicitation import Elicitor
from thinkact.toolsets.mcp.transports import HttpStatus

_PROBE_SECONDS = 2.0


async def call_tool(
    connection: Connection, name: str, arguments: Json, timeout: float, elicitor: Elicitor
) -> types.CallToolResult:
    """Sends the call once. `Gone` means that the server certainly did not take it."""

    async def send(client: Client) -> types.CallToolResult:
        started = time.monotonic()
        call = asyncio.ensure_future(client.call_tool(name, arguments))
        try:
            while (left := max(started, elicitor.last_active) + timeout - time.monotonic()) > 0:
                if (await asyncio.wait([call], timeout=left))[0]:
                    return call.result()
        finally:
            call.cancel()
            call.add_done_callback(lambda _: call.cancelled() or call.exception())
        raise TimeoutError

    try:
        with elicitor.during_call():
            return await connection.use(send)
    except Gone:
        raise
    except TimeoutError:
        if not await _responds(connection):
            connection.stop()
        raise OutcomeUnknown(f"The server gave no result in {timeout:g} seconds.") from None
    except ConnectionClosedError as error:
        raise _cut_off(connection, error.__cause__) from None
    except Exception as error:
        if isinstance(error, MCPError) and not _unreadable(error):
            raise ToolError(error.message) from None
        raise OutcomeUnknown("The server's reply could not be read.") from None


def _unreadable(error: MCPError) -> bool:
    """These are the codes that the SDK gives to a reply that is not one."""
    return error.code in (types.PARSE_ERROR, types.INVALID_REQUEST) or "SSE stream" in error.message


def _cut_off(connection: Connection, cause: BaseException | None) -> Exception:
    if isinstance(cause, HttpStatus) and cause.session_lost:
        connection.stop()
        return Gone()
    if isinstance(cause, HttpStatus) and cause.status < 500:
        return ToolError(f"The server refused the call: {cause}")
    unreached = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
    # A GET that fails was an attempt to pick up the reply to a call that did arrive.
    if unreached and isinstance(cause, httpx2.RequestError) and cause.request.method == "POST":
        return ToolError("The server cannot be reached, so the call was not sent.")
    return OutcomeUnknown("The connection to the server was lost during the call.")


async def _responds(connection: Connection) -> bool:
    """A server that is only slow with one call keeps its state."""
    try:
        await asyncio.wait_for(connection.use(lambda client: client.list_tools()), _PROBE_SECONDS)
    except Exception:
        return False
    return True
