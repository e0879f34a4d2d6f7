import csv
import io
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.calling import call, finished
from thinkact import Agent, Call, Memory, UsageError
from thinkact.testing import ScriptedModel
from thinkact.toolsets import SQL

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


def make(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


@pytest.fixture
def shop(root):
    return make(
        root / "shop #1%.db",
        """
        CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, city TEXT, total REAL);
        INSERT INTO orders VALUES (1, '北京', 12.5), (2, 'a,"b"\nc', NULL);
        CREATE VIEW big AS SELECT * FROM orders WHERE total > 10;
        """,
    )


def test_list_describe_and_query(shop):
    sql = SQL(shop)
    assert call(sql, "list_tables").output == "big\norders"
    assert "city TEXT" in call(sql, "describe_table", table='"Orders"').output
    assert "nearest are: orders, big" in call(sql, "describe_table", table="order").output
    text = call(sql, "run_query", sql="```sql\nSELECT * FROM orders;\n```").output
    assert list(csv.reader(io.StringIO(text))) == [
        ["id", "city", "total"],
        ["1", "北京", "12.5"],
        ["2", 'a,"b"\nc', "NULL"],
    ]
    assert call(sql, "run_query", sql="SELECT id FROM big WHERE 0").output == "id\n(no rows)"
    assert "no such column: town" in call(sql, "run_query", sql="SELECT town FROM big").output


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM orders",
        "WITH x AS (SELECT 1) UPDATE orders SET total = 0 RETURNING id",
        "SELECT 1; DROP TABLE orders",
        "CREATE TEMP TABLE t AS SELECT 1",
        "ATTACH '{root}/new.db' AS new",
        "VACUUM INTO '{root}/copy.db'",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = WAL",
        "SELECT load_extension('{root}/absent')",
    ],
)
def test_nothing_is_written(shop, root, statement):
    before = shop.read_bytes()
    assert call(SQL(shop), "run_query", sql=statement.format(root=root)).outcome == "error"
    assert shop.read_bytes() == before
    assert list(root.iterdir()) == [shop]


def test_virtual_tables_and_a_live_writer_are_read(root):
    path = make(
        root / "notes.db",
        """
        PRAGMA journal_mode = WAL;
        CREATE VIRTUAL TABLE notes USING fts5(body);
        CREATE VIRTUAL TABLE boxes USING rtree(id, low, high);
        """,
    )
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("INSERT INTO notes VALUES ('green tea')")
        writer.commit()
        for query, rows in {
            "SELECT * FROM notes('tea')": "body\ngreen tea",
            "SELECT id FROM boxes": "id\n(no rows)",
            "SELECT value FROM json_each('[7]')": "value\n7",
            "SELECT name FROM pragma_table_info('notes')": "name\nbody",
        }.items():
            assert call(SQL(path), "run_query", sql=query).output == rows


def test_limits_of_rows_size_and_time(shop):
    def query(sql, **options):
        return call(SQL(shop, **options), "run_query", sql=sql).output

    assert query(COUNTING + "SELECT i FROM n", max_rows=2).startswith("i\n1\n2\n[Only the first 2")
    assert query("SELECT id FROM orders", max_rows=2) == "id\n1\n2"
    assert len(query(COUNTING + "SELECT hex(zeroblob(9000)) FROM n")) < 25_000
    assert query("SELECT zeroblob(99) AS b") == "b\n<99 bytes>"
    assert "too big" in query("SELECT zeroblob(900000000)")
    assert "stopped after 0.05 seconds" in query(COUNTING + "SELECT max(i) FROM n", timeout=0.05)


def test_two_databases_are_named_apart(root):
    both = [SQL(make(root / f"{name}.db", f"CREATE TABLE {name}1 (x)")) for name in "ab"]
    model = ScriptedModel([[Call("b_list_tables"), Call("a_list_tables")], "Done."])
    events = finished(Agent(model, tools=both).run("Go."))
    assert {e.call.name: e.output for e in events} == {"a_list_tables": "a1", "b_list_tables": "b1"}


def test_sqlite_needs_no_extra(shop):
    script = (
        "import sys; sys.modules['sqlalchemy'] = None; from thinkact.toolsets import SQL\n"
        "print(SQL('sqlite:///' + sys.argv[1]).list_tables()); SQL('postgresql://localhost/a')"
    )
    done = subprocess.run([sys.executable, "-c", script, shop], capture_output=True, text=True)
    assert done.stdout == "big\norders\n"
    assert 'pip install ".[sql]"' in done.stderr


@pytest.mark.parametrize(
    ("database", "advice"),
    [
        ("absent.db", "no database file at .*absent.db"),
        ("sqlite://", "no database file"),
        ("postgresql:/me:hunter2@localhost/a", "no database file"),
        ("postgresql://me:my@hunter2@localhost/a", "write @ as %40"),
        ("postgresql://me:hunter2/a", "should look like"),
        ("postgresql+nothing://me:hunter2@localhost/a", "cannot be used"),
        ("mssql://me:hunter2@localhost/a", "read_only_account=True"),
    ],
)
def test_mistakes_are_explained_without_the_password(database, advice):
    with pytest.raises(UsageError, match=advice) as raised:
        SQL(database)
    assert "hunter2" not in str(raised.value)


