"""Signing in through the provider. What must be remembered meanwhile is kept in the browser, encrypted."""

from __future__ import annotations

from dataclasses import asdict

from aiohttp import web

from dispatcher.api.errors import Unauthenticated
from dispatcher.model.errors import Refusal
from dispatcher.model.sign_on import Person
from dispatcher.oidc.provider import Challenge
from dispatcher.server.auth.sign_on import SignOn
from dispatcher.web.auth.person_tickets import make_person_ticket, seal, unseal
from dispatcher.web.auth.sessions import SERVER, cookie_name, is_https, set_cookie, start_session
from dispatcher.web.middleware import authorize_viewer, sign_in_page, status_of
from dispatcher.web.pages.sign_in import own_page
from dispatcher.web.rendering import redirect

_CALLBACK = "/sign-on/callback"
_PATIENCE_SECONDS = 900
_MAX_DESTINATION_LENGTH = 1_500  # It must fit in the cookie.


class SignOnPages:
    def __init__(self, sign_on: SignOn) -> None:
        self._sign_on = sign_on

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/sign-on", self._start)
        app.router.add_get(_CALLBACK, self._finish)

    async def _start(self, request: web.Request) -> web.Response:
        server, destination = request.app[SERVER], own_page(request.query.get("next", ""))
        if len(destination) > _MAX_DESTINATION_LENGTH:
            destination = "/"
        # The browser could give any host, but the provider redirects only to a registered address.
        challenge = Challenge(f"{'https' if is_https(request) else 'http'}://{request.host}{_CALLBACK}")
        try:
            response = redirect(await self._sign_on.authorization_url(challenge))
        except Refusal as refusal:
            return sign_in_page(request, status_of(refusal), str(refusal), destination)
        pending = seal(server, "challenge", [asdict(challenge), destination])
        set_cookie(request, response, _cookie(request), pending, _PATIENCE_SECONDS)
        return response

    async def _finish(self, request: web.Request) -> web.Response:
        server = request.app[SERVER]
        fields, destination = unseal(server, "challenge", request.cookies.get(_cookie(request), "")) or (
            {},
            "/",
        )
        try:
            if not fields:
                raise Unauthenticated("this sign-on took too long, or began in another browser; try again")
            id_token = await self._sign_on.redeem(Challenge(**fields), dict(request.query))
            with server.leader.answering():
                person = await server.credentials.authenticate(id_token)
                if not isinstance(person, Person):
                    raise Unauthenticated("the sign-on provider gave no ID token")
                authorize_viewer(request, person, "FleetService/ListClusters")
                ticket = make_person_ticket(server, person)
        except Refusal as refusal:
            return sign_in_page(request, status_of(refusal), str(refusal), destination)
        response = redirect(destination)
        response.del_cookie(_cookie(request))
        start_session(request, response, ticket, acts=True)
        return response


def _cookie(request: web.Request) -> str:
    return f"{cookie_name(request)}-sign-on"
