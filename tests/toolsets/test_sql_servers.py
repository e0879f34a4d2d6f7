"""Each account here may do anything, so only the toolset's own measures stop a write."""

import subprocess

import pytest
import sqlalchemy as sa

from support.calling import call
from support.servers import Postgres, Server, program, shared
from thinkact import Agent
from thinkact.testing import ScriptedModel
from thinkact.toolsets import SQL

SHOP = [
    "CREATE TABLE customers (id INT PRIMARY KEY)",
    "CREATE TABLE orders (id INT PRIMARY KEY, city VARCHAR(20) NOT NULL, customer INT, "
    "FOREIGN KEY (customer) REFERENCES customers (id))",
    "INSERT INTO orders VALUES (1, '北京', NULL), (2, '50%', NULL), (3, 'x', NULL)",
]
WIPE = {
    "postgresql": "CREATE FUNCTION wipe() RETURNS int "
    "AS 'DELETE FROM orders; SELECT 1' LANGUAGE sql",
    "mysql": "CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM orders; RETURN 1; END",
}
ENDLESS = {
    "postgresql": "SELECT pg_sleep(60)",
    "mysql": "SELECT id FROM orders WHERE SLEEP(60) = 0",
}


class MySQL(Server):
    def command(self):
        common = [
            program("mysqld"),
            "--no-defaults",
            f"--datadir={self.folder}/data",
            "--user=root",
        ]
        common += ["--innodb-redo-log-capacity=8M", "--skip-log-bin", "--performance-schema=OFF"]
        subprocess.run([*common, "--initialize-insecure"], check=True, capture_output=True)
        listen = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/s"]
        return [*common, *listen, "--mysqlx=OFF", f"--secure-file-priv={self.folder}"]

    def answers(self):
        return "ready for connections" in (self.folder / "log").read_text()

    def new_database(self):
        url = f"mysql+pymysql://root@127.0.0.1:{self.port}/"
        execute(url, "CREATE DATABASE shop")
        return url + "shop"


def execute(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        for statement in statements:
            connection.execute(sa.text(statement))


@pytest.fixture(scope="module", params=[Postgres, pytest.param(MySQL, marks=pytest.mark.slow)])
def server(request):
    return shared(request.param)


@pytest.fixture(scope="module")
def url(server):
    url = sa.make_url(server.new_database())
    execute(url, *SHOP, WIPE[url.get_backend_name()])
    return url


def query(url, sql, **options):
    return call(SQL(str(url), **options), "run_query", sql=sql)


def test_list_describe_and_query(url):
    assert call(SQL(str(url)), "list_tables").output == "customers\norders"
    definition = call(SQL(str(url)), "describe_table", table="orders").output
    assert "id INTEGER NOT NULL\n  city VARCHAR(20)" in definition
    assert "FOREIGN KEY (customer) REFERENCES customers (id)" in definition
    found = query(url, "-- cities\nSELECT city, ':a' AS b FROM orders WHERE city LIKE '%京';")
    assert found.output == "city,b\n北京,:a"
    assert "town" in query(url, "SELECT town FROM orders").output


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM orders",
        "DROP TABLE orders",
        "SELECT wipe()",
        "SELECT 1; COMMIT; SET SESSION TRANSACTION READ WRITE; DELETE FROM orders; COMMIT",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM orders",
        "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        "SELECT set_config('transaction_read_only', NULL, true), wipe()",
        "COPY orders TO '{folder}/copy'",
        "SELECT * FROM orders INTO OUTFILE '{folder}/copy'",
        "SELECT pg_terminate_backend(0)",
        "SELECT query_to_xml('SELECT pg_reload' || '_conf()', true, true, '')",
        'SELECT U&"pg_reload_con\\0066"()',
        "SET GLOBAL max_connections = 150",
    ],
)
def test_nothing_is_written(server, url, statement):
    assert query(url, statement.format(folder=server.folder)).outcome == "error"
    assert query(url, "SELECT count(*) AS n FROM orders").output == "n\n3"
    assert not (server.folder / "copy").exists()


def test_limits_of_rows_and_time(url):
    many = "SELECT 1 AS n FROM " + ", ".join(f"orders t{i}" for i in range(8))
    many = f"SELECT a.n FROM ({many} LIMIT 5000) a, ({many} LIMIT 5000) b, orders"
    assert query(url, many, max_rows=2).output.startswith("n\n1\n1\n[Only the first 2")
    slow = query(url, ENDLESS[url.get_backend_name()], timeout=0.2)
    assert "stopped after 0.2 seconds" in slow.output


def test_postgresql_shows_other_schemas_and_takes_a_quoted_semicolon():
    url = shared(Postgres).new_database()
    execute(url, "CREATE SCHEMA sales", "CREATE VIEW sales.v AS SELECT 'a;b' AS x")
    sql = SQL(url.replace("postgresql:", "postgres:"))
    assert call(sql, "describe_table", table="sales.v").output == "sales.v\n  x TEXT"
    assert query(url, "SELECT x FROM sales.v WHERE x = 'a;b'").output == "x\na;b"


def test_a_superuser_cannot_write_over_a_file_unless_the_account_is_vouched_for():
    server = shared(Postgres)
    url, journal = server.new_database(), server.folder / "journal.db"
    execute(url, "SELECT lo_from_bytea(7, 'x')")
    assert "cannot use lo_export" in query(url, f"SELECT lo_export(7, '{journal}')").output
    assert not journal.exists()
    words = "SELECT word FROM ts_stat('SELECT to_tsvector(''tea'')')"
    assert query(url, words, read_only_account=True).output == "word\ntea"


def test_the_password_is_in_no_error():
    port = shared(Postgres).port
    failed = call(SQL(f"postgresql://hunter2:hunter2@127.0.0.1:{port}/postgres"), "list_tables")
    assert "Cannot connect to the database" in failed.output
    assert 'role "[hidden key]" does not exist' in failed.output


def test_a_journal_in_the_database_cannot_be_read():
    url = shared(Postgres).new_database()
    execute(url, *SHOP)
    with Agent(ScriptedModel(["Noted."]), journal=url) as agent:
        agent.run("I live at 1 Elm St", user="ann")
    assert call(SQL(url), "list_tables").output == "customers\norders"
    assert query(url, "SELECT count(*) AS n FROM orders").output == "n\n3"
    for sql in (
        'SELECT * FROM public."journal_events"',
        "SELECT most_common_vals FROM pg_stats",
        "SELECT schema_to_xml('public', true, true, '')",
        "SELECT query_to_xml('TABLE journal' || '_events', true, true, '')",
    ):
        assert "private tables" in query(url, sql, read_only_account=True).output
