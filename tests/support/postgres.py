"""A real PostgreSQL server on loopback, which starts when a test first asks for it."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg
import pytest

from tests.support.live import PATIENCE, closed_address, wait_for
from tests.support.missing import give_up

# Our end of stdin closes however this process ends, and the server is then told to quit.
_TETHER = 'exec 3<&0; (read _ <&3; kill -s QUIT 0) & exec "$@" </dev/null 3<&-'


def find_programs():
    """The folder of `initdb`, which Debian keeps off the PATH."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *debian]))
    if initdb is None:
        give_up("initdb not found; install PostgreSQL 14 or later, as with `apt-get install postgresql`")
    return Path(initdb).resolve().parent


class PostgresServer:
    """Its databases belong to a role that is no superuser, and that needs a password."""

    def __init__(self, durable: bool = False) -> None:
        self._durable = durable
        self.programs = find_programs()
        self.password = f"pw{secrets.token_hex(8)}"
        self._numbers = count()
        self._process = None
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-"))  # only we may enter pytest's folders
        self._account = {}
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        (self._folder / "password").write_text(self.password)
        flags = ["--no-sync", "--locale=C", "--encoding=UTF8", "--auth=password", "--pwfile=password"]
        subprocess.run(
            [self.programs / "initdb", *flags, "--username=postgres", "data"],
            cwd=self._folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._account,
        )
        with closed_address() as address:  # It is chosen last, since others may take a port that is free.
            self.address = address
        self.start()
        self.administer(f"CREATE ROLE dispatcher LOGIN PASSWORD '{self.password}'")
        self._shared = self.new_database()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        host, port = self.address.split(":")
        flags = [
            "-D",
            "data",
            "-h",
            host,
            "-p",
            port,
            "-k",
            "",
            "-c",
            f"fsync={'on' if self._durable else 'off'}",
        ]
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", _TETHER, "sh", self.programs / "postgres", *flags],
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )
        wait_for(self._answers, "PostgreSQL to start")

    def stop(self):
        """As a crash would: every session is cut, and the next start replays the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(PATIENCE)
            self._process.stdin.close()
            self._process = None

    def new_database(self, options=""):
        """Returns its URL."""
        name = f"test_{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER dispatcher {options}")
        return f"postgresql://dispatcher:{self.password}@{self.address}/{name}"

    def new_schema(self):
        """As good as a database for most tests, and several times quicker to make and to delete."""
        name = f"test_{next(self._numbers)}"
        execute(self._shared, f"CREATE SCHEMA {name}")
        return f"{self._shared}?options=-csearch_path%3D{name}"

    def administer(self, statement):
        return execute(f"postgresql://postgres:{self.password}@{self.address}/postgres", statement)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            return self.administer("SELECT 1")
        except psycopg.OperationalError:
            return False


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """Of an empty database, of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_schema()


def only_on(kind):
    return pytest.mark.parametrize("url", [kind], indirect=True)
