"""What the store's tests put around PostgreSQL: a restart, PgBouncer, and a relay that counts round trips."""

import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from tests.servers import PASSWORD, free_port, missing


def restart(server, mode):
    """The mode "immediate" is a crash, after which the server recovers from its log."""
    server._call("pg_ctl", "restart", "-m", mode, "-l", "log")


@contextmanager
def pgbouncer(server, pool_size):
    """Yield its URL. It pools by transaction, and clears a connection's state after each one."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer") or missing("PgBouncer", "pgbouncer")
    port = free_port()
    (server.folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
    settings = f"""[databases]
        postgres = host=127.0.0.1 port={server.port}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = scram-sha-256
        auth_file = users
        pool_mode = transaction
        default_pool_size = {pool_size}
        server_reset_query_always = 1
        server_login_retry = 1"""
    (server.folder / "pgbouncer.ini").write_text("\n".join(map(str.strip, settings.splitlines())))
    with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=server.folder, user=server.user) as process:
        try:
            while not _accepts(port):
                assert process.poll() is None
                time.sleep(0.02)
            yield server.url.replace(f":{server.port}/", f":{port}/")
        finally:
            process.kill()


def _accepts(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Relay(socketserver.ThreadingTCPServer):
    """The server ends each answer with the message ReadyForQuery. Those that end a login are not counted."""

    daemon_threads = True

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.target, self.answers = server.port, []
        port = self.server_address[1]
        self.url = server.url.replace(f":{server.port}/", f":{port}/") + "?sslmode=disable&gssencmode=disable"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def round_trips(self, work):
        self.answers.clear()
        work()
        return len(self.answers)


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.target)) as server, server.makefile("rb") as answers:
            threading.Thread(target=self.forward, args=[server], daemon=True).start()
            logged_in, unsent = False, []
            while head := answers.read(5):
                unsent += [head, answers.read(int.from_bytes(head[1:]) - 4)]
                if head.startswith(b"Z") and logged_in:
                    self.server.answers.append(head)
                if head.startswith(b"Z") or not logged_in:
                    self.request.sendall(b"".join(unsent))
                    logged_in, unsent = logged_in or head.startswith(b"Z"), []

    def forward(self, server):
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                server.sendall(data)
