"""Each simulator takes orders on standard input, as lines of a method's name and its numbers."""

import sys
import threading


def obey(target):
    def serve():
        for line in sys.stdin:
            name, *values = line.split()
            print("answer", getattr(target, name)(*map(float, values)), flush=True)

    threading.Thread(target=serve, daemon=True).start()
