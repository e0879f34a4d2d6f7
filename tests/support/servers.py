"""Real PostgreSQL, Redis and Temporal servers on free loopback ports.

A test module (or a conftest.py) imports the fixtures that it uses:

    from support.servers import postgres_url, redis_url, temporal_address  # noqa: F401

Each server starts on first use, once for the whole test run. To stop or restart one, make
your own: `with Postgres() as server: server.url, server.stop(), server.start()`.

The programs are looked for in $THINKACT_TEST_SERVERS/bin, by default in <tmp>/thinkact-servers
(PostgreSQL refuses root, so `nobody` must be able to reach it), then on PATH. To install them:

    micromamba create -y -p /tmp/thinkact-servers -c conda-forge \\
        postgresql pgvector redis-server temporalio-cli
"""

import atexit
import functools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from support import require


def program(name):
    default = Path(tempfile.gettempdir(), "thinkact-servers")
    folder = Path(os.environ.get("THINKACT_TEST_SERVERS", default), "bin")
    found = shutil.which(name, path=folder) or shutil.which(name)
    require(found, f"{name} is not installed: see tests/support/servers.py")
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Server:
    """Keeps its port and its data from one `start` to the next."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="thinkact-server-"))
        self.process = None
        self.account = {}

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **self.account
            )
        deadline = time.monotonic() + 90
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def stop(self):
        """As abruptly as a crash."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait(60)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()


class Postgres(Server):
    """Takes server settings, such as fsync="on" (it is off by default)."""

    stop_signal = signal.SIGQUIT  # no checkpoint: the next start recovers from the log

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"fsync": "off", "dynamic_shared_memory_type": "mmap", **settings}
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def command(self):
        if not (self.folder / "data").exists():
            options = [
                "-D",
                "data",
                "-U",
                "postgres",
                "-A",
                "trust",
                "-E",
                "UTF8",
                "--no-locale",
                "--no-sync",
            ]
            initdb = [program("initdb"), *options]
            subprocess.run(initdb, cwd=self.folder, check=True, capture_output=True, **self.account)
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [program("postgres"), "-D", "data", *listen, *settings]

    def answers(self):
        import psycopg

        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as db:
            db.execute(statement)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"


class Redis(Server):
    """Takes server settings, such as appendonly="no" (it is durable by default)."""

    stop_signal = signal.SIGKILL

    def __init__(self, **settings):
        super().__init__()
        self.settings = {"save": "", "appendonly": "yes", "appendfsync": "always", **settings}
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        settings = {"bind": "127.0.0.1", "port": str(self.port), **self.settings}
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        return [program("redis-server"), *words]

    def ask(self, command):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(command + b"\r\n")
            return connection.recv(1024)

    def answers(self):
        try:
            return self.ask(b"PING").startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


class Temporal(Server):
    """The development server, which keeps its workflows in memory."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self.address = f"127.0.0.1:{self.port}"

    def command(self):
        listen = ["--ip", "127.0.0.1", "--port", str(self.port)]
        return [program("temporal"), "server", "start-dev", "--headless", *listen]

    def answers(self):
        describe = ["operator", "namespace", "describe", "--address", self.address, "-n", "default"]
        return not subprocess.run([program("temporal"), *describe], capture_output=True).returncode


@functools.cache
def shared(kind):
    """The one server of this kind that tests share. Do not stop it."""
    server = kind().__enter__()
    atexit.register(server.close)
    return server


@pytest.fixture
def postgres_url():
    """A new, empty database, in which pgvector can be created."""
    url = shared(Postgres).new_database()
    yield url
    # Now, as its hundreds of files are far slower to delete once they have reached the disk.
    shared(Postgres).execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture
def redis_url():
    """An emptied Redis."""
    server = shared(Redis)
    assert server.ask(b"FLUSHALL").startswith(b"+OK")
    return server.url


@pytest.fixture
def temporal_address():
    """Shared by all tests, so give each its own task queue."""
    return shared(Temporal).address
