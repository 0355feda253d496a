"""A throw-away Postgres cluster from the local binaries, and fresh databases on any cluster."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

from tests.support.system import eventually, free_port

NO_POSTGRES = "needs Postgres: install its server binaries, or set STEPWELL_TEST_DATABASE_URL"


def find_binaries():
    """The folder with `initdb` and `postgres`, or None."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    # Debian and Red Hat keep the server's programs off the PATH.
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *Path("/usr").glob("pgsql-*/bin/initdb")]
    return max(packaged).parent if packaged else None


def query(url, sql, *args):
    """Run one statement on a connection of its own and return the rows. Works inside a running event loop too."""

    async def fetch():
        connection = await asyncpg.connect(url.replace("+asyncpg", "", 1))
        try:
            return await connection.fetch(sql, *args)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, fetch()).result()


@contextmanager
def fresh_database(cluster_url):
    """The URL of a new, empty database, which is dropped afterwards."""
    name = f"stepwell_test_{uuid.uuid4().hex}"
    query(cluster_url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(cluster_url)._replace(path=f"/{name}").geturl()
    finally:
        query(cluster_url, f"DROP DATABASE {name} WITH (FORCE)")


def empty_tables(url):
    """Delete every row but the record of migrations. On small tables this is far quicker than TRUNCATE."""
    query(
        url,
        """DO $$ DECLARE name text; BEGIN
            FOR name IN SELECT relid::regclass FROM pg_stat_user_tables WHERE relname NOT LIKE '%version' LOOP
                EXECUTE 'DELETE FROM ' || name;
            END LOOP;
        END $$""",
    )


class Postgres:
    """`with Postgres() as cluster:` runs a cluster on a free loopback port, then deletes it.

    It skips fsync, which only a power cut would notice, unless it is `durable`, as a benchmark's should be.
    Other keywords are server settings.
    """

    def __init__(self, *, binaries=None, durable=False, **settings):
        self.binaries = binaries or find_binaries()
        if self.binaries is None:
            raise RuntimeError(NO_POSTGRES)
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
            **settings,
        }
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._process = None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="stepwell-postgres-"))
        try:
            if self._user:
                shutil.chown(self.folder, self._user)
            options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
            if self._spawn("initdb", *options).wait():
                raise RuntimeError(f"initdb failed:\n{self.log}")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def database(self):
        return fresh_database(self.url)

    def start(self):
        self._process = self._spawn("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
        eventually(self._accepts_connections, seconds=60)

    def stop(self):
        """Shut down cleanly, closing every connection."""
        self._end(signal.SIGINT)

    def crash(self):
        """Abort every backend with no checkpoint, so that the next start has to recover."""
        self._end(signal.SIGQUIT)

    def restart(self):
        self.stop()
        self.start()

    def _end(self, how):
        if self._process:
            self._process.send_signal(how)
            self._process.wait(60)
            self._process = None

    def _accepts_connections(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"Postgres did not start:\n{self.log}")
        try:
            return query(self.url, "SELECT 1")
        except OSError, asyncpg.PostgresError:
            return False

    def _spawn(self, program, *args):
        command = [self.binaries / program, "-D", self.folder / "data", *args]
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.folder, user=self._user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
