"""`thinkact eval`."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from thinkact import UsageError
from thinkact.cli.options import Deps, Options, data_path, shared
from thinkact.cli.text import count, duration, inform, one_line, safe, tell, write_json

if TYPE_CHECKING:
    from thinkact import Model
    from thinkact.evals.results import CaseResult, Results, Summary
    from thinkact.evals.running import Configuration
    from thinkact.evals.trial import Task

app = typer.Typer()

BELOW_MIN_PASS, UNFINISHED = 1, 3
_COLOURS = {"passed": "green", "failed": "red", "error": "yellow"}


@app.command("eval")
@shared(
    "agent", "user", "base_url", "network", "max_steps", "max_tokens", "max_seconds", "max_cost",
    "trust_commands", "yes", "json",
)  # fmt: skip
def evaluate(
    options: Options,
    cases: Annotated[str, typer.Argument(metavar="CASES.jsonl|SUITE")],
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="PROVIDER:NAME", help="Repeat it to compare models."),
    ] = None,
    protocols: Annotated[
        list[str] | None, Option("--protocol", metavar="NAME", help="Repeat it to compare them.")
    ] = None,
    deps: Deps = None,
    judge: Annotated[
        str | None,
        Option(metavar="PROVIDER:NAME", help="The model for `judge` checks. Or file.py:name."),
    ] = None,
    real_tools: Annotated[
        bool, Option("--real-tools", help="Let the agent's tools act, in cases without `results`.")
    ] = False,
    repeat: Annotated[
        int, Option(metavar="K", min=1, max=1000, help="Run each case K times. All must pass.")
    ] = 1,
    parallel: Annotated[int, Option(metavar="N", min=1, max=64, help="Runs at a time.")] = 1,
    only: Annotated[
        list[str] | None, Option(metavar="ID", help="Just this case. It can be repeated.")
    ] = None,
    sample: Annotated[int | None, Option(metavar="N", min=1, help="Just N, at random.")] = None,
    seed: Annotated[int, Option(metavar="N", help="Chooses the sample.")] = 0,
    folder: Annotated[
        Path | None,
        Option("--results", metavar="FOLDER", help="To resume from. Default: your data folder."),
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Reuse no earlier result.")] = False,
    min_pass: Annotated[
        str, Option(metavar="RATE", help="Exit with 1 below this rate, such as 0.8 or 80%.")
    ] = "100%",
    bfcl_wheel: Annotated[
        Path | None, Option(metavar="FILE", help="The bfcl-eval wheel. Default: fetch it with pip.")
    ] = None,
) -> None:
    """Run cases against an agent, and report how many pass.

    The suites are everyday, everyday:dev, everyday:unseen, tasks, tasks:tune, tasks:report, bfcl,
    bfcl:simple_python, bfcl:multiple, bfcl:parallel and bfcl:irrelevance.
    """
    from pydantic_core import to_jsonable_python

    from thinkact.cli.building import import_deps
    from thinkact.evals.bfcl import CREDIT, BfclQuestion
    from thinkact.evals.case import Case
    from thinkact.evals.isolation import warning_of_tools
    from thinkact.evals.judging import require_judge
    from thinkact.evals.loading import load, select
    from thinkact.evals.results import Results, summarise, table

    mark = _rate(min_pass)
    with redirect_stdout(sys.stderr):  # a module of checks may print
        tasks = select(load(cases, bfcl_wheel), only or [], sample, seed)
    tasks = [_with_real_tools(task, real_tools, bool(options.network)) for task in tasks]
    own = [task for task in tasks if isinstance(task, Case)]
    for case in own:
        if case.expect.judge:
            require_judge(case.id, judge)
    if isinstance(tasks[0], BfclQuestion):
        inform(CREDIT)
    results = Results((folder or data_path("evals")).expanduser().absolute())
    options = replace(options, journal=str(results.journal))
    summaries: list[Summary] = []
    for_all = {
        "deps": deps and import_deps(deps),
        "judge": judge and _judge(judge, options, models),
    }
    groups = _configurations(options, models or [], protocols or [], for_all)
    any_runs_all = any(case.runs_every_tool for case in own)
    if any_runs_all and (warning := warning_of_tools(groups[0][0].agent)):
        tell("Warning", warning, "yellow")
    runs = [(task, run) for task in tasks for run in range(1, repeat + 1)]
    compared = [each for group in groups for each in group]
    if fresh:  # all at once, so that carrying on after an interruption reuses no older result
        results.expire(each.key(*run) for each in compared for run in runs)
    how = {"repeat": repeat, "parallel": parallel}
    for configurations in groups:
        with configurations[0].agent:  # they share the model, which is freed for the next one
            for each in configurations:
                case_results = _run(tasks, each, results, options.json, **how)
                summaries += summarise(each.name, tasks, case_results, repeat)
    if not any(summary.unfinished for summary in summaries):
        results.expire(each.key(*run) for each in compared if each.reads_live_data for run in runs)
    if options.json:
        for summary in summaries:
            write_json({"type": "summary"} | to_jsonable_python(summary))
    else:
        print(safe(table(summaries)), flush=True)
    raise typer.Exit(_exit_code([each for each in summaries if each.tag is None], mark))


def _rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise UsageError(f"--min-pass takes a rate such as 0.8 or 80%, not {text!r}.")
    return rate


def _judge(name: str, options: Options, models: Sequence[str] | None) -> Model:
    """The judge. It gets `--base-url` only if that is its provider's, since its key goes there."""
    from thinkact import connect
    from thinkact.cli.building import import_model

    if name.rpartition(":")[0].endswith(".py"):
        return import_model(name)
    providers = {"compatible", *(model.partition(":")[0] for model in models or ())}
    return connect(name, base_url=options.base_url if name.partition(":")[0] in providers else None)


