"""Downloading from S3 on the calling thread.

s3fs passes every byte through one event loop and copies it three times, which halves the rate and
cannot use a second core. So downloads go through botocore, set up as s3fs set up its own client.
"""

from typing import Any


def blocking_client(fs: Any) -> Any:
    """A client with the file system's credentials, endpoint and configuration."""
    import botocore.config
    import botocore.session

    config = {**fs._prepare_config_kwargs()}
    config = {k: v for k, v in config.items() if k in botocore.config.Config.OPTION_DEFAULTS}
    given = {
        "aws_access_key_id": fs.key,
        "aws_secret_access_key": fs.secret,
        "aws_session_token": fs.token,
        "endpoint_url": fs.endpoint_url,
        "use_ssl": fs.use_ssl,
        **fs.client_kwargs,
    }
    if fs.anon:
        config["signature_version"] = botocore.UNSIGNED
        given = {name: value for name, value in given.items() if not name.startswith("aws_")}
    session = botocore.session.Session(profile=fs.kwargs.get("profile"))
    return session.create_client("s3", config=botocore.config.Config(**config), **given)


class SocketBody:
    """A Body that is read from the socket into the caller's buffer."""

    def __init__(self, body: Any, size: int) -> None:
        self._raw, self._left = body._raw_stream, size
        # urllib3's own readinto reads into a new object, then copies.
        self._source = getattr(self._raw, "_fp", None) or self._raw

    def readinto(self, buffer: memoryview) -> int:
        size: int = self._source.readinto(buffer)
        self._left -= size
        if not self._left:
            self._raw.release_conn()
        return size

    def close(self) -> None:
        if self._left:
            self._raw.close()
            self._raw.release_conn()
