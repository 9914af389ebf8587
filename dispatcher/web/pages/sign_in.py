"""Signing in with a link or a token, and signing out."""

from __future__ import annotations

import re

from aiohttp import web

from dispatcher.api.addresses import TOKEN_FILE
from dispatcher.api.errors import Forbidden, Unauthenticated
from dispatcher.server import Server
from dispatcher.server.auth import tokens
from dispatcher.store.queries.tokens import Token
from dispatcher.web.auth.passes import Passes
from dispatcher.web.auth.sessions import PASSES, SERVER, SESSION_SECONDS, end_session, own_form, start_session
from dispatcher.web.auth.tickets import EXPIRED, make_ticket, read_ticket
from dispatcher.web.middleware import authorize_viewer, sign_in_page, status_of
from dispatcher.web.rendering import redirect

_LINK_SECONDS = 86_400
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads `//` and `/\` as the start of a host


async def sign_in_link(server: Server, address: str, *, acts: bool = False) -> str:
    """Returns a link that signs in with the home folder's token, without containing that token."""
    token = await server.tokens.authenticate((server.config.home / TOKEN_FILE).read_text("utf-8-sig").strip())
    ticket = make_ticket(token, server.leader.clock.now() + _LINK_SECONDS)
    scheme = "https" if server.config.tls_cert else "http"
    return f"{scheme}://{address}/sign-in?pass={Passes(server.key).issue(ticket, acts=acts)}"


async def by_link(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    if "pass" not in request.query:
        return sign_in_page(request, 200, "", own_page(request.query.get("next", "")))
    held = request.app[PASSES].read(request.query["pass"])
    with server.leader.answering():
        if not held.acts and held.text != held.credential:
            raise Unauthenticated(EXPIRED)
        token, _ = await read_ticket(server, held.credential)
        return _sign_in(request, token, "/", acts=held.acts)


async def by_form(request: web.Request) -> web.Response:
    server, form = request.app[SERVER], await own_form(request)
    destination = own_page(form.get("next", ""))
    try:
        with server.leader.answering():
            token = await server.tokens.authenticate(form.get("token", "").strip())
            return _sign_in(request, token, destination, acts="read-only" not in form)
    except Unauthenticated as refusal:
        fault = "has expired" if str(refusal) == tokens.EXPIRED else "is unknown or revoked"
        status, problem = status_of(refusal), f"that token {fault}"
    except Forbidden as refusal:
        status, problem = status_of(refusal), str(refusal)
    return sign_in_page(request, status, problem, destination)


async def sign_out(request: web.Request) -> web.Response:
    await own_form(request)
    response = redirect("/sign-in")
    end_session(request, response)
    return response


def _sign_in(request: web.Request, token: Token, destination: str, *, acts: bool) -> web.Response:
    authorize_viewer(request, token, "FleetService/ListClusters")
    response = redirect(destination)
    until = request.app[SERVER].leader.clock.now() + SESSION_SECONDS
    start_session(request, response, make_ticket(token, until), acts=acts)
    return response


def own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else "/"
