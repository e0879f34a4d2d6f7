"""The commands with which to carry a thread on."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from thinkact.cli import remembered
from thinkact.cli.building import open_threads
from thinkact.cli.options import Options
from thinkact.cli.text import one_line

if TYPE_CHECKING:
    from thinkact import Pending


def resume_command(options: Options, thread_id: str, *, saved: bool) -> str:
    """`saved`: whether the thread's options are remembered, so that few are needed again."""
    words = ["thinkact", "resume"]
    words.append(f"--thread={thread_id}" if thread_id.startswith("-") else thread_id)
    given = {name: getattr(options, name) for name in ("journal", *remembered.KEPT, "yes", "json")}
    # A thread in an agent's own journal can be found only through that agent.
    in_agents_own = (
        options.agent and not options.journal and not open_threads(Options()).info(thread_id)
    )
    journal = os.environ.get("THINKACT_JOURNAL")
    if journal and "://" not in journal and not (options.journal or in_agents_own):
        given["journal"] = remembered.anchored(Options(journal=journal)).journal
    if options.agent is None:
        given["workspace"] = options.workspace or os.getcwd()
    for name, value in given.items():
        shown = remembered.public(value)
        finds_it = name == "journal" or (name == "agent" and in_agents_own)
        needed = finds_it or not saved or name in ("yes", "json") or shown != value
        if needed and value is not None and value is not False:
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(shown)])]
    return shlex.join(words)


def for_pending(resume: str, pending: Sequence[Pending]) -> str:
    lines = []
    for item in pending:
        name, key = one_line(item.call.name), shlex.quote(item.id)
        deny = f"  {resume} --deny {key} --reason 'WHY'"
        if item.kind == "approval":
            lines += [f"To approve or deny {name}:", f"  {resume} --approve {key}", deny]
        elif item.kind == "external":
            provide = f"  {resume} --provide {key}='RESULT'"
            lines += [f"To give the result of {name}, or refuse:", provide, deny]
        elif len(pending) == 1:
            lines += ["To answer:", f"  {resume} 'ANSWER'"]
        else:
            question = one_line(item.question)[:60]
            lines += [f'To answer "{question}":', f"  {resume} --provide {key}='ANSWER'"]
    return "\n".join(lines)
