"""`thinkact usage`."""

from __future__ import annotations

import codecs
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinkact import UsageError
from thinkact.cli.options import Options, shared
from thinkact.cli.text import inform, one_line, write_json

if TYPE_CHECKING:
    from thinkact.journal.ledger import Charge

app = typer.Typer()

Row = dict[str, Any]
Day = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="This day is included.")]

_GROUPS = ("user", "model", "day")
_TOKENS = ("input_tokens", "cached_tokens", "cache_written_tokens", "output_tokens")


@app.command()
@shared("journal", "agent", "user", "json")
def usage(
    options: Options,
    by: Annotated[str, typer.Option(metavar="LIST", help="What makes a row.")] = ",".join(_GROUPS),
    since: Day = None,
    until: Day = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Write CSV to stdout.")] = False,
) -> None:
    """Report tokens and money by user, model and day.

    \b
    thinkact usage --by user --since 2026-03-01 --csv > march.csv
    """
    from thinkact.cli.building import open_threads
    from thinkact.journal.ledger import Ledger

    groups = list(dict.fromkeys(by.replace(",", " ").split()))
    if not groups or not set(groups) <= set(_GROUPS):
        raise UsageError(f"--by takes user, model or day, or several with commas; not {by!r}.")
    if as_csv and options.json:
        raise UsageError("Give --csv or --json, not both.")
    start = _midnight(since, "--since") if since else 0
    end = _midnight(until, "--until", days_on=1) if until else float("inf")
    ledger = Ledger(open_threads(options).store.journal)
    rows = _summed(ledger.charges(user=options.user, since=start, until=end), groups)
    columns = [*groups, "replies", *_TOKENS, "cost", "currency"]
    if options.json:
        for row in rows:
            write_json(row)
    elif as_csv:
        _write_csv(columns, rows)
    elif rows:
        _print_table(columns, rows)
    else:
        inform("No usage.")


def _midnight(day: str, option: str, days_on: int = 0) -> float:
    try:
        return datetime.combine(date.fromisoformat(day) + timedelta(days_on), time()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise UsageError(f"{option} takes a day such as 2026-03-01, not {day!r}.") from None


def _summed(charges: Iterable[Charge], groups: list[str]) -> list[Row]:
    """A row for each group and currency. Replies with no price have a row of their own."""
    counts: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    costs: dict[tuple[str, ...], Decimal] = defaultdict(Decimal)
    for charge in charges:
        used, day = charge.usage, date.fromtimestamp(charge.time).isoformat()
        facts = {"user": charge.user or "", "model": charge.model or "unknown", "day": day}
        key = (*(facts[group] for group in groups), used.currency or "")
        counts[key].update({"replies": 1, **{name: getattr(used, name) for name in _TOKENS}})
        if used.cost is not None:
            costs[key] += used.cost
    return [
        {
            **dict(zip(groups, key, strict=False)),
            **counts[key],
            "cost": f"{costs[key].normalize():f}" if key in costs else None,
            "currency": key[-1] or None,
        }
        for key in sorted(counts)
    ]


def _write_csv(columns: list[str], rows: list[Row]) -> None:
    from thinkact.toolsets.reports.exports import as_csv_file
    from thinkact.toolsets.sql.database import QueryResult

    priced = (row | {"cost": row["cost"] and Decimal(row["cost"])} for row in rows)
    cells = [tuple(one_line(v) if isinstance(v, str) else v for v in r.values()) for r in priced]
    marked = as_csv_file(QueryResult(columns, cells))
    plain = marked.removeprefix(codecs.BOM_UTF8)  # Excel needs the mark only for other scripts
    typer.echo(plain if plain.isascii() else marked, nl=False)


def _print_table(columns: list[str], rows: list[Row]) -> None:
    from rich.cells import cell_len

    totals: dict[str, Decimal] = defaultdict(Decimal)
    lines = [[name.removesuffix("_tokens").replace("_", " ").capitalize() for name in columns]]
    for row in rows:
        values = row.values()
        lines.append([f"{v:,}" if isinstance(v, int) else one_line(v or "-") for v in values])
        if row["currency"]:
            totals[row["currency"]] += Decimal(row["cost"])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for name, text, width in zip(columns, line, widths, strict=True):
            gap = " " * (width - cell_len(text))
            cells.append(text + gap if name in (*_GROUPS, "currency") else gap + text)
        print("  ".join(cells).rstrip())
    sums = [f"{total.normalize():f} {one_line(code)}" for code, total in sorted(totals.items())]
    if unpriced := sum(row["replies"] for row in rows if not row["currency"]):
        sums.append(f"{unpriced:,} {'reply' if unpriced == 1 else 'replies'} with no price")
    print(f"\nTotal: {', '.join(sums)}")
