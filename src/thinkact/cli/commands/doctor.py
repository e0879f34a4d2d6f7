"""`thinkact doctor`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkact.cli.failures import FAILED
from thinkact.cli.options import Options, named_model, shared
from thinkact.cli.text import duration, inform, one_line, write_json

if TYPE_CHECKING:
    from thinkact.cli.checkup import Finding
    from thinkact.models.recording import HttpExchange

app = typer.Typer()

_EXIT_CODES = {"ready": 0, "broken": FAILED, "weak": 5}
_VERDICTS = {
    "ready": "Ready: this model can drive an agent.",
    "broken": "Broken: something that an agent needs fails between thinkact and the model.",
    "weak": "Weak: the plumbing works, but the model failed a simple task. Try a larger one.",
}
_COLOURS = {"ok": "green", "broken": "red", "weak": "yellow"}


@app.command()
@shared("model", "base_url", "json")
def doctor(
    options: Options,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="An option of connect, such as thinking=false."
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the exchange, without keys, for a bug report."),
    ] = None,
) -> None:
    """Try a model: what works, and which setting would mend the rest."""
    import asyncio

    from thinkact import UsageError
    from thinkact.cli.checkup import Checkup
    from thinkact.models.recording import recording

    name = named_model(options)
    if save and (save.is_dir() or not save.absolute().parent.is_dir()):
        raise UsageError(f"--save takes a file in a folder that exists, not {save}.")
    given = dict(map(_setting, settings or ()))
    if options.base_url is not None:
        given["base_url"] = options.base_url
    checkup = Checkup(name or "local", given)

    async def examine() -> None:
        async for finding in checkup.run():
            if options.json:
                write_json({"type": "check", **vars(finding)})
            else:
                _show(finding)

    with recording() as exchanges:
        try:
            asyncio.run(examine())
        finally:  # after Ctrl-C too: a server that hangs is worth a report
            if save and (checkup.findings or exchanges):
                _save(save, checkup.name, checkup.findings, exchanges)
    verdict = checkup.verdict()
    if options.json:
        write_json({"type": "verdict", "model": checkup.name, "verdict": verdict})
    else:
        typer.secho(f"\n{_VERDICTS[verdict]}", bold=True)
    raise typer.Exit(_EXIT_CODES[verdict])


def _setting(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where a value that is neither JSON nor True, False or None is a string."""
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise typer.BadParameter("write NAME=VALUE, as in thinking=false", param_hint="--set")
    if name.strip() == "api_key":
        return "api_key", value
    try:
        spelled = {"True": "true", "False": "false", "None": "null"}.get(value, value)
        return name.strip(), json.loads(spelled)
    except ValueError:
        return name.strip(), value


def _show(finding: Finding) -> None:
    status = typer.style(f"{finding.status:<11}", fg=_COLOURS.get(finding.status))
    took = f" ({duration(finding.seconds)})" if finding.status != "skipped" else ""
    typer.echo(f"{status} {finding.check:<15} {one_line(finding.detail)}{took}")
    if finding.mend:
        typer.echo(f"{'':<27} -> {one_line(finding.mend)}")


def _save(path: Path, model: str, findings: list[Finding], exchanges: list[HttpExchange]) -> None:
    import platform
    from importlib.metadata import version

    from thinkact.core.secrets import hide_secrets

    def text(data: bytes | bytearray) -> str:
        return hide_secrets(data.decode(errors="replace"))

    report = {
        "version": 1,
        "thinkact": version("thinkact"),
        "python": platform.python_version(),
        "system": platform.system(),
        "model": model,
        "checks": [vars(finding) for finding in findings],
        "exchanges": [
            {
                "address": hide_secrets(each.address),
                "request": text(each.request),
                "status": each.status,
                "response": text(each.response),
            }
            for each in exchanges
        ],
    }
    path.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    inform(f"Saved the exchange in {one_line(str(path))}")