def test_another_dialect_works_on_the_users_word(root):
    from sqlalchemy.dialects import registry

    registry.register("other", "sqlalchemy.dialects.sqlite.pysqlite", "SQLiteDialect_pysqlite")
    path = make(root / "a.db", "CREATE TABLE t (x INT NOT NULL); INSERT INTO t VALUES (5)")
    sql = SQL(f"other:///{path}", read_only_account=True)
    assert call(sql, "describe_table", table="t").output == "t\n  x INTEGER NOT NULL"
    assert call(sql, "run_query", sql="SELECT x FROM t;").output == "x\n5"
    assert "one statement" in call(sql, "run_query", sql="SELECT 1; SELECT 2").output


def prompt_with(sql):
    model = ScriptedModel(["Hi."])
    Agent(model, tools=[sql]).run("Hello")
    return model.requests[0].system


def test_a_small_schema_is_in_the_prompt_and_its_rows_are_not(shop):
    prompt = prompt_with(SQL(shop))
    assert "city TEXT" in prompt
    assert "北京" not in prompt


@pytest.mark.parametrize(("tables", "columns"), [(13, 1), (1, 300)])
def test_a_large_schema_is_left_to_be_looked_up(root, tables, columns):
    listed = ", ".join(f"column_{n}" for n in range(columns))
    script = "".join(f"CREATE TABLE t{n} ({listed});" for n in range(tables))
    prompt = prompt_with(SQL(make(root / "large.db", script)))
    assert "column_0" not in prompt
    assert "Look up its tables" in prompt


def test_a_database_that_cannot_be_read_does_not_stop_the_run(root):
    (root / "broken.db").write_text("not a database" * 100)
    assert "Look up its tables" in prompt_with(SQL(root / "broken.db"))


@pytest.mark.parametrize("selected", ["id", "sum(total)", "count(*)"])
def test_a_value_that_matches_nothing_gets_a_hint(shop, selected):
    def hinted(condition):
        query = f"SELECT {selected} FROM orders WHERE {condition}"
        return "SELECT DISTINCT" in call(SQL(shop), "run_query", sql=query).output

    assert hinted("city = 'Beijing'")
    assert not hinted("city = '北京'")
    assert not hinted("id = 99")


@pytest.mark.parametrize(
    ("condition", "meant"),
    [
        ("state = 'paid'", "'PAID'"),
        ("p.state='待付'", "'待付款'"),
        ("state = 'PAID' AND 0", None),
        ("state = 'sent'", None),
        ("state = 'A-1'", None),
    ],
)
def test_a_value_that_nearly_matches_is_an_error_that_names_the_real_one(root, condition, meant):
    path = make(
        root / "pay.db",
        """
        CREATE TABLE users (id); CREATE TABLE payments (user, state); INSERT INTO users VALUES (1);
        INSERT INTO payments VALUES (1, 'unsent'), (1, 'PAID'), (1, '待付款'), (1, 'A-10'), (1, 7);
        """,
    )
    query = f"SELECT count(*) FROM users JOIN payments p ON id = user WHERE {condition}"
    found = call(SQL(path), "run_query", sql=query)
    assert (found.outcome == "error") == bool(meant)
    assert (f"Did you mean state = {meant}?" if meant else "count(*)\n0") in found.output


@pytest.mark.parametrize(
    "query",
    [
        "SELECT balance FROM crowd WHERE name = 'Ann'",  # far down the table
        "SELECT balance FROM people WHERE name = 'bob'",  # the column ignores case
        "SELECT balance FROM people WHERE name = 'De''Angelo'",
        "SELECT balance FROM people, goods g WHERE g.name = 'Pen' LIMIT 1",
    ],
)
def test_a_true_zero_is_never_taken_for_a_near_miss(root, query):
    path = make(
        root / "bank.db",
        f"""
        CREATE TABLE people (name COLLATE NOCASE, balance DEFAULT 0); CREATE TABLE goods (name);
        INSERT INTO people (name) VALUES ('Anna'), ('Bob'), ('De''Angelo'), ('Penny');
        INSERT INTO goods VALUES ('Pen'); CREATE TABLE crowd AS SELECT * FROM people;
        INSERT INTO crowd {COUNTING} SELECT 'x', 1 FROM n LIMIT 2000;
        INSERT INTO crowd VALUES ('Ann', 0);
        """,
    )
    assert call(SQL(path), "run_query", sql=query).output.startswith("balance\n0")


def test_a_journal_and_a_memory_in_the_database_cannot_be_read(shop):
    with Agent(ScriptedModel(["Noted."]), journal=shop, memory=Memory(shop)) as agent:
        agent.run("I live at 1 Elm St", user="ann")
    sql = SQL(shop)
    assert sql.list_tables() == "big\norders"
    assert call(sql, "describe_table", table="journal_events").outcome == "error"
    for source in ("main.'Journal_Events'", "[thinkact_memory]", "thinkact_memory_tokens_content"):
        assert "private tables" in call(sql, "run_query", sql=f"SELECT * FROM {source}").output
    make(shop, "CREATE VIEW chats AS SELECT status FROM journal_threads")
    assert sql.run_query("SELECT count(*) n FROM chats") == "n\n1"


def test_an_applications_own_journal_can_be_read(shop):
    sql = SQL(make(shop, "CREATE TABLE journal_events (x); INSERT INTO journal_events VALUES (1)"))
    assert sql.run_query("SELECT x FROM journal_events") == "x\n1"
