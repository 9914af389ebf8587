"""The kubelet's /containerLogs, to which the API server passes requests for a pod's log."""

import contextlib
import io
import ssl
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme

# From a pod's namespace and name, and a container: its log so far, and whether more may come.
ReadLog = Callable[[str, str, str], tuple[str, bool]]


class LogServer(ThreadingHTTPServer):
    def __init__(self, certificate: trustme.LeafCert, read: ReadLog) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self._read = read
        self._times: dict[tuple[tuple[str, ...], int], datetime] = {}
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def lines(self, log: tuple[str, ...]) -> tuple[list[tuple[datetime, str]], bool]:
        """A line counts as written when it was first read, so that many share a time."""
        text, is_open = self._read(*log)
        now, lines = datetime.now(UTC), enumerate(io.StringIO(text, newline="\n"))
        return [(self._times.setdefault((log, number), now), line) for number, line in lines], is_open

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: LogServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        log = tuple(url.path.split("/")[2:])
        query = dict(parse_qsl(url.query))
        since = datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
        lines, is_open = self.server.lines(log)
        sent = max(0, len(lines) - int(query.get("tailLines", len(lines))))
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):  # the reader left
            while True:
                stamp = "{:%Y-%m-%dT%H:%M:%S.%f}000Z " if query.get("timestamps") == "true" else ""
                news = (stamp.format(at) + line for at, line in lines[sent:] if at >= since)
                self.wfile.write("".join(news).encode())
                if not (is_open and query.get("follow") == "true"):
                    return
                time.sleep(0.05)
                sent = len(lines)
                lines, is_open = self.server.lines(log)

    def log_message(self, format: str, *args: object) -> None:
        pass
