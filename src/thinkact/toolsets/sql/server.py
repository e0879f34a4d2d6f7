"""A database server, through SQLAlchemy."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from thinkact.core.errors import ToolError, UsageError, needs_extra
from thinkact.core.secrets import GivenSecrets, hide_secrets, secrets_in
from thinkact.toolsets.sql.database import Rows, check_private, too_slow, without_private

with needs_extra("sql", "A database URL"):
    import sqlalchemy as sa

_DIALECTS = {"postgresql": "PostgreSQL", "mysql": "MySQL", "mariadb": "MariaDB"}
_FETCHED = 1000  # rows at a time
_MYSQL = ("mysql", "mariadb")
_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog"}
_QUERY = re.compile(r"(?:[\s(]|--[ \t][^\r\n]*\r?\n|/\*\s.*?\*/)*+(select|with)\b", re.I | re.S)
_WRITES_A_FILE = re.compile(r"outfile|dumpfile", re.I)
# PostgreSQL lets these act from a read-only transaction, on files, other sessions or the server.
# Those on the last line could hide such a call, in a query given as text or an escaped name.
_ACTS = re.compile(
    r"(?<![a-z_])(lo_export|dblink\w*|pg_background\w*|pg_file_\w+|pg_(terminate|cancel)_backend"
    r"|pg_(try_)?advisory_\w+|pg_(reload_conf|promote|rotate_logfile|switch_wal|stat_reset\w*)"
    r"|pg_\w+_replication_slot|pg_replication_\w+_(advance|create|drop)|pg_logical_\w+"
    r"|pg_wal_replay_(pause|resume)|heap_force_\w+"
    r'|query_to_xml\w*|ts_stat|ts_rewrite|crosstab\d?|connectby|xpath_table)\b|\bu&"',
    re.I,
)


class ServerDatabase:
    def __init__(self, address: str, timeout: float, read_only_account: bool) -> None:
        url = _parse(address)
        self._backend = url.get_backend_name()
        if self._backend not in _DIALECTS and not read_only_account:
            raise UsageError(
                f"thinkact cannot make a {self._backend} connection read-only. Connect with an "
                "account that can only read, and say so with read_only_account=True."
            )
        self.dialect = _DIALECTS.get(self._backend, self._backend)
        self.name = re.split(r"[/\\]", url.database or self._backend)[-1]
        self._timeout = timeout
        self._read_only_account = read_only_account
        options = [(name, one) for name, values in url.normalized_query.items() for one in values]
        self._secrets = GivenSecrets([url.password or "", *secrets_in(options)])
        try:
            # No pool: whatever a query does to its session ends with it.
            self._engine = sa.create_engine(url, poolclass=sa.NullPool)
        except ImportError as error:
            raise UsageError(
                f"The driver for {url.drivername} is not installed (no module {error.name}). "
                "Install it, or name another in the URL, as in mysql+pymysql://."
            ) from None
        except (sa.exc.SQLAlchemyError, ValueError) as error:
            problem = hide_secrets(str(error).strip())
            raise UsageError(f"The database URL cannot be used: {problem}") from None
        if self._engine.dialect.is_async:
            raise UsageError(f"{url.drivername} is an async driver. Name a blocking one.")

    def tables(self) -> list[str]:
        return without_private(self._all_tables())

    def _all_tables(self) -> list[str]:
        with self._connect() as connection:
            return list(self._places(connection))

    def definition(self, table: str) -> str:
        with self._connect() as connection:
            schema, name = self._places(connection)[table]
            inspector = sa.inspect(connection)
            lines = [_column(column, connection) for column in inspector.get_columns(name, schema)]
            if key := inspector.get_pk_constraint(name, schema)["constrained_columns"]:
                lines.append(f"PRIMARY KEY ({', '.join(key)})")
            lines += (
                f"FOREIGN KEY ({', '.join(link['constrained_columns'])}) REFERENCES "
                f"{link['referred_table']} ({', '.join(link['referred_columns'])})"
                for link in inspector.get_foreign_keys(name, schema)
            )
            return "\n  ".join([table, *lines])

    @contextmanager
    def select(self, sql: str, rows: int) -> Iterator[Rows]:
        sql = sql.rstrip("; \t\r\n")
        self._check(sql)
        check_private(sql, self._all_tables, _ACTS)
        with self._connect() as connection:
            if self._backend in _MYSQL:  # it sends rows unasked, and closing reads them all
                connection.exec_driver_sql(f"SET sql_select_limit = {rows}")
            # In PostgreSQL this is DECLARE CURSOR, which takes a query and nothing else.
            streamed = {"no_parameters": True, "yield_per": min(rows, _FETCHED)}
            with connection.exec_driver_sql(sql, execution_options=streamed) as result:
                yield list(result.keys()), islice(result, rows)

    def _check(self, sql: str) -> None:
        """Refuse what could end the read-only transaction, or is not bound by it."""
        # psycopg declares a cursor in the extended protocol, where the server allows only one.
        if ";" in sql and self._engine.driver != "psycopg":
            raise ToolError("Send one statement, with no semicolon in it, even in a string.")
        unbound = self._backend == "postgresql" and not self._read_only_account
        if unbound and (found := _ACTS.search(sql)):
            raise ToolError(f"The database is read-only, so a query cannot use {found[0]}.")
        if self._backend in _MYSQL and (not _QUERY.match(sql) or _WRITES_A_FILE.search(sql)):
            raise ToolError("The database is read-only. Send one SELECT statement.")

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        started = None
        try:
            with self._engine.connect() as connection:  # never committed
                started = time.monotonic()
                for statement in self._restrictions(connection):
                    connection.exec_driver_sql(statement)
                yield connection
        except (sa.exc.SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            problem = hide_secrets(str(getattr(error, "orig", None) or error).strip())
            if started is None:
                raise ToolError(f"Cannot connect to the database: {problem}") from None
            if time.monotonic() - started >= self._timeout:
                raise ToolError(too_slow(self._timeout)) from None
            if "syntax error" in problem:
                problem += "\nOnly one SELECT statement is allowed."
            raise ToolError(re.sub(r"\nLINE \d+:.*\n *\^", "", problem)) from None

    def _restrictions(self, connection: sa.Connection) -> list[str]:
        milliseconds = max(round(self._timeout * 1000), 1)
        if self._backend == "postgresql":
            return ["SET TRANSACTION READ ONLY", f"SET statement_timeout = {milliseconds}"]
        if self._backend not in _DIALECTS:
            return []
        return [
            f"SET max_statement_time = {self._timeout}"
            if getattr(connection.dialect, "is_mariadb", False)
            else f"SET max_execution_time = {milliseconds}",
            "SET SESSION TRANSACTION READ ONLY",
            "START TRANSACTION READ ONLY",
        ]

    def _places(self, connection: sa.Connection) -> dict[str, tuple[str | None, str]]:
        """Each table's schema and name, under the name that a query would use."""
        inspector = sa.inspect(connection)
        schemas: list[str | None] = [None]
        listings = [inspector.get_table_names, inspector.get_view_names]
        if self._backend == "postgresql":
            hidden = {inspector.default_schema_name, *_SYSTEM_SCHEMAS}
            schemas += [name for name in inspector.get_schema_names() if name not in hidden]
            listings.append(inspector.get_materialized_view_names)
        return {
            f"{schema}.{name}" if schema else name: (schema, name)
            for schema in schemas
            for name in sorted(name for listing in listings for name in listing(schema))
        }


def _parse(address: str) -> sa.URL:
    try:
        url = sa.make_url(re.sub("^postgres://", "postgresql://", address))
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database}":
        raise UsageError(
            "The database URL should look like postgresql://user:password@host/database. "
            "In a password, write @ as %40."
        )
    return url


def _column(column: Any, connection: sa.Connection) -> str:
    name = connection.dialect.identifier_preparer.quote(column["name"])
    known = not isinstance(column["type"], sa.types.NullType)
    parts = [
        name,
        column["type"].compile(connection.dialect) if known else "",
        "" if column["nullable"] else "NOT NULL",
        f"-- {column['comment']}" if column.get("comment") else "",
    ]
    return " ".join(filter(None, parts))
