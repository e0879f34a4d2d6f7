"""`thinkact serve`."""

import os
import sys
from contextlib import ExitStack, redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkact import UsageError
from thinkact.cli import saved_options
from thinkact.cli.failures import INTERRUPTED
from thinkact.cli.options import Deps, Options, served_journal, shared
from thinkact.cli.text import inform, write_json

if TYPE_CHECKING:
    from thinkact import Agent

app = typer.Typer()

_PATHS = {"openai": "OpenAI: /v1", "ag-ui": "AG-UI: /ag-ui", "mcp": "MCP: /mcp"}


@app.command()
@shared(without=("thread", "user"))
def serve(
    options: Options,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs THINKACT_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")
    ] = 8000,
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Be an MCP server on stdin and stdout instead.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that this server goes by.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call it.")
    ] = None,
    api: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Mount only these: api, page, openai, ag-ui, mcp."),
    ] = None,
    deps: Deps = None,
    max_runs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Runs at once. Default: 1024.")
    ] = None,
    max_body: Annotated[
        int | None, typer.Option(metavar="MB", min=1, help="A request with its files. Default: 32.")
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="An Apprise URL that is told when a person is needed."),
    ] = None,
    link: Annotated[
        str | None,
        typer.Option(metavar="URL", help="This server's public address, for the links it gives."),
    ] = None,
    temporal: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Leave the runs to `thinkact worker`.")
    ] = None,
) -> None:
    """Serve the agent: a web page, an API, OpenAI's API, AG-UI and MCP."""
    import asyncio

    from thinkact.cli.building import import_deps, notify_arguments
    from thinkact.runs.runner import MAX_RUNS, STOP_SECONDS
    from thinkact.serve import create_app, server
    from thinkact.serve.app import APIS, MAX_BODY, chosen_apis
    from thinkact.serve.http import peers
    from thinkact.serve.http.gate import is_loopback

    keyed = bool(os.environ.get("THINKACT_API_KEY", "").strip())
    if not (stdio or keyed or is_loopback(host)):
        raise UsageError(
            f"On {host!r} other machines could run this agent. Set THINKACT_API_KEY to a long "
            "random secret, which clients then send as a bearer key."
        )
    if temporal is not None and (options.yes or max_runs):
        raise UsageError("With --temporal, give --yes and --max-runs to the workers.")
    apis = chosen_apis(api or APIS)
    if api and "mcp" in apis:  # it was asked for by name, so a missing extra fails now
        import_module("thinkact.serve.adapters.mcp")
    options, url = saved_options.anchored(options), None
    with _served_agent(options, alone=temporal is None) as agent, ExitStack() as stack:
        if not stdio:
            listening = stack.enter_context(server.listen(host, port))
            url = f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
        from_file = notify_arguments(options)
        targets = [*from_file.get("notify", ()), *(notify or ())]
        # An address that stands for all of this machine's is of no use in a link.
        own = url if targets and host not in ("0.0.0.0", "::", "") else None
        served = create_app(
            agent,
            apis=apis,
            deps=import_deps(deps) if deps else None,
            notify=targets,
            link=link or from_file.get("link") or own,
            allowed_hosts=allow_host or (),
            allowed_origins=allow_origin or (),
            max_runs=max_runs or MAX_RUNS,
            max_body=max_body * 2**20 if max_body else MAX_BODY,
            temporal=temporal,
        )
        runner = served.state.runner
        runner.local.approve = (lambda _: True) if options.yes else None
        # A thread with saved options was begun by `thinkact run`, and is for `resume`.
        runner.local.leaves_alone = saved_options.recall
        if stdio:
            runner.tenants.anonymous_memory = True  # its one client is its owner
            asyncio.run(server.serve_stdio(runner))
            return
        stopping = f"Stopping. Tools that are running have {STOP_SECONDS:g} s to finish."
        running = server.Server(served, runner, lambda: inform(stopping))
        working = apis if find_spec("mcp") else apis - {"mcp"}
        paths = ", ".join(path for name, path in _PATHS.items() if name in working)
        inform(f"Serving {agent.name} at {url}" + (f"  ({paths})" if paths else ""))
        if not (keyed or peers.can_tell()):
            inform("Every account on this machine can use it, unless you set THINKACT_API_KEY.")
        if options.json:
            write_json({"type": "serving", "url": url})
        running.run([listening])
    raise typer.Exit(INTERRUPTED if running.interrupted else 0)


def _served_agent(options: Options, *, alone: bool) -> "Agent[Any]":
    """Build the agent, by default with a journal of its own: the page lists all of a journal."""
    from thinkact.cli.building import build_agent, describe_sandbox

    own = served_journal(options)
    # A server with workers keeps the usual default journal, which is theirs too.
    apart = alone and not (options.journal or os.environ.get("THINKACT_JOURNAL"))
    with redirect_stdout(sys.stderr):  # a module may print as it loads, and stdout may be MCP's
        agent = build_agent(options, spare_journal=own if apart else None)
    agent.threads.list(limit=0)  # a journal that cannot be opened fails now
    if apart and own.exists():
        inform(f"Threads are kept in {own}")
    if sandbox := describe_sandbox(agent):
        inform(sandbox)
    return agent
