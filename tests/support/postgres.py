"""A real PostgreSQL on loopback, and a relay that can fall silent. As a script, it checks that
PostgreSQL is installed."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import psycopg

PASSWORD = "s3cr@t/Zebra%9&Quokka"
_PLACES = ("usr/lib/postgresql/*", "usr/pgsql-*", "opt/homebrew/opt/postgresql*")
_PLACES += ("usr/local/opt/postgresql*",)


def programs():
    """The folder of `initdb` and `postgres`, which packages often leave off PATH."""
    found = [path for place in _PLACES for path in Path("/").glob(f"{place}/bin/postgres")]
    if server := shutil.which("postgres") or max(found, default=None):
        return Path(server).resolve().parent
    raise FileNotFoundError(
        "The registry's tests need PostgreSQL's server. Install it, as with `sudo apt-get install "
        "postgresql` or `brew install postgresql`, or put the folder of `postgres` on PATH."
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Postgres:
    def __init__(self):
        self._programs, self._uses = programs(), 0
        self._folder = Path(tempfile.mkdtemp(prefix="burnish-postgres-"))
        self._options = {"cwd": self._folder, "env": {"LC_ALL": "C"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._options |= {"user": "nobody", "group": 65534, "extra_groups": []}
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        flags = "-D data -U owner --pwfile password -A scram-sha-256 -E UTF8 --no-sync"
        command = [self._programs / "initdb", *flags.split()]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._process = None

    def start(self):
        if self._process is None:
            flags = f"-D data -F -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
            command = [self._programs / "postgres", *flags.split()]
            with (self._folder / "log").open("a") as log:
                self._process = subprocess.Popen(command, stderr=log, **self._options)
            eventually(self._answers)

    def stop(self):
        if self._process:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
            self._process = None

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def empty(self):
        """Quicker than a new database. The URL changes, as a process remembers each registry."""
        self._uses += 1
        self.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        self.sql("GRANT USAGE ON SCHEMA public TO PUBLIC")

    def url(self, user="owner", port=None):
        login, query = f"{user}:{quote(PASSWORD, safe='')}", f"application_name=test{self._uses}"
        return f"postgresql://{login}@127.0.0.1:{port or self.port}/postgres?{query}"

    def sql(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")


class Relay:
    """Passes connections on to a port. Those that meet its silence stay open and dead for good."""

    def __init__(self, target):
        self.silent, self.connections, self.swallowed = False, 0, 0
        self._target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._closing = False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._closing = True
        self._thread.join()

    def _serve(self):
        peers, dead = {}, []
        while not self._closing:
            for source in select.select([self._listener, *peers], [], [], 0.05)[0]:
                if source is self._listener:
                    near = source.accept()[0]
                    far = socket.create_connection(("127.0.0.1", self._target))
                    peers |= {near: far, far: near}
                    self.connections += 1
                elif source in peers and not self._passed(source, peers[source]):
                    dead += [source, peers.pop(source)]
                    del peers[dead[-1]]
        for each in (self._listener, *peers, *dead):
            each.close()

    def _passed(self, source, sink):
        if self.silent:
            self.swallowed += 1
            return False
        with suppress(OSError):
            if data := source.recv(1 << 16):
                sink.sendall(data)
                return True
            sink.shutdown(socket.SHUT_RDWR)
        return False


if __name__ == "__main__":
    try:
        print(programs() / "postgres")
    except FileNotFoundError as error:
        raise SystemExit(error) from None
