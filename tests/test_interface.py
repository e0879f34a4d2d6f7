"""The public interface is a promise: every line of fixtures/interface.txt holds for good.

After adding to it on purpose, run `python tests/test_interface.py > tests/fixtures/interface.txt`.
"""

import inspect
from importlib import import_module
from pathlib import Path

from thinkact import Agent
from thinkact.cli.app import build_command
from thinkact.serve import create_app
from thinkact.testing import ScriptedModel

PACKAGES = "cluster config events journal memory models protocols serve testing toolsets"
OPERATORS = {"__call__", "__enter__", "__aenter__", "__iter__", "__len__", "__add__"}


def parameters(name, function):
    """A line for each, so that a new one changes no old line."""
    every = inspect.signature(function).parameters.values()
    listed = [each for each in every if each.name != "self" and not each.name.startswith("_")]
    for place, each in enumerate(listed, 1):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        where = "" if stars or each.kind is each.KEYWORD_ONLY else f"{place}: "
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        yield f"{name}({where}{stars}{each.name}{default})"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("thinkact")]
    if issubclass(kind, BaseException):
        yield from (f"{name} is {base.__name__}" for base in kind.__mro__[1:-2])
    if any("__init__" in vars(base) for base in ours) and not getattr(kind, "_is_protocol", False):
        yield from parameters(name, kind.__init__)
    found = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    for member in sorted(found):
        if member in OPERATORS or not member.startswith(("_", "test_")):
            yield f"{name}.{member}"
            if callable(value := getattr(kind, member, None)) and inspect.isroutine(value):
                yield from parameters(f"{name}.{member}", value)


def library():
    seen = set()
    for package in ["thinkact", *(f"thinkact.{name}" for name in PACKAGES.split())]:
        module = import_module(package)
        for name in module.__all__:
            yield f"{package}.{name}"
            if (value := getattr(module, name)) not in seen:
                seen.add(value)
                if inspect.isclass(value):
                    yield from members(f"{package}.{name}", value)
                elif inspect.isfunction(value):
                    yield from parameters(f"{package}.{name}", value)


def flags(command, words="thinkact"):
    yield words
    for parameter in command.params:
        yield from (f"{words} {flag}" for flag in (*parameter.opts, *parameter.secondary_opts))
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{words} {name}")


def routes(app):
    for route in app.routes:
        if not route.path.endswith((".css", ".html", ".js", ".svg")):  # the page's own files
            yield from (f"{method} {route.path}" for method in sorted(route.methods - {"HEAD"}))


def interface():
    agent = Agent(ScriptedModel([]), journal=":memory:")
    threads = members("thinkact.Agent.threads", type(agent.threads))
    of_threads = [line for line in threads if not line.startswith("thinkact.Agent.threads(")]
    return [*library(), *of_threads, *flags(build_command()), *routes(create_app(agent))]


def test_the_interface_is_the_promised_one():
    promised = set((Path(__file__).parent / "fixtures/interface.txt").read_text().splitlines())
    offered = set(interface())
    assert not promised - offered, "Released programs may use these."
    assert not offered - promised, "Make these private, or promise them."


if __name__ == "__main__":
    print(*interface(), sep="\n")
