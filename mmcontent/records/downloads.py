"""Pictures at http(s) addresses. Each is downloaded once, into the cache."""

import io
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from mmcontent.config.sections.data import Reading
from mmcontent.records.cells import SUFFIXES
from mmcontent.records.images import is_image
from mmcontent.utils.cache import entry_path
from mmcontent.utils.errors import first_line
from mmcontent.utils.files import atomic
from mmcontent.utils.hashing import digest
from mmcontent.utils.progress import bar

if TYPE_CHECKING:
    from requests import Session

KIND = "downloads"
RETRIED = (408, 429, 500, 502, 503, 504)
PATIENCE = 10  # time-outs that a whole picture may take
AT_ONCE = 1024  # addresses that are queued


class DownloadFailure(OSError):
    """Why a picture cannot be had from its address."""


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


def download_all(addresses: Sequence[str], settings: Reading) -> int:
    """Fetch what the cache lacks, and return how many pictures that was. `download_failure` explains the rest."""
    from filelock import FileLock

    if all(download_path(address).is_file() for address in addresses):
        return 0
    lock = entry_path(KIND, digest(addresses), ".lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock):  # the other processes of a launch wait, and find the files
        missing = [address for address in addresses if not download_path(address).is_file()]
        fetched = 0
        with (
            _session(settings) as session,
            ThreadPoolExecutor(settings.downloads) as pool,
            bar("Downloading pictures", len(missing), transient=True) as advance,
        ):
            for start in range(0, len(missing), AT_ONCE):
                for is_fetched in pool.map(partial(_keep, session, settings), missing[start : start + AT_ONCE]):
                    fetched += is_fetched
                    advance()
    return fetched


def local_files(locations: Sequence[Path | str]) -> list[Path]:
    """The file for each `Record.location`. Addresses that the cache lacks are downloaded; a failure leaves no file."""
    addresses = {str(one): download_path(str(one)) for one in locations if "://" in str(one)}
    download_all(list(addresses), Reading())
    return [addresses.get(str(one)) or Path(one) for one in locations]


def download(address: str, settings: Reading) -> bytes:
    """One picture, which is not kept: a stream of them would fill the disk."""
    with _session(settings) as session:
        return _fetch(session, settings, address)


def _session(settings: Reading) -> "Session":
    from requests import Session
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    retry = Retry(
        settings.retries,
        backoff_factor=0.3,
        status_forcelist=RETRIED,
        raise_on_status=False,
        respect_retry_after_header=False,  # a server could ask for hours
    )
    adapter = HTTPAdapter(pool_maxsize=settings.downloads, max_retries=retry)
    session = Session()
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    session.headers["User-Agent"] = "mmcontent"
    return session


def _keep(session: "Session", settings: Reading, address: str) -> bool:
    path = download_path(address)
    try:
        content = _fetch(session, settings, address)
    except DownloadFailure as failure:
        with atomic(path.with_suffix(".failed")) as draft:
            draft.write_text(str(failure), "utf-8", "replace")
        return False
    with atomic(path) as draft:
        draft.write_bytes(content)
    path.with_suffix(".failed").unlink(missing_ok=True)
    return True


def _fetch(session: "Session", settings: Reading, address: str) -> bytes:
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    failed = f"{address} cannot be downloaded"
    content = bytearray()
    try:
        with session.get(address, timeout=settings.timeout, stream=True) as response:
            if not response.ok:
                raise DownloadFailure(f"{failed}: HTTP {response.status_code} {response.reason}")
            deadline = time.monotonic() + PATIENCE * settings.timeout
            while chunk := response.raw.read1(2**16, decode_content=True):
                content += chunk
                if len(content) > settings.max_download_mb * 1e6:
                    raise DownloadFailure(f"{failed}: it is over reading.max_download_mb={settings.max_download_mb:g}")
                if time.monotonic() > deadline:
                    raise DownloadFailure(f"{failed}: it takes over {PATIENCE} times reading.timeout")
    except (RequestException, HTTPError, ValueError) as error:
        raise DownloadFailure(f"{failed}: {_cause(error)}") from None
    if not is_image(io.BytesIO(content)):  # such as a login page, which must not be kept for good
        raise DownloadFailure(f"{failed}: the server sent {response.headers.get('Content-Type', 'data')}, no picture")
    return bytes(content)


def _cause(error: BaseException) -> str:
    """The innermost complaint, such as "Connection refused". The outer ones repeat the address."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return first_line(error)
