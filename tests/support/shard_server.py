"""A web server on this machine, which can be made to fail as real ones do."""

import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class ShardServer(ThreadingHTTPServer):
    """Serves `folder` at `url` while it is entered.

    Attributes:
        fault: Called with each request's path. It returns None, a status, "drop" (no reply), "cut"
            (half a reply), "silent cut" (the same, with no length to show it) or "garble".
        ranges: Whether a request may start in the middle of a file.
        login: The Authorization header that is required, if any.
        requests: The path and first byte of each.
    """

    request_queue_size = 64

    def __init__(self, folder, ranges=True, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.ranges, self.login = folder, ranges, login
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault, self.requests = lambda path: None, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        asked = (
            re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "") if server.ranges else None
        )
        start, file = int(asked[1]) if asked else 0, server.folder / path.lstrip("/")
        server.requests.append((path, start))
        if self.headers["Authorization"] != server.login:
            return self.send_error(401)
        if not file.is_file():
            return self.send_error(404)
        if isinstance(fault := server.fault(path), int):
            return self.send_error(fault)
        if fault == "drop":
            return None
        if not (body := file.read_bytes()[start:]):
            return self.send_error(416)
        self.send_response(206 if asked else 200)
        self.send_header("ETag", f'"{file.stat().st_mtime_ns}"')
        if fault != "silent cut":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault == "garble":
            body = body[:9] + bytes(len(body) - 9)
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if fault in ("cut", "silent cut") else body)
        return None

    def log_message(self, *_):
        pass
