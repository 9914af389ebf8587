"""Signs on in a browser, which brings the provider's answer to a port on loopback, as in RFC 8252."""

from __future__ import annotations

import os
import queue
import sys
import threading
import webbrowser
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from dispatcher.api.errors import Unauthenticated
from dispatcher.cli.output.printing import note
from dispatcher.model.errors import Conflict
from dispatcher.oidc.provider import Challenge, Grant, Provider

_USUAL_PORT = 7452  # Some providers want the port to be registered too.
_PATIENCE_SECONDS = 600


def has_browser() -> bool:
    if sys.platform == "darwin" and "SSH_CONNECTION" not in os.environ:
        return True
    return any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))


class _Listener(ThreadingTCPServer):
    daemon_threads = True  # A browser opens connections that it never uses.
    allow_reuse_address = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Callback)
        self.port = self.server_address[1]
        self.challenge = Challenge(f"http://127.0.0.1:{self.port}/callback")
        self.answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()

    def handle_error(self, request: object, client_address: object) -> None:
        """A connection that breaks is no reason to print a traceback."""


class _Callback(BaseHTTPRequestHandler):
    server: _Listener

    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        if not self.server.challenge.is_answered_by(query):  # Any page can send the browser here.
            self._answer(400, "This is not the sign-on that `dispatcher login` is waiting for.")
            return
        try:
            self._answer(200, "You can close this tab, and go back to the terminal.")
        finally:
            self.server.answers.put(query)

    def _answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments: object) -> None:
        """The request's address holds the code, so it is not printed."""


def sign_on_in_browser(provider: Provider, port: int | None) -> Grant:
    with _listen(port) as listener:
        url = provider.authorization_url(listener.challenge, offline=True)
        note("Sign on in your browser, at:")
        note(f"  {url}")
        if has_browser():  # Opening some browsers returns only once they have closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        else:
            forward = f"{listener.port}:127.0.0.1:{listener.port}"
            note(f"If your browser is on another machine, first run `ssh -L {forward} THIS_MACHINE` there.")
        threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()
        try:
            answer = listener.answers.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            raise Unauthenticated("the browser did not come back; try `dispatcher login --device`") from None
        finally:
            listener.shutdown()
    return provider.redeem(listener.challenge, answer)


def _listen(port: int | None) -> _Listener:
    try:
        return _Listener(_USUAL_PORT if port is None else port)
    except OSError as error:
        if port is not None:
            raise Conflict(f"cannot listen on port {port}: {error.strerror}; choose another") from None
    return _Listener(0)
