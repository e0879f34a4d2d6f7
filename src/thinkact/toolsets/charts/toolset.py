"""The chart tool, and how a result's columns become labels and series."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from thinkact.core.concurrency import in_new_thread
from thinkact.core.errors import ToolError
from thinkact.core.files import File
from thinkact.core.messages import Language
from thinkact.core.wording import clip, say
from thinkact.readers.children import parse
from thinkact.tools.context import Context
from thinkact.tools.tool import tool
from thinkact.toolsets.sql.database import QueryResult, is_number
from thinkact.toolsets.sql.loading import unused
from thinkact.toolsets.sql.results import UsesQueries, file_name

CHART_NOTE = "thinkact.chart"
MAX_CELLS = 300_000
MAX_SERIES = 10
MAX_LABELS = {"bar": 100, "pie": 20}


class Charts(UsesQueries):
    """Draws the result of the agent's last SQL query, as a PNG file."""

    @tool(read_only=True, exclusive=True, timeout=180)
    async def draw_chart(
        self,
        kind: Literal["bar", "line", "pie", "scatter"],
        title: str,
        context: Context[Any],
    ) -> File:
        """Draw the last query's result. Query first: a column of labels (x), then the numbers."""
        result = await self.queries.result(await self.queries.last(context), context, MAX_CELLS)
        title = await context.guarded(title, "output")
        return await in_new_thread(lambda: self._drawn(kind, title, result, context))

    def _drawn(self, kind: str, title: str, result: QueryResult, context: Context[Any]) -> File:
        plot = arranged(kind, result, context.language)
        name = file_name(title, "chart", "png")
        request = json.dumps({"kind": kind, "title": clip(title, 150), **plot._asdict()}).encode()
        png, missing = parse(
            "thinkact.toolsets.charts.drawing:draw", request, name, extra="reports"
        )
        if missing:
            raise ToolError(say(context.language, "tables.no_font", characters=missing[:10]))
        context.notes[CHART_NOTE] = title
        facts = {"series": ", ".join(plot.series), "label": plot.x_name, "rows": len(result.rows)}
        drawn = say(context.language, "tables.drawn", kind=kind, **facts)
        text = "\n".join([drawn, *result.warnings])
        return File.from_bytes(base64.b64decode(png), name, text=text)


class Plot(NamedTuple):
    x_name: str
    y_name: str
    labels: list[str | float]
    series: dict[str, list[tuple[int, float]]]
    """Each series' points: a place in `labels`, and a value."""


def arranged(kind: str, result: QueryResult, language: Language) -> Plot:
    """Labels, then a series for each column of numbers, or for each value of a second label."""

    def refusal(key: str, **facts: object) -> ToolError:
        return ToolError(say(language, f"tables.{key}", kind=kind, **facts))

    if not result.rows:
        raise refusal("no_rows")
    names, columns = result.columns, list(zip(*result.rows, strict=True))
    numbers = [place for place, values in enumerate(columns) if _are_numbers(values)]
    labels = [place for place in range(len(columns)) if place not in numbers]
    if len(numbers) > 1 and (not labels or (kind == "scatter") or _is_year_first(labels, numbers)):
        labels.insert(0, numbers.pop(0))
    if not numbers or not 0 < len(labels) <= (2 if len(numbers) == 1 else 1):
        raise refusal("chart_shape", columns=", ".join(names))
    xs = [_label(value) for value in columns[labels[0]]]
    groups = [str(_label(value)) for value in columns[labels[1]]] if labels[1:] else []
    if kind == "scatter" and len(set(groups)) > MAX_SERIES:
        groups = []  # they name the points, and not groups of them
    if kind != "scatter" and len(set(groups)) > max(MAX_SERIES, len(set(xs))):
        labels.reverse()  # as in SELECT region, month, sum(amount)
        xs, groups = list(groups), list(map(str, xs))
    places = {label: place for place, label in enumerate(dict.fromkeys(xs))}
    series: dict[str, list[tuple[int, float]]] = {}
    seen = set()
    for column in numbers:
        own = unused(names[column], series)
        for row, (x, value) in enumerate(zip(xs, columns[column], strict=True)):
            name = groups[row] if groups else own
            if kind != "scatter" and (name, x) in seen:
                raise refusal("repeated_label", label=repr(x))
            seen.add((name, x))
            points = series.setdefault(name, [])
            if value is not None and not (kind == "scatter" and columns[labels[0]][row] is None):
                points.append((places[x], float(value)))
    if len(places) > MAX_LABELS.get(kind, math.inf):
        raise refusal("too_many_labels", most=MAX_LABELS[kind], count=len(places))
    if len(series) > (most := 1 if kind == "pie" else MAX_SERIES):
        raise refusal("too_many_series", most=most, count=len(series))
    values = [value for points in series.values() for _, value in points]
    if kind == "pie" and not min(values) >= 0 < sum(values):
        raise refusal("pie_values")
    y_name = names[numbers[0]] if len(numbers) == 1 else ""
    return Plot(names[labels[0]], y_name, list(places), series)


def _is_year_first(labels: list[int], numbers: list[int]) -> bool:
    """Whether a number comes before the only label, as in SELECT year, region, sum(amount)."""
    return labels == [1] and len(numbers) == 2


def _are_numbers(values: Sequence[Any]) -> bool:
    given = [value for value in values if value is not None]
    return bool(given) and all(map(is_number, given))


def _label(value: Any) -> str | float:
    return float(value) if is_number(value) else "NULL" if value is None else str(value)
