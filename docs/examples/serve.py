"""Serve a gallery: python serve.py GALLERY MODEL [PORT], then curl --data-binary @photo.jpg localhost:8000"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import mmcontent

MAX_BYTES = 20_000_000


def make_server(gallery_file: str, model: str, port: str = "8000") -> HTTPServer:
    gallery = mmcontent.Gallery.open(gallery_file, mmcontent.load(model))
    threshold = gallery.stored_threshold()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            if not length.isdecimal() or int(length) > MAX_BYTES:
                return self.reply(413, {"error": f"Send an image file of at most {MAX_BYTES} bytes."})
            try:
                matches = gallery.search(image=self.rfile.read(int(length)), threshold=-1)  # rejected ones too
            except mmcontent.UserError as error:
                return self.reply(400, {"error": str(error)})
            is_known = threshold is None or matches[0].score > threshold
            candidates = [{"instance": match.instance, "score": match.score} for match in matches]
            return self.reply(200, {"instance": matches[0].instance if is_known else None, "candidates": candidates})

        def reply(self, status: int, body: dict) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    return HTTPServer(("127.0.0.1", int(port)), Handler)


if __name__ == "__main__":
    make_server(*sys.argv[1:]).serve_forever()
