"""Signing in with a link or a token, and signing out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from aiohttp import hdrs, web

from dispatcher.api.errors import Forbidden, Unauthenticated
from dispatcher.store.queries.tokens import Token
from dispatcher.web.middleware import authorize_token, end_session, start_session, status_of
from dispatcher.web.page_context import SERVER
from dispatcher.web.rendering import render
from dispatcher.web.tickets import token_of_ticket

_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")  # a browser reads `//` and `/\` as the start of a host


async def by_link(request: web.Request) -> web.Response:
    server = request.app[SERVER]
    if "pass" not in request.query:
        return render(request, "sign_in.html", problem="", destination="/")
    with server.leader.answering():
        return _sign_in(request, await token_of_ticket(server, request.query["pass"]), "/")


async def by_form(request: web.Request) -> web.Response:
    server, form = request.app[SERVER], await _own_form(request)
    destination = form["next"] if _OWN_PAGE.fullmatch(form.get("next", "")) else "/"
    try:
        with server.leader.answering():
            token = await server.tokens.authenticate(form.get("token", "").strip())
            return _sign_in(request, token, destination)
    except Unauthenticated as refusal:
        status, problem = status_of(refusal), "that token is unknown or revoked"
    except Forbidden as refusal:
        status, problem = status_of(refusal), str(refusal)
    return render(request, "sign_in.html", status, problem=problem, destination=destination)


async def sign_out(request: web.Request) -> web.Response:
    await _own_form(request)
    response = _redirect("/sign-in")
    end_session(request, response)
    return response


async def _own_form(request: web.Request) -> Mapping[str, str]:
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise Forbidden("the form came from another site; use the dashboard's own")
    return dict(parse_qsl((await request.read()).decode(errors="replace")))


def _sign_in(request: web.Request, token: Token, destination: str) -> web.Response:
    authorize_token(request, token, "FleetService/ListClusters")
    response = _redirect(destination)
    start_session(request, response, token)
    return response


def _redirect(destination: str) -> web.Response:
    return web.Response(status=303, headers={hdrs.LOCATION: destination})
