"""`thinkact worker`."""

import signal
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer

from thinkact.cli.options import Deps, Options, shared
from thinkact.cli.text import inform, write_json

app = typer.Typer()


@app.command()
@shared(without=("thread", "user"))
def worker(
    options: Options,
    temporal: Annotated[str, typer.Option(metavar="HOST:PORT", help="Temporal's address.")],
    deps: Deps = None,
    max_runs: Annotated[int, typer.Option(metavar="N", min=1, help="Runs at once.")] = 100,
    stop_seconds: Annotated[
        float, typer.Option(metavar="N", min=0, help="How long a stop waits for running tools.")
    ] = 20,
) -> None:
    """Run the turns that are submitted through Temporal."""
    import asyncio

    from thinkact.cli.building import build_agent, describe_sandbox, import_deps, notify_arguments
    from thinkact.cluster import work

    _forward_temporal_logs()
    agent, deps_for = build_agent(options), import_deps(deps) if deps else None
    notices = notify_arguments(options)
    if sandbox := describe_sandbox(agent):
        inform(sandbox)

    async def run() -> None:
        async with agent:
            await work(
                agent,
                temporal,
                deps=deps_for,
                approve=(lambda _: True) if options.yes else None,
                max_runs=max_runs,
                stop_seconds=stop_seconds,
                **notices,
            )

    inform(f"Starting a worker for the agent {agent.name!r}. Ctrl-C stops it.")
    if options.json:
        write_json({"type": "working", "agent": agent.name})
    asyncio.run(_until_signalled(run()))


def _forward_temporal_logs() -> None:
    """Send the logs of Temporal's core to our logger. By default they go to stdout."""
    import logging

    from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

    forwarding = LogForwardingConfig(logging.getLogger("thinkact.temporal"))
    telemetry = TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding))
    Runtime.set_default(Runtime(telemetry=telemetry), error_if_already_set=False)


async def _until_signalled(work: Coroutine[Any, Any, None]) -> None:
    """Run the work, and cancel it at each SIGINT, SIGTERM or SIGHUP."""
    import asyncio

    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def stop() -> None:
        task.cancel()
        with suppress(OSError):
            inform("Stopping between steps. A second signal stops at once.")

    with ExitStack() as handlers, suppress(asyncio.CancelledError):
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:
                before = signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop))
                handlers.callback(signal.signal, number, before)  # ours needs the loop
        await task
