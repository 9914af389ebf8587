"""A client that exchanges raw JSON with an API server. Only this folder uses kubernetes_asyncio."""

from __future__ import annotations

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import yaml
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.config.config_exception import ConfigException
from kubernetes_asyncio.config.incluster_config import SERVICE_TOKEN_FILENAME, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from agent.kubernetes.api.transport import Transport
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.errors import Invalid

WHOLE = "application/json"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"

_CALLS_AT_ONCE = 16
_CALL_SECONDS = 65.0  # The server gives up after a minute with an explanation, which is worth waiting for.
_CONNECT_SECONDS = 10.0
_WATCH_SECONDS = 60
_CREDENTIALS_SECONDS = 60.0
_STREAM_OPENING_SECONDS = 15.0
_NO_LIMITS = aiohttp.ClientTimeout(total=None)


class ApiError(Exception):
    """The API server refused a request. `status` is the Status object that it sent."""

    def __init__(self, code: int, status: Json) -> None:
        super().__init__(status.get("message") or f"the API server answered with HTTP {code}")
        self.code = code
        self.status = status


class Unavailable(Exception):
    """The API server gave no usable answer, so the request may or may not have taken effect."""


class ApiClient:
    def __init__(self, configuration: Configuration, namespace: str) -> None:
        self.namespace = namespace  # The default namespace of the credentials.
        self._configuration = configuration
        # As in kubectl, a proxy in the environment is not used for loopback addresses.
        configuration.trust_env = urlsplit(configuration.host).hostname not in (
            "127.0.0.1",
            "::1",
            "localhost",
        )
        self._transport = Transport(configuration, for_streams=False)
        self._streaming = Transport(configuration, for_streams=True)
        self._call_limit = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def close(self) -> None:
        await self._transport.close()
        await self._streaming.close()

    async def get(self, path: str, accept: str = WHOLE, query: Mapping[str, str] | None = None) -> Json:
        return await self._call("GET", path, accept, query=query)

    async def find(self, path: str, accept: str = WHOLE) -> Json | None:
        try:
            return await self.get(path, accept)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def probe(self, path: str, accept: str) -> Json:
        """A `get` that skips the queue of calls and times out soon, to tell whether the server is up."""
        limits = aiohttp.ClientTimeout(total=_CONNECT_SECONDS)
        async with self._response("GET", path, accept, limits) as response:
            return dict(json.loads(await response.read()))

    async def create(self, path: str, body: Json) -> Json:
        """Returns only the new object's metadata, as `replace` does."""
        return await self._call("POST", path, METADATA, body)

    async def dry_run(self, path: str, body: Json) -> Json:
        """Returns the object as it would be stored, and creates nothing."""
        return await self._call("POST", path, WHOLE, body, {"dryRun": "All"})

    async def replace(self, path: str, body: Json) -> Json:
        return await self._call("PUT", path, METADATA, body)

    async def patch(self, path: str, body: Json) -> None:
        await self._call("PATCH", path, METADATA, body)

    async def patched(self, path: str, body: Json) -> Json:
        """Like `patch`, but returns the whole object."""
        return await self._call("PATCH", path, WHOLE, body)

    async def delete(self, path: str, uid: str, **options: object) -> None:
        """Deletes the object with that UID. It does nothing if that object is gone or was replaced."""
        body = {"preconditions": {"uid": uid}, "propagationPolicy": "Background", **options}
        try:
            await self._call("DELETE", path, METADATA, body)
        except ApiError as error:
            if error.code not in (404, 409):
                raise

    async def pages(self, path: str, accept: str, query: Mapping[str, str]) -> AsyncIterator[Json]:
        query = {**query, "limit": "500"}
        while True:
            page = await self.get(path, accept, query)
            page["items"] = page.get("items") or []
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token}

    @asynccontextmanager
    async def watch(
        self, path: str, accept: str, query: Mapping[str, str], version: str
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Yields the watch events after `version`, for about a minute."""
        query = {
            **query,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        limits = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=_WATCH_SECONDS + _CONNECT_SECONDS)
        async with self._response("GET", path, accept, limits, query=query) as response:
            yield _events(response)

    @asynccontextmanager
    async def stream(self, path: str, query: Mapping[str, str]) -> AsyncIterator[aiohttp.StreamReader]:
        """Opens a response of any length. Only the wait for its start has a time limit."""
        with self._reaching():
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(_STREAM_OPENING_SECONDS):
                    response = await stack.enter_async_context(
                        self._send("GET", path, "*/*", _NO_LIMITS, query=query, by=self._streaming)
                    )
                    if not response.ok:
                        raise await self._failure(response)
                yield response.content

    @asynccontextmanager
    async def websocket(
        self, path: str, query: Sequence[tuple[str, str]], protocol: str
    ) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """Opens a WebSocket of any duration. Only the wait for its start has a time limit."""
        async with AsyncExitStack() as stack:
            with self._reaching():
                headers = await self._headers("*/*")
                pool = await stack.enter_async_context(self._streaming.using())
                try:
                    async with asyncio.timeout(_STREAM_OPENING_SECONDS):
                        socket = await pool.pool_manager.ws_connect(
                            f"{self._configuration.host}{path}",
                            params=query,
                            headers=headers,
                            protocols=[protocol],
                            proxy=pool.proxy,
                            proxy_headers=pool.proxy_headers,
                            server_hostname=pool.server_hostname,
                        )
                except aiohttp.WSServerHandshakeError as error:  # It does not keep the response's body.
                    raise ApiError(error.status, {}) from None
            yield await stack.enter_async_context(socket)

    async def _call(
        self,
        method: str,
        path: str,
        accept: str,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> Json:
        limits = aiohttp.ClientTimeout(total=_CALL_SECONDS, connect=_CONNECT_SECONDS)
        async with self._call_limit, self._response(method, path, accept, limits, body, query) as response:
            return dict(json.loads(await response.read()))

    @asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        accept: str,
        limits: aiohttp.ClientTimeout,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        with self._reaching():
            async with self._send(method, path, accept, limits, body, query) as response:
                if not response.ok:
                    raise await self._failure(response)
                yield response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, ConfigException, json.JSONDecodeError) as error:
            cause = str(error) or "it did not answer in time"
            raise Unavailable(f"cannot reach the API server at {self._configuration.host}: {cause}") from None

    @asynccontextmanager
    async def _send(
        self,
        method: str,
        path: str,
        accept: str,
        limits: aiohttp.ClientTimeout,
        body: Json | None = None,
        query: Mapping[str, str] | None = None,
        by: Transport | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = await self._headers(accept)
        if method == "PATCH":
            # A pod's lists need a strategic merge, which custom resources do not support.
            strategy = "strategic-merge" if path.startswith("/api/") else "merge"
            headers["Content-Type"] = f"application/{strategy}-patch+json"
        url = f"{self._configuration.host}{path}"
        async with (by or self._transport).using() as pool:
            response: aiohttp.ClientResponse = await pool.request(
                method, url, dict(query or {}), headers, body, _preload_content=False, _request_timeout=limits
            )
            async with response:
                yield response

    async def _headers(self, accept: str) -> dict[str, str]:
        headers = {"Accept": accept, "User-Agent": "dispatcher-agent"}
        if token := await self._configuration.get_api_key_with_prefix("BearerToken"):
            headers["Authorization"] = token.strip()
        return headers

    async def _failure(self, response: aiohttp.ClientResponse) -> Exception:
        content = await response.read()
        status = json.loads(content) if response.content_type == WHOLE else {}
        error = ApiError(response.status, status)
        # A server that is still starting answers 403 and 404 to requests that it will later serve.
        if error.code == 403 or (error.code == 404 and not status.get("details")):
            limits = aiohttp.ClientTimeout(total=_CONNECT_SECONDS)
            async with self._send("GET", "/readyz", "*/*", limits) as readiness:
                if not readiness.ok:
                    return Unavailable(f"the API server is not ready: {error}")
        return error


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    async for line in response.content:
        event = json.loads(line)
        if event["type"] == "ERROR":
            raise ApiError(event["object"].get("code", 500), event["object"])
        yield event


async def connect(kubeconfig: Path | None) -> ApiClient:
    """Connects to the kubeconfig's cluster or, with none, to the cluster that this process runs in.

    It never falls back to a default kubeconfig, which could name a cluster that the user did not intend.
    """
    if kubeconfig is None:
        return _from_service_account()
    try:
        return await _from_kubeconfig(kubeconfig)
    except (OSError, ConfigException) as error:
        cause = "its certificates cannot be read" if isinstance(error, ssl.SSLError) else str(error)
    except (yaml.YAMLError, TypeError, ValueError):  # The texts of these errors may quote credentials.
        cause = "it is not a kubeconfig"
    raise Invalid("--kubeconfig", f"cannot use {kubeconfig}: {cause}")


def _from_service_account() -> ApiClient:
    configuration = Configuration()
    try:
        load_incluster_config(configuration)
        namespace = Path(SERVICE_TOKEN_FILENAME).with_name("namespace").read_text().strip()
    except (OSError, ConfigException) as error:
        raise Invalid(
            "",
            f"this is not a Kubernetes pod with a service account ({str(error).rstrip('.')}); "
            "add --kubeconfig FILE for a Kubernetes cluster, or --local for this machine",
        ) from None
    return ApiClient(configuration, namespace)


async def _from_kubeconfig(path: Path) -> ApiClient:
    content = yaml.safe_load(await asyncio.to_thread(path.read_bytes))
    loader = KubeConfigLoader(dict(content), config_base_path=str(path.parent))
    configuration = Configuration(host="")
    await loader.load_and_set(configuration)
    if not hasattr(loader, "host"):
        raise ConfigException("its current context's cluster has no `server`")
    loaded_at = time.monotonic()

    async def refresh(_: Configuration) -> None:
        """Reloads the credentials, because those from a plugin expire and files get rewritten."""
        nonlocal loaded_at
        if time.monotonic() - loaded_at > _CREDENTIALS_SECONDS:
            loaded_at = time.monotonic()
            await loader.load_and_set(configuration)

    configuration.refresh_api_key_hook = refresh
    context = (loader.current_context or {})["context"]
    return ApiClient(configuration, context.get("namespace") or "default")
