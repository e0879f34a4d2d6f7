"""Finding the commands, and running one."""

from __future__ import annotations

import pkgutil
from importlib import import_module
from itertools import takewhile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from thinkact.cli import commands, failures, process

_LISTED_FIRST = ["init", "run", "chat", "resume", "undo", "threads"]


def execute(arguments: list[str]) -> int:
    """Run a command line and return its exit code. Errors are reported, not raised."""
    as_json = "--json" in takewhile(lambda argument: argument != "--", arguments)
    with process.prepared():
        try:
            command = build_command()
            with command.make_context("thinkact", arguments or ["--help"]) as context:
                command.invoke(context)
        except typer.Exit as end:
            return end.exit_code
        except (Exception, KeyboardInterrupt) as error:
            return failures.report(error, as_json=as_json)
    return 0


def build_command() -> Any:
    """Build the parser of the whole command line, which also runs what it has parsed."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,  # drawing help with rich would double the time that it takes
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_thinkact)
    found = sorted(module.name for module in pkgutil.iter_modules(commands.__path__))
    for name in sorted(found, key=[*_LISTED_FIRST, *found].index):
        app.add_typer(import_module(f"{commands.__name__}.{name}").app)
    _use_plain_help(app)
    return typer.main.get_command(app)


def _use_plain_help(app: typer.Typer) -> None:
    for command in app.registered_commands:
        command.cls = _PlainCommand
    for group in app.registered_groups:
        if group.typer_instance:
            _use_plain_help(group.typer_instance)


class _PlainCommand(TyperCommand):
    """A command whose help leaves out Typer's types and ranges, such as `<str>` and `[x>=1]`."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for each in self.params:
            if each.param_type_name == "argument":
                name = each.metavar or ""
                repeats = each.nargs != 1 and " " not in name  # "THREAD TEXT" names all its words
                pieces.append((name if each.required else f"[{name}]") + "..." * repeats)
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters: list[Any] = self.get_params(ctx)
        arguments, options = [], []
        for each in parameters:
            if each.param_type_name == "argument":
                arguments += [(each.metavar, each.help)] if each.help else []
            elif record := each.get_help_record(ctx):
                has_default = (
                    each.show_default and not each.is_flag and each.default not in (None, "")
                )
                note = "Required." if each.required else f"Default: {each.default}." * has_default
                options.append((record[0], f"{each.help or ''} {note}".strip()))
        for title, rows in (("Arguments", arguments), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"thinkact {version('thinkact')}")
        raise typer.Exit


def _thinkact(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """An agent that thinks, acts and observes until it can answer.

    \b
    thinkact run "Create hello.py that prints Hello World, then run it"
    thinkact chat --model qwen:qwen-plus
    """
