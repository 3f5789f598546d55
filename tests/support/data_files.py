"""Small data files for the tests of reading, and a web server on loopback."""

import io
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mmcontent.records.reading import read_for_training, read_records
from mmcontent.records.spec import DataSpec
from support.helpers import noise_image


def png(seed, size=(8, 8)):
    file = io.BytesIO()
    noise_image(seed, size).save(file, "PNG")
    return file.getvalue()


def write(folder, files):
    """`files` maps names to text or bytes. A list of names gets a different picture for each."""
    if not isinstance(files, dict):
        files = {name: png(seed) for seed, name in enumerate(files)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / next(iter(files))


def pairs(data):
    return [(record.image.name, record.caption) for record in read_records(data)]


def read(data, **options):
    """The records, what `train` would say of them, and its warnings."""
    records, account = read_for_training(DataSpec.of(data, **options))
    return records, "\n".join(account.summary()), "\n".join(account.all_warnings())


@contextmanager
def web_server():
    """`server.pages` maps a path to bytes, a status, or a function of the request's number that returns either.

    A status may come with headers, and bytes with the number of them after which the connection breaks.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests[self.path] += 1
            page = server.pages.get(self.path.partition("?")[0], 404)
            page = page(server.requests[self.path]) if callable(page) else page
            page, more = page if isinstance(page, tuple) else (page, None)
            content = page if isinstance(page, bytes) else b""
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.knows_ranges else 0
            with suppress(ConnectionError):
                self.send_response((206 if start else 200) if content else page)
                self.send_header("Content-Length", str(len(content) - start))
                for header in more.items() if isinstance(more, dict) else ():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content[start : more if content else None] if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages = {}
        server.knows_ranges = False
        server.requests = Counter()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
