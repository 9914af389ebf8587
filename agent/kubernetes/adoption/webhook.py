"""The mutating admission webhook, which holds a workload before it is stored. It refuses nothing."""

from __future__ import annotations

import base64
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web

from agent.kubernetes.adoption import holds, statuses
from agent.kubernetes.adoption.queues import AdoptingQueues
from agent.kubernetes.api import labels
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.errors import Conflict, Invalid

_LARGEST_REVIEW = 4 * 2**20  # The API server takes objects of up to 3 MiB.


@dataclass(frozen=True, slots=True)
class WebhookOptions:
    listen: str  # HOST:PORT
    certificates: Path  # A folder with `tls.crt` and `tls.key`, as a Secret is mounted.


@asynccontextmanager
async def serving(options: WebhookOptions, queues: AdoptingQueues) -> AsyncIterator[None]:
    host, colon, port = options.listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise Invalid("--webhook-listen", "must be HOST:PORT, or :PORT for every address")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(options.certificates / "tls.crt", options.certificates / "tls.key")
    except OSError as error:
        problem = f"cannot use tls.crt and tls.key in {options.certificates}: {error.strerror}"
        raise Invalid("--webhook-certificates", problem) from None
    application = web.Application(client_max_size=_LARGEST_REVIEW)
    application.router.add_post("/hold", partial(_answer, queues))
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]") or None, int(port), ssl_context=context).start()
        except OSError as error:
            raise Conflict(f"the webhook cannot listen on {options.listen}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()


async def _answer(queues: AdoptingQueues, request: web.Request) -> web.Response:
    try:
        review = await request.json()
        response = {"uid": review["request"]["uid"], "allowed": True, **_changes(queues, review["request"])}
    except (ValueError, LookupError, TypeError, AttributeError, Invalid):
        # The API server then goes on without the webhook, and reports what is wrong with the object itself.
        raise web.HTTPBadRequest(text="this is no AdmissionReview of a valid object") from None
    return web.json_response(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def _changes(queues: AdoptingQueues, request: Json) -> Json:
    obj = request["object"]
    kind = holds.kind_of(obj)
    if not (holds.is_candidate(kind, obj) and queues.adopts(request["namespace"], obj)):
        return {}
    holds.hold_new(obj)
    patch = [{"op": "add", "path": "/spec", "value": obj["spec"]}]
    if kind in holds.HOLDS and holds.is_held(obj):
        labels.add(obj, "annotations", {statuses.STATE: statuses.HELD})
        patch.append({"op": "add", "path": "/metadata/annotations", "value": obj["metadata"]["annotations"]})
    return {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
