"""How charts and reports find a query's result: in the thread, so that it outlasts a restart."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import ToolError
from thinkact.core.events import CallFinished, CallStarted, StoredEvent
from thinkact.core.wording import say
from thinkact.tools.context import REWRITTEN, Context
from thinkact.tools.tool import Tool
from thinkact.tools.toolset import Toolset, marked_methods
from thinkact.toolsets.sql.database import QueryResult
from thinkact.toolsets.sql.guarding import guarded_rows
from thinkact.toolsets.sql.toolset import QUERY_NOTE, SQL


class RanQuery(NamedTuple):
    tool: str
    sql: str


async def events_of(context: Context[Any]) -> Sequence[StoredEvent]:
    """All the thread's events. The old ones are read off the event loop."""
    if not context.thread:
        return ()
    await context.thread.aload()
    return context.thread.events


class Queries:
    """The query tools of one turn, by name.

    A chart takes no SQL of its own. It repeats a query that has passed the agent's interceptors
    and approvals, and so reads nothing that the model could not.
    """

    def __init__(self, databases: Mapping[str, SQL]) -> None:
        self._databases = databases

    async def last(self, context: Context[Any]) -> RanQuery:
        """The query that was asked for last. If that one failed, no older one stands in."""
        ended: dict[tuple[str, str], CallFinished | None] = {}
        for event in await events_of(context):
            if isinstance(event, CallStarted | CallFinished) and event.call.name in self._databases:
                result = event if isinstance(event, CallFinished) else None
                ended[event.thread_id, event.call.id] = result
        # A block of code has a thread of its own, and may draw what an earlier block found.
        own = [event for (thread, _), event in ended.items() if thread == context.thread_id]
        last = (own or [None, *ended.values()])[-1]
        if not (last and last.outcome == "ok" and last.notes and QUERY_NOTE in last.notes):
            raise ToolError(say(context.language, "tables.query_first"))
        if REWRITTEN in last.notes:  # running the query again would undo what an interceptor hid
            raise ToolError(say(context.language, "tables.rewritten"))
        return RanQuery(last.call.name, last.notes[QUERY_NOTE])

    async def result(self, query: RanQuery, context: Context[Any], max_cells: int) -> QueryResult:
        """Every row that the query now gives, as the result guards have it."""
        if query.tool not in self._databases:
            raise ToolError(say(context.language, "tables.query_first"))
        database = self._databases[query.tool]
        whole = await in_new_thread(lambda: database.whole_result(query.sql, context, max_cells))
        return await guarded_rows(whole, context)


class UsesQueries(Toolset):
    """A toolset whose tools use `queries`. Each agent runs a copy, which has that agent's."""

    def __init__(self) -> None:
        self.queries = Queries({})
        self.cites = False
        """Whether the agent can search documents."""
        self._tools = marked_methods(self)
        for each in self._tools:
            each.contained = True
        self._tools_with = functools.lru_cache(16)(self._copy_tools)

    def tools(self) -> Sequence[Tool]:
        return self._tools

    async def tools_for(self, tools: Sequence[Tool], context: Context[Any]) -> Sequence[Tool]:
        databases = tuple(
            (each.name, owner)
            for each in tools
            if isinstance(owner := getattr(each.function, "__self__", None), SQL)
            and each.function == owner.run_query
        )
        copies = self._tools_with(databases, any(t.name == "search_documents" for t in tools))
        return [copies.get(each, each) for each in tools]

    def _copy_tools(self, databases: tuple[tuple[str, SQL], ...], cites: bool) -> dict[Tool, Tool]:
        twin = copy.copy(self)
        twin.queries, twin.cites = Queries(dict(databases)), cites
        copies = {each: copy.copy(each) for each in self._tools}
        for each, bound in zip(copies.values(), marked_methods(twin), strict=True):
            each.function = bound.function
        return copies


def file_name(title: str, default: str, suffix: str) -> str:
    """A name that is safe to save under, and to write in a Markdown link."""
    words = re.findall(r"\w+", title.removesuffix(f".{suffix}"))
    return f"{'-'.join(words)[:60] or default}.{suffix}"
