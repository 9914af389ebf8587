"""Stored objects in S3, or in a server that is compatible with it. This needs the extra `s3`."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TypeVar

import obstore.store
from obstore.exceptions import BaseError

from dispatcher.model.errors import Invalid
from dispatcher.server.files.objects import ObjectStore

log = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# With none of these, the library would ask whatever answers at the cloud's metadata address.
_CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
)
_REQUESTS_AT_ONCE = 32
_MOST_LOOKUPS = 1_000  # For more names than this, listing the folder takes fewer requests.


class S3Store(ObjectStore):
    def __init__(self, url: str) -> None:
        """The endpoint, region and credentials come from the usual AWS_ variables."""
        bucket, _, prefix = url.partition("://")[2].partition("/")
        if not re.fullmatch(r"[\w.-]+", bucket):
            raise Invalid("--files", "names no bucket; write it like s3://BUCKET/PREFIX")
        if not any(map(os.environ.get, _CREDENTIALS)):
            raise Invalid("--files", "S3 needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        endpoints = (os.environ.get(name, "") for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"))
        with _as_os_errors():
            self._store = obstore.store.S3Store(
                bucket,
                prefix=prefix.strip("/") or None,
                client_options={"allow_http": any(each.startswith("http://") for each in endpoints)},
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=30)},
            )
        self._threads = ThreadPoolExecutor(_REQUESTS_AT_ONCE, "s3")
        try:
            self.names("start")  # A wrong bucket or key shows at once.
        except OSError as error:
            # An outage of the store must not keep the dispatcher from scheduling.
            if re.search(r"status code: 4\d\d", str(error)):
                raise
            log.warning("the file store does not answer for now: %s", error)

    def put(self, objects: Mapping[str, bytes]) -> None:
        self._each(lambda key: self._store.put(key, objects[key], use_multipart=False), objects)

    def get(self, keys: Iterable[str]) -> list[bytes]:
        return self._each(lambda key: bytes(self._store.get(key).bytes()), keys)

    def missing(self, folder: str, names: Collection[str]) -> list[str]:
        if len(names) > _MOST_LOOKUPS:
            present = set(self.names(folder))
            return [name for name in names if name not in present]
        found = self._each(lambda name: self._has(f"{folder}/{name}"), names)
        return [name for name, has in zip(names, found, strict=True) if not has]

    def names(self, folder: str) -> list[str]:
        with _as_os_errors():
            listed = self._store.list_with_delimiter(folder)
        paths = [*listed["common_prefixes"], *(each["path"] for each in listed["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def delete(self, keys: Collection[str]) -> None:
        self._each(self._store.delete, keys)  # Not every compatible server can delete many at once.

    def delete_folder(self, folder: str) -> None:
        with _as_os_errors():
            for page in self._store.list(folder, chunk_size=1_000):
                self.delete([each["path"] for each in page])

    def _has(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            self._store.head(key)
            return True
        return False

    def _each(self, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        with _as_os_errors():
            return list(self._threads.map(request, items))


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise OSError(" ".join(str(error).partition("\n\nDebug source")[0].split())) from None
