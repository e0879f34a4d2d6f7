"""`thinkact init`, which copies a folder of `cli/templates`."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from thinkact import UsageError
from thinkact.cli import saved_options
from thinkact.cli.options import Options, named_model, shared
from thinkact.cli.text import inform
from thinkact.core.errors import how_to_install

app = typer.Typer()

_TEMPLATES = Path(__file__).parents[1] / "templates"
_AGENT_FILE = "agent.toml"
# For each kind, the extras that it needs and a first message to try.
_KINDS = {
    "desk": ("serve", "Where is order A-1002?"),
    "analyst": ("serve,sql,reports", "Chart the revenue by region."),
    "assistant": ("serve,reminders", "Remind me in two minutes to stretch."),
}


@app.command()
@shared("model", "base_url")
def init(
    options: Options,
    kind: Annotated[
        Literal["desk", "analyst", "assistant"],
        typer.Argument(metavar="KIND", help="desk, analyst or assistant."),
    ],
    folder: Annotated[
        str | None, typer.Argument(metavar="FOLDER", help="Default: one named as the kind.")
    ] = None,
) -> None:
    """Write a working agent file to start from. Nothing is overwritten."""
    root = Path(os.path.expanduser(folder or kind))
    model_lines, lacking = _choose_model(options)
    files = {root / name: text for name, text in _read_template(kind).items()}
    files[root / _AGENT_FILE] = model_lines + files[root / _AGENT_FILE]
    _write_new(files)

    extras, message = _KINDS[kind]
    agent = shlex.quote(str(root / _AGENT_FILE))
    inform(f"\nIt uses some extras. {how_to_install(extras)}")
    if lacking:
        inform(lacking)
    inform(f'\nRun one of these, and try "{message}"')
    inform(f"  thinkact chat --agent {agent}\n  thinkact serve --agent {agent}")


def _choose_model(options: Options) -> tuple[str, str]:
    """The agent file's lines about the model, and what the user has yet to do about it."""
    from thinkact import AuthenticationError, connect

    model, lacking = named_model(options), ""
    if not model:
        return '# model = "qwen:qwen-plus"\n', (
            f"Set `model` in {_AGENT_FILE}. Until then it uses the small embedded model, "
            "which needs the extra `local` and downloads 1.9 GB."
        )
    try:
        connect(model, base_url=options.base_url)  # sends nothing, and refuses a misspelt provider
    except AuthenticationError as error:
        lacking = str(error)
    # In an agent file, a model's relative path would start at that file's folder.
    settings = {"model": saved_options.anchored_model(model), "base_url": options.base_url}
    lines = [f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in settings.items() if v]
    return "".join(lines), lacking


def _read_template(kind: str) -> dict[Path, str]:
    folder = _TEMPLATES / kind
    paths = [path for path in sorted(folder.rglob("*.*")) if "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_text("utf-8") for path in paths}


def _write_new(files: dict[Path, str]) -> None:
    """Write the files, or none of them if one is in the way."""
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise UsageError(
            f"Nothing was written, as that would overwrite {', '.join(taken)}. "
            "Name another folder: thinkact init KIND FOLDER"
        )
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        inform(f"Wrote {path}")
