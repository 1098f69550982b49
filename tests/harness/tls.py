"""TLS for `websockets`, which reads in one thread while it writes in another. OpenSSL cannot."""

import ssl
import threading

from harness.daemon import is_readable


class OneAtATime(ssl.SSLSocket):
    def do_handshake(self):
        self.lock = threading.Lock()
        super().do_handshake()

    def sendall(self, data):
        with self.lock:
            super().sendall(data)

    def recv(self, size):
        while True:
            with self.lock:
                timeout = self.gettimeout()
                self.settimeout(0)
                try:
                    return super().recv(size)
                except ssl.SSLWantReadError:
                    pass
                finally:
                    self.settimeout(timeout)
            if not is_readable(self, timeout):
                raise TimeoutError


def context(ca_file):
    made = ssl.create_default_context(cafile=ca_file)
    made.sslsocket_class = OneAtATime
    return made
