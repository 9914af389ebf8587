"""Wraps every web request: checks its token or cookie, adds headers, and shows a refusal as a page."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from dispatcher.api.errors import Forbidden, LimitReached, Unauthenticated, Unavailable
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.server.auth.access import Caller, authorize
from dispatcher.store.queries.tokens import Token
from dispatcher.web.page_context import SERVER, PageContext
from dispatcher.web.rendering import render
from dispatcher.web.tickets import SESSION_SECONDS, make_ticket, token_of_ticket

log = logging.getLogger(__name__)

Page = Callable[[PageContext], Awaitable[web.Response]]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES: dict[type[Refusal], int] = {
    Invalid: 400,
    Unauthenticated: 401,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    LimitReached: 429,
    Unavailable: 503,
}


def status_of(refusal: Refusal) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(refusal, kind)), 409)


def authenticated(page: Page, call: str) -> Handler:
    """Returns a handler that shows the page only to tokens that may make the gRPC call."""

    async def handle(request: web.Request) -> web.Response:
        caller = await caller_of(request, call)
        try:
            with request.app[SERVER].leader.answering():
                response = await page(PageContext(request, caller))
        except Refusal as refusal:
            response = _error_page(request, status_of(refusal), str(refusal), caller)
        if hdrs.AUTHORIZATION not in request.headers:
            start_session(request, response, caller.token)
        return response

    return handle


async def caller_of(request: web.Request, call: str) -> Caller:
    server = request.app[SERVER]
    with server.leader.answering():
        scheme, _, secret = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        if scheme.lower() == "bearer" and secret.isascii():
            token = await server.tokens.authenticate(secret.strip())
        elif session := request.cookies.get(_cookie_name(request)):
            token = await token_of_ticket(server, session)
        else:
            raise Unauthenticated("")
        return authorize_token(request, token, call)


def authorize_token(request: web.Request, token: Token, call: str) -> Caller:
    if token.scope.cluster:
        raise Forbidden("a cluster's token is only for its agent; use a queue's or an admin's")
    return authorize(f"/dispatcher.api.v1.{call}", token, request.app[SERVER].leader.catalog)


def start_session(request: web.Request, response: web.Response, token: Token) -> None:
    response.set_cookie(
        _cookie_name(request),
        make_ticket(token, request.app[SERVER].leader.clock.now() + SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        httponly=True,
        # Lax lets a link from another site open a page. That is safe, because no page changes anything.
        samesite="Lax",
        secure=request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https",
    )


def end_session(request: web.Request, response: web.Response) -> None:
    response.del_cookie(_cookie_name(request))


def _cookie_name(request: web.Request) -> str:
    """The name includes the port, because browsers share cookies among the dispatchers of one host."""
    port = request.host.rpartition(":")[2]
    return f"dispatcher-{port}" if port.isascii() and port.isdigit() else "dispatcher"


@web.middleware
async def refusals_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Unauthenticated as refusal:
        destination = str(request.rel_url) if request.path != "/sign-in" else "/"
        return render(request, "sign_in.html", 401, problem=str(refusal), destination=destination)
    except Refusal as refusal:
        status, message = status_of(refusal), str(refusal)
    except web.HTTPNotFound:
        status, message = 404, "there is no page at this address"
    except web.HTTPException:
        raise
    except Exception:
        log.exception("an unexpected error in the page %r", request.path)
        status, message = 500, "an unexpected error; see the dispatcher's log"
    return _error_page(request, status, message)


def _error_page(
    request: web.Request, status: int, message: str, viewer: Caller | None = None
) -> web.Response:
    return render(request, "error.html", status, code=status, message=message, viewer=viewer)


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    static = request.path.startswith("/static/")
    response.headers[hdrs.CACHE_CONTROL] = "no-cache" if static else "no-store"
