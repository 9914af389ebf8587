"""The kubelet's /containerLogs, to which the API server passes requests for a pod's log."""

import contextlib
import ssl
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme

# From a pod's namespace and name: its log so far, and whether more may come.
ReadLog = Callable[[str, str], tuple[str, bool]]


class LogServer(ThreadingHTTPServer):
    def __init__(self, certificate: trustme.LeafCert, read: ReadLog) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.read = read
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: LogServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        _, _, namespace, pod, _ = url.path.split("/")
        query = dict(parse_qsl(url.query))
        text, is_open = self.server.read(namespace, pod)
        lines = text.splitlines(keepends=True)
        tail = lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :]
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(OSError):  # the reader left
            self.wfile.write("".join(tail).encode()[: int(query.get("limitBytes", 2**31))])
            while is_open and query.get("follow") == "true":
                time.sleep(0.05)
                sent = len(text)
                text, is_open = self.server.read(namespace, pod)
                self.wfile.write(text[sent:].encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
