"""A way to Postgres on which commits arrive and their replies do not."""

import random
import select
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

ROW_OF_TRUE, OUTSIDE_A_TRANSACTION = b"D\0\0\0\x0b\0\x01\0\0\0\x01\x01", b"Z\0\0\0\x05I"


def reports_a_commit(reply):
    """Of a transaction, or of a lone statement whose conditions held."""
    return b"COMMIT\0" in reply or (ROW_OF_TRUE in reply and reply.endswith(OUTSIDE_A_TRANSACTION))


class ForgetfulProxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, database_url):
        super().__init__(("127.0.0.1", 0), None)
        self._target, self._rng = urlsplit(database_url), random.Random(0)
        login = self._target.netloc.rpartition("@")[0]
        self.url = self._target._replace(
            netloc=f"{login}@127.0.0.1:{self.server_address[1]}", query="sslmode=disable"
        ).geturl()
        self.share_lost = self.lost = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        with (
            socket.create_connection((self._target.hostname, self._target.port or 5432)) as postgres,
            suppress(OSError),
        ):
            other = {client: postgres, postgres: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                if source is postgres and reports_a_commit(data) and self._rng.random() < self.share_lost:
                    self.lost += 1
                    return
                other[source].sendall(data)
