"""A client of the `shm` binding, written from docs/shm-binding.md and sharing no code with ours."""

import mmap
import os
import socket
import struct

import msgpack


def connect(path):
    """Goes through the folder's descriptor, since a test's path may be too long for a socket."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(10)
    link.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
    os.close(folder)
    return link


def send(link, **message):
    body = msgpack.packb(message)
    link.sendall(struct.pack("<I", len(body)) + body)


def receive(link):
    length, fds, _, _ = socket.recv_fds(link, 4, 2)
    return msgpack.unpackb(link.recv(struct.unpack("<I", length)[0])), fds


class Attachment:
    """Lane 0 only. Python has no fences, so this relies on the order of x86's loads and stores."""

    def __init__(self, path, session_token):
        self.link = connect(path)
        send(self.link, type="attach", version=1, session_token=session_token)
        self.regions, self.fds = receive(self.link)
        assert self.regions["type"] == "regions", self.regions
        self.observations = mmap.mmap(self.fds[0], 8256, prot=mmap.PROT_READ)
        self.commands = mmap.mmap(self.fds[1], 8768)
        assert (self.observations[:8], self.commands[:8]) == (b"AWPDOBS1", b"AWPDCMD1")
        self.words = memoryview(self.commands).cast("Q")
        send(self.link, type="mapped")
        assert receive(self.link)[0] == {"type": "ready"}

    def read_observation(self):
        version, length = struct.unpack_from("<QQ", self.observations, 128)
        frame = self.observations[144 : 144 + length]
        if (
            version == 0
            or version % 2
            or struct.unpack_from("<Q", self.observations, 128)[0] != version
        ):
            return None
        flags, channel_id, seq, ts_mono_ns, size = struct.unpack_from("<5xBHQQI", frame)
        self.words[128 // 8] = seq
        payload = frame[-size:]
        cycle, joints, phase, verdict = struct.unpack_from("<QBBB", payload)
        values = struct.unpack_from(f"<{10 + 3 * joints}d", payload, 24)
        return {
            **{"flags": flags, "channel_id": channel_id, "seq": seq, "ts_mono_ns": ts_mono_ns},
            **{"cycle": cycle, "phase": phase, "verdict": verdict, "payload": payload},
            **{"p_m": values[:3], "q": values[10 : 10 + joints]},
        }

    def write_command(self, frame):
        version = self.words[192 // 8] | 1
        self.words[192 // 8] = version
        self.words[200 // 8] = len(frame)
        self.commands[208 : 208 + len(frame)] = frame
        self.words[192 // 8] = (version + 1) % 2**64

    def stop(self):
        self.words[64 // 8] += 1
