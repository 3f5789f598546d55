"""Files at http(s) addresses: pictures, which are downloaded once into the cache, and shards, which are streamed.

requests obeys the proxy variables, and urllib3 retries. The timeout applies to each read, not to the whole transfer.
"""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from mmcontent.records.images import SUFFIXES, is_image
from mmcontent.utils import limits
from mmcontent.utils.cache import entry_path
from mmcontent.utils.errors import first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest
from mmcontent.utils.progress import bar

KIND = "downloads"
PARALLEL = 16
RETRIES = 3
SILENCE = 30.0  # seconds
QUEUED = 1024  # addresses


class DownloadFailure(OSError):
    """Why a file cannot be had from its address."""


class RemoteFile(io.RawIOBase):
    """The bytes at an address, from start to end. If the connection breaks, reading resumes at the same offset."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.position = 0
        self.response: Any = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        from urllib3.exceptions import HTTPError

        for _ in range(RETRIES + 1):
            try:
                if self.response is None:
                    self._connect()
                chunk = self.response.raw.read(len(buffer), decode_content=True)
            except HTTPError as error:
                cause = _cause(error)
                self._disconnect()
            else:
                buffer[: len(chunk)] = chunk
                self.position += len(chunk)
                return len(chunk)
        raise DownloadFailure(cause)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _connect(self) -> None:
        headers = {"Range": f"bytes={self.position}-"} if self.position else {}
        try:
            self.response = _session(os.getpid()).get(self.address, headers=headers, timeout=SILENCE, stream=True)
        except (OSError, ValueError) as error:  # the errors of requests are OSErrors
            raise DownloadFailure(_cause(error)) from None
        if not self.response.ok:
            raise DownloadFailure(f"HTTP {self.response.status_code} {self.response.reason}")
        repeated = 0 if self.response.status_code == 206 else self.position  # a server may know no ranges
        while repeated and (chunk := self.response.raw.read(min(repeated, 2**20), decode_content=True)):
            repeated -= len(chunk)

    def _disconnect(self) -> None:
        if self.response is not None:
            self.response.close()
        self.response = None


def download(address: str) -> bytes:
    """One picture, which is not kept: a stream of them would fill the disk."""
    content = bytearray()
    try:
        with RemoteFile(address) as file:
            while len(content) <= limits.DOCUMENT and (chunk := file.read(2**18)):
                content += chunk
        if len(content) > limits.DOCUMENT:
            raise DownloadFailure(f"it is over {limits.DOCUMENT >> 20} MB")
        if not is_image(io.BytesIO(content)):  # such as a login page, which must not be cached
            raise DownloadFailure("what the server sent is no picture")
    except DownloadFailure as failure:
        raise DownloadFailure(f"{address} cannot be downloaded: {failure}") from None
    return bytes(content)


def download_path(address: str) -> Path:
    """Where the picture at an address is kept."""
    suffix = PurePosixPath(address.partition("?")[0]).suffix.lower()
    return entry_path(KIND, digest(address), suffix if suffix in SUFFIXES else ".image")


def download_failure(path: str) -> str | None:
    """Why a picture is not at its `download_path`. None for any other path."""
    if f"{os.sep}{KIND}{os.sep}" not in path:
        return None
    note = Path(path).with_suffix(".failed")
    return note.read_text("utf-8") if note.is_file() else None


def download_all(addresses: Sequence[str]) -> int:
    """Fetch what the cache lacks, and return how many pictures that was. `download_failure` explains the rest."""
    if all(download_path(address).is_file() for address in addresses):
        return 0
    lock = entry_path(KIND, digest(addresses), ".lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    fetched = 0
    with FileLock(lock), ThreadPoolExecutor(PARALLEL) as pool:  # the other processes of a launch wait for the lock
        missing = [address for address in addresses if not download_path(address).is_file()]
        with bar("Downloading pictures", len(missing), transient=True) as advance:
            for start in range(0, len(missing), QUEUED):
                for is_fetched in pool.map(_keep, missing[start : start + QUEUED]):
                    fetched += is_fetched
                    advance()
    return fetched


def local_files(locations: Sequence[Path | str]) -> list[Path]:
    """The file for each `Record.location`. Addresses that the cache lacks are downloaded; a failure leaves no file."""
    addresses = {str(one): download_path(str(one)) for one in locations if "://" in str(one)}
    download_all(list(addresses))
    return [addresses.get(str(one)) or Path(one) for one in locations]


@cache
def _session(process: int) -> Any:
    """One for each process, since a forked worker must not share its parent's connections."""
    from requests import Session
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    statuses = (408, 429, 500, 502, 503, 504)
    retry = Retry(RETRIES, backoff_factor=0.3, status_forcelist=statuses, raise_on_status=False, retry_after_max=60)
    session = Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=PARALLEL, max_retries=retry))
    session.headers.update({"User-Agent": "mmcontent", "Accept-Encoding": "identity"})
    return session


def _keep(address: str) -> bool:
    path = download_path(address)
    try:
        content = download(address)
    except DownloadFailure as failure:
        with atomic(path.with_suffix(".failed")) as draft:
            draft.write_text(str(failure), "utf-8", "replace")
        return False
    with atomic(path) as draft:
        draft.write_bytes(content)
    path.with_suffix(".failed").unlink(missing_ok=True)
    return True


def _cause(error: BaseException) -> str:
    """The innermost error, such as "Connection refused". The outer ones repeat the address."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return first_line(error)
