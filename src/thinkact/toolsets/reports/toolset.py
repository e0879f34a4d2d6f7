"""The tools that write a report and export a table."""

from __future__ import annotations

import re
from typing import Any, Literal

from markdown_it.tree import SyntaxTreeNode

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import ToolError, needs_extra
from thinkact.core.events import CallFinished
from thinkact.core.files import File
from thinkact.core.wording import say
from thinkact.tools.context import Context
from thinkact.tools.tool import tool
from thinkact.toolsets.charts.toolset import CHART_NOTE
from thinkact.toolsets.documents.toolset import check_citations
from thinkact.toolsets.reports.exports import as_csv_file, as_xlsx_file
from thinkact.toolsets.reports.page import Placed, as_html, parsed, placed_names
from thinkact.toolsets.sql.results import Queries, RanQuery, UsesQueries, events_of, file_name

MAX_MARKDOWN = 200_000  # characters
MAX_PLACED = 50
MAX_EXPORTED, MAX_IN_A_REPORT = 3_000_000, 10_000  # cells of one table
_EXPORT_NOTE = "thinkact.export"
_LAST_QUERY = "query"


class Reports(UsesQueries):
    """Writes reports as HTML or docx, and exports the last SQL query's result as xlsx or CSV."""

    @tool(read_only=True, exclusive=True, timeout=180)
    async def write_report(
        self,
        title: str,
        markdown: str,
        context: Context[Any],
        format: Literal["html", "docx"] = "html",  # noqa: A002
    ) -> File:
        """Write a report file. The charts are added at its end.

        Args:
            markdown: In it, ![](query) shows the last query's rows, and ![](FILE) a chart or table.
        """
        language, charts = context.language, list(await _made(context, CHART_NOTE))[-MAX_PLACED:]
        too_long = say(language, "tables.report_too_long", most=MAX_MARKDOWN, files=MAX_PLACED)
        if len(markdown) > MAX_MARKDOWN:
            raise ToolError(too_long)
        title, markdown = [await context.guarded(text, "output") for text in (title, markdown)]
        tree, problems = await in_new_thread(lambda: self._tree(title, markdown, charts, context))
        if len(names := placed_names(tree)) > MAX_PLACED:
            raise ToolError(too_long)
        placed = {name: await _find(name, context, self.queries) for name in dict.fromkeys(names)}
        if format == "docx":
            data = await in_new_thread(lambda: _as_docx(title, tree, placed))
        else:
            page = await in_new_thread(lambda: as_html(title, tree, placed, language))
            data = page.encode(errors="replace")
        key = "tables.written_with" if placed else "tables.written"
        text = say(language, key, names=", ".join(placed))
        if problems:
            text = " ".join([text, say(language, "tables.unconfirmed"), *problems[:5]])
        tables = (each for each in placed.values() if not isinstance(each, File))
        text = "\n".join([text, *dict.fromkeys(each for t in tables for each in t.warnings)])
        return File.from_bytes(data, file_name(title, "report", format), text=text)

    @tool(read_only=True, exclusive=True, timeout=180)
    async def export_table(
        self,
        name: str,
        context: Context[Any],
        format: Literal["xlsx", "csv"] = "xlsx",  # noqa: A002
    ) -> File:
        """Save all the rows of the last query's result as a spreadsheet. Query first."""
        query, language = await self.queries.last(context), context.language
        suffix = "csv" if name.lower().endswith(".csv") else format
        name = await context.guarded(name, "output")
        result = await self.queries.result(query, context, MAX_EXPORTED)
        data = await in_new_thread(
            lambda: as_csv_file(result) if suffix == "csv" else as_xlsx_file(result, language)
        )
        context.notes[_EXPORT_NOTE] = list(query)
        facts = {"rows": len(result.rows), "columns": ", ".join(result.columns)}
        name = file_name(re.sub(r"(?i)\.(csv|xlsx)$", "", name), "table", suffix)
        text = "\n".join([say(language, "tables.exported", **facts), *result.warnings])
        return File.from_bytes(data, name, text=text)

    def _tree(
        self, title: str, markdown: str, charts: list[str], context: Context[Any]
    ) -> tuple[SyntaxTreeNode, list[str]]:
        """The report, with the charts at its end if it places none, and its citations' faults."""
        markdown, problems = check_citations(markdown, context) if self.cites else (markdown, [])
        tree = parsed(title, markdown, [])
        if not set(charts) & set(placed_names(tree)):
            tree = parsed(title, markdown, charts)
        return tree, problems


def _as_docx(title: str, tree: SyntaxTreeNode, placed: dict[str, Placed]) -> bytes:
    with needs_extra("reports", "A docx report"):
        from thinkact.toolsets.reports.word import as_docx
    return as_docx(title, tree, placed)


async def _made(context: Context[Any], note: str) -> dict[str, Any]:
    """The names of the thread's charts, or of its exports, each with the note of its call."""
    return {
        file.name: event.notes[note]
        for event in await events_of(context)
        if isinstance(event, CallFinished) and event.notes and note in event.notes
        for file in event.files
    }


async def _find(name: str, context: Context[Any], queries: Queries) -> Placed:
    """What `![](name)` shows. It is one of the thread's own things, and never a path or a URL."""
    exports = await _made(context, _EXPORT_NOTE)
    files = context.thread.files if context.thread else []
    pictures = {f.name: f for f in files if f.media_type in ("image/png", "image/jpeg")}
    if name in pictures:
        return pictures[name]
    if name in exports or name == _LAST_QUERY:
        query = RanQuery(*exports[name]) if name in exports else await queries.last(context)
        return await queries.result(query, context, MAX_IN_A_REPORT)
    names = ", ".join([*pictures, *exports, _LAST_QUERY])
    raise ToolError(say(context.language, "tables.cannot_place", name=name[:80], names=names))
