"""A memory as an agent uses it: three tools, a briefing before a turn, and a record after it."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from thinkact.core.errors import ToolError
from thinkact.core.events import Noted
from thinkact.core.shapes import addresses_in, codes_in
from thinkact.core.sources import OWN_WORDS, sources_of
from thinkact.core.terms import terms_of
from thinkact.core.wording import say
from thinkact.memory.briefing import Briefing
from thinkact.memory.facts import Facts
from thinkact.memory.forgetting import forget_subject
from thinkact.memory.ranking import search
from thinkact.memory.statements import substance
from thinkact.memory.store import FACT, Entry, MemoryStore, UserShelf, fact_id, storable
from thinkact.memory.turns import MESSAGE_CHARACTERS, RememberedTurn, last_turns, tool_texts
from thinkact.search.embedding import Embedder
from thinkact.search.vectors import Meaning
from thinkact.tools.context import Context
from thinkact.tools.tool import Tool, tool
from thinkact.tools.toolset import Toolset

_RESULT_TOKENS = 1000
_TURNS_HEARD = 20
"""A fact is the user's own if it is in the words of this many of their latest turns."""

_ASKS_TO_KEEP = re.compile(
    r"(?:^|[,.;!\n] ?|\b(?:and|then|please|(?:can|could|will) you) )(?:remember|memori[sz]e)\b"
    r"|\b(?:make a note|to (?:your )?memory)\b|(?<![不别没])记(?:住|下|一下)(?![了过])",
    re.IGNORECASE,
)
_ASKS_TO_FORGET = re.compile(
    r"(?<!n't )(?<!not )\b(?:forget|delete|remove|erase|drop|wipe|clear)"
    r"|(?:n't|not|stop) (?:\w+ ){0,3}(?:remember|keep|stor)"
    r"|(?<!别)(?<!不要)忘|删|清[除空掉]|[去抹]掉|(?:别|不要)再?记",
    re.IGNORECASE,
)
_TELLS_OF_CHANGE = re.compile(
    r"\b(?:now|no longer|any ?more|instead|actually|new|chang|switch|mov|updat|correct|wrong)"
    "|[改换搬错]|不再|现在|更新|其实",
    re.IGNORECASE,
)
_FRAMING = "likes loves prefers wants named called 喜欢 偏好"
"""Words that a model adds when it puts what the user said as a fact."""

logger = logging.getLogger("thinkact")


