"""Wraps every web request: checks its token or cookie, adds headers, and shows a refusal as a page."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from dispatcher.api.errors import Forbidden, LimitReached, Unauthenticated, Unavailable
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.server.auth.access import Caller, Credential, authorize, caller_for
from dispatcher.web.auth.sessions import SERVER, Session, renew_session, session_of
from dispatcher.web.page_context import PageContext
from dispatcher.web.rendering import render

log = logging.getLogger(__name__)

Page = Callable[[PageContext], Awaitable[web.StreamResponse]]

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
    """Returns a handler that shows the page only to callers who may make the gRPC call."""

    async def handle(request: web.Request) -> web.StreamResponse:
        session, caller = await caller_of(request, call)
        try:
            with request.app[SERVER].leader.answering():
                response = await page(PageContext(request, caller, session))
        except Refusal as refusal:
            response = _error_page(request, status_of(refusal), str(refusal), caller)
        if not response.prepared:
            renew_session(request, response, session)
        return response

    return handle


async def caller_of(request: web.Request, call: str) -> tuple[Session, Caller]:
    with request.app[SERVER].leader.answering():
        session = await session_of(request)
        return session, authorize_viewer(request, session.credential, call)


def authorize_viewer(request: web.Request, credential: Credential, call: str) -> Caller:
    catalog = request.app[SERVER].leader.catalog
    if caller_for(credential, catalog).cluster:
        raise Forbidden("a cluster's token is only for its agent; use a queue's or an admin's")
    return authorize(f"/dispatcher.api.v1.{call}", credential, catalog)


def sign_in_page(request: web.Request, status: int, problem: str, destination: str) -> web.Response:
    sign_on = request.app[SERVER].config.sign_on is not None
    return render(request, "sign_in.html", status, problem=problem, destination=destination, sign_on=sign_on)


@web.middleware
async def refusals_as_pages(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Unauthenticated as refusal:
        destination = _posted_from(request) or (str(request.rel_url) if request.path != "/sign-in" else "/")
        return sign_in_page(request, 401, str(refusal), destination)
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
    back = _posted_from(request)
    return render(request, "error.html", status, code=status, message=message, viewer=viewer, back=back)


def _posted_from(request: web.Request) -> str:
    """The page of the job whose button was pressed, or empty if the request is something else."""
    acted = request.method == hdrs.METH_POST and "job" in request.match_info
    return str(request.rel_url.parent) if acted else ""


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    static = request.path.startswith("/static/")
    response.headers[hdrs.CACHE_CONTROL] = "no-cache" if static else "no-store"
