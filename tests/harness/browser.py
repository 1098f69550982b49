"""Chromium, and a server of the repository's files for it."""

import contextlib
import functools
import http.server
import shutil
import threading

from harness.daemon import ROOT


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serve_repository():
    handler = functools.partial(Quiet, directory=ROOT)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def chromium(playwright, home):
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    options = {"args": [offline], "env": {"HOME": str(home)}}
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), **options)