class MemoryToolset(Toolset):
    _store: MemoryStore
    _embedder: Embedder | None
    _tokens: int

    def tools(self) -> Sequence[Tool]:
        tools = super().tools()
        for found in tools:
            # `remember` and `forget` check for themselves that they do what the user said.
            found.contained = found.contained or found.name in ("remember", "recall", "forget")
        return tools

    @tool(name="remember", idempotent=True)
    async def _remember_tool(self, fact: str, context: Context[Any], replaces: str = "") -> str:
        """Save a lasting fact that the user told you.

        Args:
            replaces: A saved fact that is no longer true, if any.
        """
        if not 0 < len(fact.strip()) <= MESSAGE_CHARACTERS:
            raise ToolError(say(context.language, "memory.no_fact"))
        if context.thread and ((addresses := addresses_in(fact)) or any(codes_in(fact))):
            # A fact is a source for later calls, so it must not vouch for an invented value.
            sources = await sources_of(context.thread)
            known = all(map(sources.find_address, addresses)) and sources.has_codes_of(fact)
            if not (known or sources.has_pictures):
                raise ToolError(say(context.language, "memory.not_own"))
        return await asyncio.to_thread(self._remember, storable(fact).strip(), replaces, context)

    @tool(name="recall", read_only=True)
    async def _recall_tool(self, query: str, context: Context[Any]) -> str:
        """Search earlier conversations by keywords or a date."""
        meaning = await self._embed(context.user or "", query, hurry=True)

        def recall() -> Noted:
            briefing = self._briefing(query, context)
            return briefing.write(briefing.for_search(meaning), _RESULT_TOKENS)

        block = await asyncio.to_thread(recall)
        if block.untrusted:
            context.mark_untrusted()
        context.notes[OWN_WORDS] = list(block.own_words)
        return block.text or say(context.language, "memory.nothing")

    @tool(name="forget", idempotent=True)
    async def _forget_tool(self, words: str, context: Context[Any]) -> str:
        """When the user asks, delete all memories with these words."""
        return await asyncio.to_thread(self._forget, words, context)

    async def before_turn(self, context: Context[Any]) -> Noted | None:
        """Recall what bears on the message, leaving out what the model will see anyway."""
        if not self._tokens:
            return None
        meaning = await self._embed(context.user or "", context.task, hurry=True)
        shown = context.in_view()

        def recall() -> Noted:
            briefing = self._briefing(context.task, context)
            entries = briefing.for_turn(meaning, marked=_is_marked(context))
            return briefing.write(entries, self._tokens, shown)

        block = await asyncio.to_thread(recall)
        return block if block.text else None

    async def after_turn(self, context: Context[Any]) -> None:
        """Store this turn, and the one before in case a crash or a cancel kept that one out."""
        turns = last_turns(context.thread, context.thread_id, 2) if context.thread else []
        try:
            await asyncio.to_thread(self._record, context.user or "", turns)
            await self._embed(context.user or "", hurry=True)
        except Exception as error:  # the thread has it all, and the next run tries again
            logger.warning("This turn could not be added to the memory: %s", error)

    async def _embed(self, user: str, query: str = "", *, hurry: bool) -> Meaning | None:
        if self._embedder is None:
            return None
        shelf = UserShelf(self._store, user)
        return await self._embedder.prepare(shelf, storable(query), hurry=hurry)

    def _briefing(self, query: str, context: Context[Any]) -> Briefing:
        facts = Facts(self._store, context.user or "")
        return Briefing(facts, query, context.now, context.language)

    def _record(self, user: str, turns: Sequence[RememberedTurn]) -> None:
        with self._store.changing(user):
            for turn in turns:
                if turn.forgets:  # if the turn paused, its start is already stored
                    self._store.forget(user, [entry.id for entry in turn.entries], unseen=True)
                    continue
                for entry in self._store.add(user, turn.entries):
                    if entry.role == "user":
                        Facts(self._store, user).hear(entry)

    def _remember(self, text: str, replaces: str, context: Context[Any]) -> str:
        facts, turns = Facts(self._store, context.user or ""), _users_turns(context)
        known, turn = facts.current(), turns[-1]
        fact = Entry(
            fact_id(text), context.clock(), FACT, text, None, None, context.thread_id, turn.id
        )
        old = _named_fact(known, replaces, turn, context)
        if not _is_users_own(fact, facts, known, turns, context):
            if not _ASKS_TO_KEEP.search(turn.asked):
                raise ToolError(say(context.language, "memory.not_own"))
            if _is_marked(context):  # it is kept as asked, but overrules nothing
                fact, old = replace(fact, untrusted=True), None
        fact = facts.add(fact, old)
        if ended := [e.content for e in facts.former() if e.until == fact.time and not e.untrusted]:
            return say(context.language, "memory.replaced", facts=" | ".join(ended))
        # Patterns miss many contradictions, which a capable model sees once it is shown them.
        terms = substance(text)
        alike = [e.content for e in known if e.id != fact.id and terms & substance(e.content)]
        if alike and not (context.profile.small or any(each.untrusted for each in known)):
            return say(context.language, "memory.saved_beside", facts=" | ".join(alike[-3:]))
        return say(context.language, "memory.saved")

    def _forget(self, words: str, context: Context[Any]) -> str:
        user, language = context.user or "", context.language
        if not substance(words):
            raise ToolError(say(language, "memory.no_words"))
        asked = "\n".join(turn.asked for turn in _users_turns(context)[-2:])
        related = terms_of(asked) & substance(words)
        doubted = _is_wary(context) or _has_read(context, substance(words))
        if doubted and not (_ASKS_TO_FORGET.search(asked) and related):
            raise ToolError(say(language, "memory.not_asked"))
        with self._store.changing(user):
            before = search(self._store, user, words, 5)
            count = forget_subject(Facts(self._store, user), words)
        if count is None:
            raise ToolError(say(language, "memory.too_many"))
        outcome = say(language, "memory.deleted" if count else "memory.no_match", count=count)
        # A small model takes a list of other memories as more to delete.
        if count and context.profile.small:
            return outcome
        query = " ".join([words, *(entry.text[:200] for entry in before)])
        left = [entry for entry in search(self._store, user, query, 5) if not entry.untrusted]
        similar = self._briefing(query, context).write(left, _RESULT_TOKENS // 2)
        if not similar.text:
            return outcome
        context.notes[OWN_WORDS] = [0, *similar.own_words]
        return f"{outcome} {say(language, 'memory.similar')}\n{similar.text}"


def _is_marked(context: Context[Any]) -> bool:
    return bool(context.thread and context.thread.untrusted)


def _is_wary(context: Context[Any]) -> bool:
    """Whether a call is taken only if the user's words bear it out."""
    return _is_marked(context) or context.profile.small


def _has_read(context: Context[Any], terms: set[str]) -> bool:
    """Whether a tool gave the model any of these terms. One Chinese character is too common."""
    return any(len(t) > 1 or t.isascii() for t in terms & terms_of(_read(context)[-200_000:]))


def _read(context: Context[Any]) -> str:
    return "\n".join(tool_texts(context.thread)) if context.thread else ""


def _users_turns(context: Context[Any]) -> list[RememberedTurn]:
    turns = context.thread and last_turns(context.thread, context.thread.id, _TURNS_HEARD)
    return turns or [RememberedTurn("")]


def _named_fact(
    known: Sequence[Entry], words: str, turn: RememberedTurn, context: Context[Any]
) -> Entry | None:
    """The one fact that the model says is replaced, unless that looks like a slip."""
    terms = substance(words)
    named = [fact for fact in known if terms and terms == substance(fact.content)]
    named = named or [fact for fact in known if terms and terms <= terms_of(fact.content)]
    if len(named) != 1:
        return None
    related = substance(named[0].content) & substance(turn.asked)
    if _is_wary(context):
        return named[0] if related and _TELLS_OF_CHANGE.search(turn.asked) else None
    return named[0] if related or not _has_read(context, terms) else None


def _is_users_own(
    fact: Entry,
    facts: Facts,
    known: Sequence[Entry],
    turns: Sequence[RememberedTurn],
    context: Context[Any],
) -> bool:
    """Whether a fact has no words that only tools gave.

    After a stranger's text, which a model can reword, all of it must be in the user's words.
    """
    if not (_read(context).strip() or _is_marked(context)):
        return True
    said = [entry for turn in turns for entry in turn.entries if entry.role == "user"]
    said += [each for each in known if not each.untrusted]
    own = terms_of(" ".join([_FRAMING, facts.user, *(entry.content for entry in said)]))
    told = [statement for entry in said for statement in facts.stated_in(entry)]
    stated = facts.stated_in(fact)
    borne_out = [new for new in stated if any(map(new.agrees, told))]
    own = own.union(*(statement.cues for statement in borne_out))
    # Chinese is compared by pairs of characters, and a new word order makes new pairs.
    foreign = {t for t in substance(fact.content) - own if t.isascii() or not own.issuperset(t)}
    if not _is_marked(context):
        return not _has_read(context, foreign)
    # Someone who lives in Oslo and asks about Paris has said every word of "Lives in Paris".
    overrules = (new for new in stated if any(map(new.contradicts, told)))
    return not foreign and all(new in borne_out for new in overrules)
