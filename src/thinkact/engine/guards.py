"""Checks on the text that enters and leaves a run. A guard that fails blocks."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from thinkact.core import events as ev
from thinkact.core.errors import Refuse, UsageError
from thinkact.core.files import File
from thinkact.core.messages import Call, Language
from thinkact.core.protocol import ASK_USER
from thinkact.core.wording import say
from thinkact.engine.log import log_failure
from thinkact.tools.context import Context

if TYPE_CHECKING:
    from thinkact.engine.run import Run

Check = Callable[[str, Context[Any]], str | Awaitable[str | None] | None]
Stage = Literal["input", "result", "output"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Guard:
    """Functions `f(text, context)`, sync or async, for messages, tools' results and answers.

    Each returns `None` to pass the text, returns text to replace it, or raises `Refuse`.
    """

    input: Check | None = None
    result: Check | None = None
    output: Check | None = None

    def __post_init__(self) -> None:
        checks = [check for check in (self.input, self.result, self.output) if check is not None]
        if not (checks and all(map(callable, checks))):
            raise UsageError("Give a Guard a function, as in Guard(input=f), Guard(output=f).")


def checks_of(run: Run, stage: Stage, *, inherited: bool = True) -> list[Check]:
    """The run's checks for a stage and, if `inherited`, those of the agents above it."""
    checks = checks_of(run.parent, stage) if run.parent and inherited else []
    if not run.settings.guards:
        return checks
    own = (getattr(guard, stage) for guard in run.settings.guards)
    return checks + [check for check in own if check and check not in checks]


async def guarded(
    run: Run, checks: list[Check], text: str, language: Language | None = None
) -> str:
    """The text once each check has had it. Raises `Refuse` if one refuses it, or fails."""
    language = language or run.state.top.turn.language
    for check in checks:
        try:
            verdict = await run.log.caller.consult(check, text, run.context(language=language))
            if not isinstance(verdict, str | None):
                raise TypeError(f"a guard returns None or text, not {type(verdict).__name__}")
        except Refuse as refusal:
            raise Refuse(str(refusal) or say(language, "turns.blocked")) from None
        except Exception as error:
            log_failure(logging.ERROR, "A guard failed, so the text is blocked", error)
            raise Refuse(say(language, "turns.blocked")) from None
        text = text if verdict is None else verdict
    return text


async def guarded_file(run: Run, checks: list[Check], file: File, language: Language) -> File:
    """An attachment once the checks have had its name and its text.

    If they change the text, a text file takes its place, as the bytes hold the original.
    """
    name = await guarded(run, checks, file.name, language)
    text = await guarded(run, checks, file.text, language) if file.text else file.text
    if text is not None and text != file.text:
        plain = name.lower().endswith((".txt", ".md", ".csv"))
        content = text.encode(errors="replace")
        return File.from_bytes(content, name if plain else f"{name}.txt", text=text)
    return file if name == file.name else File.from_bytes(file.read(), name, text=text)


def refused_result(run: Run, event: ev.CallFinished, refusal: Refuse) -> ev.CallFinished:
    note = say(run.state.turn.language, "turns.result_refused")
    return replace(event, output=note, images=(), files=(), structured=False, refusal=str(refusal))


async def guarded_result(run: Run, event: ev.CallFinished) -> ev.CallFinished:
    if not (checks := checks_of(run, "result")):
        return event
    try:
        text = await guarded(run, checks, event.output)
    except Refuse as refusal:
        return refused_result(run, event, refusal)
    return event if text == event.output else replace(event, output=text, structured=False)


class GuardedDeny(ev.Deny):
    """A denial whose reason the guards have had already."""


def is_unguarded(decision: ev.Decision) -> bool:
    """Whether a decision holds text for the model that no guard has had yet."""
    return type(decision) is ev.Provide or (type(decision) is ev.Deny and bool(decision.reason))


async def guarded_denial(run: Run, denial: ev.Deny) -> ev.Deny:
    """The denial, with its reason as the input guards have it. It stands even if they refuse."""
    try:
        reason = await guarded(run, checks_of(run, "input"), denial.reason)
    except Refuse:
        reason = ""
    return GuardedDeny(reason, denial.by, note=denial.note, withdrawn=denial.withdrawn)


async def guarded_question(run: Run, call: Call) -> Call:
    """The user reads a question as they do an answer, so it passes the output guards too."""
    if call.name != ASK_USER or not (checks := checks_of(run, "output")):
        return call
    question = await guarded(run, checks, str(call.arguments.get("question", "")))
    return replace(call, arguments=call.arguments | {"question": question})


async def guarded_reply(run: Run, reply: ev.Replied, *, unread: bool = False) -> ev.Replied:
    """A reply without the thoughts that an output guard objects to, since events show them.

    Args:
        unread: Whether it could not be used, so that all its text is in `written`.
    """
    if not (checks := checks_of(run, "output")):
        return reply

    async def shown(text: str) -> str:
        try:
            return text and await guarded(run, checks, text)
        except Refuse:
            return ""

    thought, reasoning = await shown(reply.thought), await shown(reply.reasoning)
    written = reply.written.text if unread and reply.written else ""
    if (thought, reasoning, await shown(written)) == (reply.thought, reply.reasoning, written):
        return reply
    return replace(reply, thought=thought, reasoning=reasoning, written=None, raw=None)
