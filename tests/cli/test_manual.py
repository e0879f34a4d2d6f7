"""The manual and the command's parser agree."""

import re
import shlex

import pytest
import typer

from support import ROOT
from thinkact.cli.app import build_command

PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])
MANUAL = "\n".join(page.read_text("utf-8") for page in PAGES)
SHELL_BLOCK = re.compile(r"^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def typed_lines():
    """The arguments of each `thinkact ...` in a block of shell."""
    for block in SHELL_BLOCK.findall(MANUAL):
        for command in re.split(r"\n| && | \| | >>? ", block.replace("\\\n", "")):
            program, *arguments = shlex.split(command, comments=True) or [""]
            if program.rpartition("/")[2] == "thinkact":
                yield arguments


def walk(command, *path):
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, *path, name)


@pytest.fixture(scope="module")
def parse():
    """Parses as the command does, and gives the subcommand that would then have run."""
    root, reached = build_command(), []
    for path, command in walk(root):
        command.callback = lambda path=path, **_: reached.append(path)

    def parse(arguments):
        with root.make_context("thinkact", list(arguments)) as context:
            root.invoke(context)
        return reached[-1]

    return parse


@pytest.mark.parametrize("arguments", list(typed_lines()), ids=" ".join)
def test_each_line_to_type_is_accepted(parse, arguments):
    assert parse(arguments)[0] == arguments[0]


@pytest.mark.parametrize("wrong", ["run Hi --modle m", "run Hi there", "worker", "serve --port x"])
def test_a_wrong_line_would_be_noticed(parse, wrong):
    with pytest.raises(typer.TyperException):
        parse(wrong.split())


def test_each_command_and_option_in_running_text_exists():
    commands = dict(walk(build_command()))
    mentions = re.findall(r"`thinkact ([a-z][^`]*)`", MANUAL)
    assert mentions
    for words in map(str.split, mentions):
        command = commands.get(tuple(words[:2])) or commands[words[0],]
        known = {name for option in command.params for name in option.opts}
        assert {word for word in words if word.startswith("--")} <= known, words


def test_each_option_is_in_the_manual():
    options = {
        name
        for _, command in walk(build_command())
        for option in command.params
        for name in (*option.opts, *option.secondary_opts)
        if name.startswith("-")
    }
    assert options - set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", MANUAL)) == set()


def test_help_names_each_value_and_shows_no_python_type():
    for path, command in walk(build_command()):
        text = command.get_help(command.context_class(command, info_name=" ".join(path)))
        assert not re.search(r"<[\w\[\]| ]+>|x[<>]=|Default: (None|\.)", text), text
        for parameter in command.params:
            assert getattr(parameter, "is_flag", False) or parameter.metavar in text, parameter.name
