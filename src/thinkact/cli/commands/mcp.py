"""`thinkact mcp`: signing in to an MCP server, and out of it."""

from __future__ import annotations

from typing import Annotated

import typer

from thinkact.cli.text import inform

app = typer.Typer(name="mcp", help="Sign in to an MCP server, or out of it.", no_args_is_help=True)

Url = Annotated[str, typer.Argument(metavar="URL", help="The server's URL, exactly as it is set.")]


@app.command()
def login(url: Url) -> None:
    """Sign in through the browser. Later runs on this machine use the tokens."""
    import asyncio

    from thinkact.core.errors import needs_extra

    with needs_extra("mcp", "An MCP server"):
        from thinkact.toolsets.mcp.oauth import log_in

    asyncio.run(log_in(url))
    inform("Signed in.")


@app.command()
def logout(url: Url) -> None:
    """Delete the server's tokens, and ask it to revoke them."""
    import asyncio

    from thinkact.core.errors import needs_extra

    with needs_extra("mcp", "An MCP server"):
        from thinkact.toolsets.mcp.oauth import log_out

    asyncio.run(log_out(url))
    inform("Signed out.")
