"""What the manual shows is a promise, and fixtures/interface.txt lists it.

After adding to it on purpose, run `python tests/test_interface.py > tests/fixtures/interface.txt`.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

from thinkact import Agent
from thinkact.cli.app import build_command
from thinkact.serve import create_app
from thinkact.testing import ScriptedModel

PACKAGES = "cluster config evals events journal memory models protocols serve testing toolsets"
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *set(ROOT.glob("docs/*.md")) - {ROOT / "docs/architecture.md"}]
CODE = re.findall(r"(?s)```.*?```|`[^`]+`", "\n".join(page.read_text("utf-8") for page in PAGES))
SHOWN = set(re.findall(r"\w+", " ".join(CODE)))


def signature(function):
    """Its parameters: all that have a position, and the keywords that the manual shows."""
    listed, keywords = [], ["*"]
    for each in inspect.signature(function).parameters.values():
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "=..."
        if each.kind is each.KEYWORD_ONLY:
            keywords += [each.name + default] * (each.name in SHOWN)
        elif each.name != "self" and not each.name.startswith("_"):
            stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
            listed.append(stars + each.name + default)
    return f"({', '.join(listed + keywords * (len(keywords) > 1))})"


def members(name, kind, made_by_users=True):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("thinkact")]
    made = any("__init__" in vars(base) for base in ours) and not getattr(kind, "_is_protocol", 0)
    line = name + (signature(kind.__init__) if made and made_by_users else "")
    if issubclass(kind, BaseException):
        line += f" is {', '.join(base.__name__ for base in kind.__mro__[1:-2])}"
    found = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    shown = sorted(member for member in found & SHOWN if not member.startswith("_"))
    methods = [each for each in shown if inspect.isroutine(getattr(kind, each, None))]
    values = [each for each in shown if each not in methods]
    yield line + (f" has {', '.join(values)}" if values else "")
    yield from (f"{name}.{each}{signature(getattr(kind, each))}" for each in methods)


def library():
    seen = set()
    for package in ["thinkact", *(f"thinkact.{name}" for name in PACKAGES.split())]:
        module = import_module(package)
        for name in (name for name in module.__all__ if name in SHOWN):
            value, full = getattr(module, name), f"{package}.{name}"
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from members(full, value, made_by_users=package != "thinkact.events")
            else:
                yield full + (signature(value) if inspect.isfunction(value) else "")


def flags(command, words="thinkact"):
    options = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
    yield " ".join([words, *options])
    for name, child in getattr(command, "commands", {}).items():
        yield from flags(child, f"{words} {name}")


def routes(app):
    for route in app.routes:
        if not route.path.endswith((".css", ".html", ".js", ".svg")):  # the page's own files
            yield from (f"{method} {route.path}" for method in sorted(route.methods - {"HEAD"}))


def interface():
    agent = Agent(ScriptedModel([]), journal=":memory:")
    threads = members("thinkact.Agent.threads", type(agent.threads), made_by_users=False)
    return [*library(), *threads, *flags(build_command()), *routes(create_app(agent))]


def test_the_interface_is_the_promised_one():
    promised = set((Path(__file__).parent / "fixtures/interface.txt").read_text().splitlines())
    offered = set(interface())
    assert not promised - offered, "Released programs may use these, so a line may only grow."
    assert not offered - promised, "The manual shows these, so promise them."


if __name__ == "__main__":
    print(*interface(), sep="\n")