def _with_real_tools(task: Task, every: bool, network: bool) -> Task:
    """The case with the tools that the options let act, unless it says itself what runs."""
    from thinkact.evals.case import SHELL_TOOL, Case

    if not (every or network) or not isinstance(task, Case):
        return task
    if task.model_fields_set & {"tools", "results", "real"}:
        return task
    return task.model_copy(update={"real": every or [SHELL_TOOL]})


def _configurations(
    options: Options, models: Sequence[str], protocols: Sequence[str], for_all: dict[str, Any]
) -> list[list[Configuration]]:
    """The configurations to compare, grouped by model.

    All are built before any runs, so that a mistake in the last shows at once.
    """
    from thinkact.cli.building import build_agent
    from thinkact.evals.running import Configuration
    from thinkact.evals.trial import file_digest

    groups = []
    names: Sequence[str | None] = models or (None,)
    for model in dict.fromkeys(names):
        agent = build_agent(replace(options, model=model))
        sources = list(map(file_digest, _own_files(options.agent)))
        settings = [options.base_url, options.network, options.trust_commands, sources]
        agents = [agent.replace(protocol=name) for name in protocols] or [agent]
        group = [
            Configuration(
                each, options.yes, options.max_steps, settings, user=options.user, **for_all
            )
            for each in agents
        ]
        groups.append(list({each.name: each for each in group}.values()))
    return groups


def _own_files(agent: str | None) -> list[str]:
    """The agent's file, and the modules that have been imported from this folder."""
    if agent is None:
        return []
    where = agent if agent.lower().endswith(".toml") else agent.rpartition(":")[0]
    first = getattr(sys.modules.get(where), "__file__", None) or os.path.expanduser(where)
    here, installed = os.path.join(os.getcwd(), ""), (sys.prefix + os.sep, sys.base_prefix + os.sep)
    files = {str(getattr(module, "__file__", "")) for module in list(sys.modules.values())}
    return [first, *sorted(f for f in files if f.startswith(here) and not f.startswith(installed))]


def _run(
    tasks: Sequence[Task],
    configuration: Configuration,
    results: Results,
    as_json: bool,
    **how: Any,
) -> list[CaseResult]:
    from thinkact.evals import running
    from thinkact.evals.results import in_words, total

    inform(f"{configuration.name}: {count(len(tasks), 'case')}")
    case_results: list[CaseResult] = []
    new: list[CaseResult] = []
    runs = len(tasks) * how["repeat"]
    with closing(running.evaluate(tasks, configuration, results, **how)) as finished:
        for result, old in finished:
            case_results.append(result)
            new += [] if old else [result]
            words = ["thinkact", "threads", "show", result.thread or "", "--journal"]
            show = shlex.join([*words, str(results.journal)]) if result.thread else None
            if as_json:
                write_json(
                    {"type": "case", **result.model_dump(mode="json"), "reused": old, "show": show}
                )
            if not (old and result.status == "passed"):
                _progress(result, f"[{len(case_results)}/{runs}]", old, show)
    spent = [
        ("the agent", total(r.cost for r in new)),
        ("the judge", total(r.judge_cost for r in new)),
    ]
    if parts := [f"{in_words(cost)} on {what}" for what, cost in spent if cost]:
        inform(f"Spent {', and '.join(parts)}.")
    if reused := len(case_results) - len(new):
        inform(f"Reused {count(reused, 'earlier result')}. To run those again, give --fresh.")
    return case_results


def _progress(result: CaseResult, place: str, old: bool, show: str | None) -> None:
    status = typer.style(result.status, fg=_COLOURS[result.status])
    when = "earlier" if old else duration(result.seconds)
    typer.echo(f"{place} {status} {one_line(result.id)} ({when})", err=True)
    for problem in result.problems:
        inform(f"    {one_line(problem)}")
    if show:
        inform(f"    {show}")


def _exit_code(totals: Sequence[Summary], mark: float) -> int:
    if unfinished := sum(each.unfinished for each in totals):
        inform(
            f"After the errors above, there is no result for {count(unfinished, 'case')}. "
            "Run this again, without --fresh, to retry only those."
        )
        return UNFINISHED
    below = [each for each in totals if round((each.rate or 0) - mark, 9) < 0]
    for each in below:
        inform(f"{each.configuration} passed {each.rate:.1%}, and --min-pass is {mark:.1%}.")
    return BELOW_MIN_PASS if below else 0
