"""Choosing the store for an address, and sharing its connections within a process."""

import os
from urllib.parse import unquote

from recmill import settings
from recmill.errors import ArgumentError, MissingExtraError, near_names
from recmill.storage.remote.address import AZURE, GCS, HUB, S3, WEB, Address
from recmill.storage.remote.azure import AzureStore
from recmill.storage.remote.gcs import GcsStore
from recmill.storage.remote.http import HttpStore, open_session
from recmill.storage.remote.hub import HubStore
from recmill.storage.remote.s3 import S3Store
from recmill.storage.remote.store import Store
from recmill.threads import Lock

_CLIENTS = {
    **dict.fromkeys(S3, ("s3fs", "s3")),
    **dict.fromkeys(GCS, ("gcsfs", "gcs")),
    **dict.fromkeys(WEB, ("aiohttp", "http")),
}
_GRPC = "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"  # set to true, it asks for gcsfs's gRPC client
_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST", _GRPC)

# A forked child makes its own, and keeps its parent's: closing them would cut the parent off.
_stores: dict[tuple[int, str], Store] = {}
_lock = Lock()


def check_client(scheme: str) -> None:
    """Says what to install if nothing here speaks this protocol."""
    import fsspec

    if scheme in _CLIENTS:
        module, extra = _CLIENTS[scheme]
        settings.require(module, f"{scheme}://", extra)
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise MissingExtraError(f"{scheme}:// needs another package: {error}") from None
    except ValueError:
        known = near_names(scheme, fsspec.available_protocols())
        raise ArgumentError(f"no storage has the protocol {scheme!r}; {known}") from None


def get_store(address: Address) -> Store:
    """This process's store for the address, under the configuration as it is now."""
    import fsspec

    if address.is_chained:  # an open archive remembers its contents, so it is never shared
        return _open(address)
    environment = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    host = "" if address.scheme in S3 else address.whole(f"{address.scheme}://{address.host}")
    facts = address.scheme, host.partition("?")[0], address.options, fsspec.config.conf, environment
    key = os.getpid(), repr(facts)
    with _lock:
        if key not in _stores:
            _stores[key] = _open(address)
        return _stores[key]


def forget(store: Store) -> None:
    """A client keeps the credentials it first found, so one that was refused is not shared."""
    with _lock:
        for key in [key for key, each in _stores.items() if each is store]:
            del _stores[key]


def _open(address: Address) -> Store:
    import fsspec

    options = {**address.options, "skip_instance_cache": True}
    if address.scheme in S3 and not address.is_chained:
        if address.login:
            key, _, secret = map(unquote, address.login.partition(":"))
            options = {"key": key, "secret": secret, **options}
        options.pop("fixed_upload_size", None)  # for MultipartUpload; an older s3fs refuses it
        return S3Store(fsspec.filesystem(address.scheme, **options))
    if address.scheme in WEB and not address.is_chained:
        return HttpStore(fsspec.filesystem("http", **{"get_client": open_session, **options}))
    wants_grpc = os.environ.get(_GRPC, "").lower() in ("true", "1")
    if address.scheme in GCS and not address.is_chained and not wants_grpc:
        return GcsStore(address)
    fs = fsspec.url_to_fs(address.whole(f"{address.scheme}://{address.host}"), **options)[0]
    if address.scheme in HUB and not address.is_chained:
        return HubStore(fs)
    return AzureStore(fs) if address.scheme in AZURE and not address.is_chained else Store(fs)
