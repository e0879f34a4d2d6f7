"""A SQLite file, through the standard library."""

from __future__ import annotations

import re
import sqlite3
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median, pstdev, pvariance, stdev, variance
from typing import Any

from thinkact.core.errors import ToolError, UsageError
from thinkact.toolsets.sql.cells import read_as
from thinkact.toolsets.sql.database import Rows, check_private, too_slow, without_private

_LARGEST_VALUE = 20_000_000  # bytes
_STEPS_BETWEEN_CHECKS = 200
# Full-text and R-tree tables ask for the last two themselves.
_READING_PRAGMA = re.compile(
    r"(table|index)_(x?info|list)|foreign_key_list|data_version|page_size", re.I
)
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') "
    "AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name"
)
# Under the names that other databases give them, with the fewest values that each needs.
_STATISTICS: dict[str, tuple[Callable[[Any], float], int]] = {
    "median": (median, 1),
    **dict.fromkeys(["stdev", "stddev", "stddev_samp"], (stdev, 2)),
    "stddev_pop": (pstdev, 1),
    **dict.fromkeys(["variance", "var_samp"], (variance, 2)),
    "var_pop": (pvariance, 1),
}


class _Statistic:
    """An aggregate function. It passes over NULL, and fails on text."""

    def __init__(self, function: Callable[[Any], float], fewest: int) -> None:
        self._function, self._fewest, self._values = function, fewest, array("d")

    def step(self, value: Any) -> None:
        if value is not None:
            self._values.append(float(value))

    def finalize(self) -> float | None:
        return self._function(self._values) if len(self._values) >= self._fewest else None


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    """Refuse what could write despite a read-only file: pragmas, ATTACH and so VACUUM INTO."""
    refused = action == sqlite3.SQLITE_ATTACH or (
        action == sqlite3.SQLITE_PRAGMA and not _READING_PRAGMA.fullmatch(subject or "")
    )
    return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK


class SqliteFile:
    """A database file. Queries can also read the tables of the files `beside` it."""

    dialect = "SQLite"

    def __init__(self, path: Path, timeout: float, beside: Sequence[Path] = ()) -> None:
        self._beside = beside
        self.path = path.expanduser().resolve()
        if not self.path.is_file():
            # A mistyped URL comes here too, and may hold a password.
            shown = "that name" if re.search("[@=]", str(path)) else self.path
            raise UsageError(
                f"There is no database file at {shown}. Give the path of a SQLite file, a "
                "spreadsheet or a folder of them, or a URL such as "
                "postgresql://user:password@host/database."
            )
        self.name = self.path.stem
        self._timeout = timeout

    def tables(self) -> list[str]:
        return without_private(self._all_tables())

    def _all_tables(self) -> list[str]:
        with self._connect() as connection:
            return [name for (name,) in connection.execute(_TABLES)]

    def definition(self, table: str) -> str:
        with self._connect() as connection:
            found = connection.execute("SELECT sql FROM sqlite_master WHERE name = ?", [table])
            return "\n".join(sql for (sql,) in found)

    @contextmanager
    def select(self, sql: str, rows: int) -> Iterator[Rows]:
        check_private(sql, self._all_tables)
        with self._connect() as connection:
            cursor = connection.execute(sql)
            if cursor.description is None:
                raise ToolError("That is not a query. Send one SELECT statement.")
            yield [column[0] for column in cursor.description], cursor

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        deadline = time.monotonic() + self._timeout
        address = f"{self.path.as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, self._timeout, uri=True)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                for number, path in enumerate(self._beside):
                    connection.execute(f"ATTACH ? AS files{number}", [f"{path.as_uri()}?mode=ro"])
                for name, how in _STATISTICS.items():
                    connection.create_aggregate(name, 1, partial(_Statistic, *how))  # type: ignore[arg-type]
                connection.create_function("read_as", 2, read_as, deterministic=True)
                connection.execute("PRAGMA query_only = ON")  # temporary tables too
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LARGEST_VALUE)
                connection.set_authorizer(_authorize)
                connection.set_progress_handler(
                    lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS
                )
                yield connection
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            if code == sqlite3.SQLITE_INTERRUPT:
                raise ToolError(too_slow(self._timeout)) from None
            if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
                raise ToolError("The database is read-only. Send one SELECT statement.") from None
            if str(error).startswith("user-defined"):
                raise ToolError(
                    "A function was given a value that it cannot take: median and stdev take "
                    "numbers, and read_as a column that fits its convention."
                ) from None
            raise ToolError(str(error)) from None
