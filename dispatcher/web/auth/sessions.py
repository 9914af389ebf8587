"""A browser's session, which is a pass in a cookie.

Only signing in sets that cookie. A page that is viewed extends the session with a second cookie, which is
worth nothing alone. So an answer that arrives after signing out cannot sign the browser in again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import parse_qsl

from aiohttp import hdrs, web

from dispatcher.api.errors import Forbidden, Unauthenticated
from dispatcher.model.sign_on import Person
from dispatcher.server import Server
from dispatcher.server.auth.access import Credential
from dispatcher.web.auth.passes import Pass, Passes
from dispatcher.web.auth.person_tickets import is_person_ticket, read_person_ticket
from dispatcher.web.auth.tickets import read_ticket

SERVER = web.AppKey("server", Server)
PASSES = web.AppKey("passes", Passes)

SESSION_SECONDS = 30 * 86_400  # counted from the last renewal
_RENEW_AFTER_SECONDS = 3600
_COOKIE_SECONDS = 400 * 86_400  # the longest that browsers allow


@dataclass(frozen=True, slots=True)
class Session:
    credential: Credential
    held: Pass | None = None  # None if the token came in a header, which a proxy may add to every request
    until: float = 0
    form_token: str = ""  # Empty unless the session may act.


async def session_of(request: web.Request) -> Session:
    server, passes = request.app[SERVER], request.app[PASSES]
    scheme, _, secret = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "bearer" and secret.isascii():
        return Session(await server.credentials.authenticate(secret.strip()))
    pass_cookie, renewal_cookie = _cookie_names(request)
    if not (text := request.cookies.get(pass_cookie)):
        raise Unauthenticated("")
    held = passes.read(text)
    form_token = passes.form_token(held) if held.acts else ""
    if is_person_ticket(held.credential):
        person = read_person_ticket(server, held.credential)
        return Session(person, held, person.expires_at, form_token)
    renewed_until = passes.renewed_until(held, request.cookies.get(renewal_cookie, ""))
    token, until = await read_ticket(server, held.credential, renewed_until)
    return Session(token, held, until, form_token)


def start_session(request: web.Request, response: web.Response, credential: str, *, acts: bool) -> None:
    set_cookie(request, response, _cookie_names(request)[0], request.app[PASSES].issue(credential, acts=acts))


def renew_session(request: web.Request, response: web.StreamResponse, session: Session) -> None:
    if isinstance(session.credential, Person):  # Only the provider knows if they may still sign on.
        return
    until = request.app[SERVER].leader.clock.now() + SESSION_SECONDS
    if session.held and until - session.until > _RENEW_AFTER_SECONDS:
        renewal = request.app[PASSES].renewal(session.held, until)
        set_cookie(request, response, _cookie_names(request)[1], renewal)


def end_session(request: web.Request, response: web.Response) -> None:
    for name in _cookie_names(request):
        response.del_cookie(name)


async def own_form(request: web.Request) -> Mapping[str, str]:
    """Reads a posted form, unless the browser says that another site sent it."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("the form came from another site; use the dashboard's own")
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


async def check_may_act(request: web.Request, session: Session) -> None:
    form = await own_form(request)
    if not (session.held and session.held.acts):
        raise Forbidden("this session can only read; sign in with a token to change jobs")
    if not request.app[PASSES].is_form_token(session.held, form.get("form-token", "")):
        raise Forbidden("the form is not from this session; open the job's page and try again")


def is_https(request: web.Request) -> bool:
    return request.secure or request.headers.get(hdrs.X_FORWARDED_PROTO) == "https"


def set_cookie(
    request: web.Request, response: web.StreamResponse, name: str, value: str, seconds: int = _COOKIE_SECONDS
) -> None:
    response.set_cookie(
        name,
        value,
        max_age=seconds,
        httponly=True,
        # Lax lets a link from another site open a page. That is safe, because only a POST changes anything.
        samesite="Lax",
        secure=is_https(request),
    )


def cookie_name(request: web.Request) -> str:
    """The name includes the port, because browsers share cookies among the dispatchers of one host."""
    port = request.host.rpartition(":")[2]
    return f"dispatcher-{port}" if port.isascii() and port.isdigit() else "dispatcher"


def _cookie_names(request: web.Request) -> tuple[str, str]:
    return cookie_name(request), f"{cookie_name(request)}-renewal"
