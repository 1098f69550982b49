"""A client of the `shm` binding, written from docs/shm-binding.md and sharing no code with ours."""

import mmap
import os
import socket
import struct
import weakref

import msgpack

from harness.frames import parse_frame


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
    length, fds, _, _ = socket.recv_fds(link, 4, 5)
    return msgpack.unpackb(link.recv(struct.unpack("<I", length)[0])), fds


def read_bytes(region, offset):
    version, length = struct.unpack_from("<QQ", region, offset)
    content = region[offset + 16 : offset + 16 + length]
    if version == 0 or version % 2 or struct.unpack_from("<Q", region, offset)[0] != version:
        return None
    return content


def read_slot(region, offset):
    return (frame := read_bytes(region, offset)) and parse_frame(frame) | {"via": "shm"}


def write_slot(region, offset, frame):
    with memoryview(region).cast("Q") as words:
        version = words[offset // 8] | 1
        words[offset // 8] = version
        words[offset // 8 + 1] = len(frame)
        region[offset + 16 : offset + 16 + len(frame)] = frame
        words[offset // 8] = (version + 1) % 2**64


class Attachment:
    """Lane 0 only. Python has no fences, so this relies on the order of x86's loads and stores."""

    def __init__(self, path, session_token):
        self.link = connect(path)
        send(self.link, type="attach", version=1, session_token=session_token)
        self.regions, self.fds = receive(self.link)
        for fd in self.fds:
            weakref.finalize(self, os.close, fd)
        assert self.regions["type"] == "regions", self.regions
        self.observations = mmap.mmap(self.fds[0], 8256, prot=mmap.PROT_READ)
        self.commands = mmap.mmap(self.fds[1], 8768)
        assert (self.observations[:8], self.commands[:8]) == (b"AWPDOBS1", b"AWPDCMD1")
        self.json_observations = mmap.mmap(self.fds[2], 198720, prot=mmap.PROT_READ)
        self.json_commands = mmap.mmap(self.fds[3], 68224)
        assert (self.json_observations[:8], self.json_commands[:8]) == (b"AWPDGOB1", b"AWPDGCM1")
        self.frames = mmap.mmap(self.fds[4], 0, prot=mmap.PROT_READ)
        self.words = memoryview(self.commands).cast("Q")
        send(self.link, type="mapped")
        assert receive(self.link)[0] == {"type": "ready"}

    def read_observation(self):
        if not (frame := read_slot(self.observations, 128)):
            return None
        self.words[128 // 8] = frame["seq"]
        cycle, joints, phase, verdict = struct.unpack_from("<QBBB", frame["payload"])
        values = struct.unpack_from(f"<{12 + 3 * joints}d", frame["payload"], 24)
        state = {"cycle": cycle, "phase": phase, "verdict": verdict, "p_m": values[:3]}
        return frame | state | {"q": values[12 : 12 + joints]}

    def read_json(self, channel):
        slot = {"proprio": 0, "awp.tf": 8}[channel]
        if frame := read_slot(self.json_observations, 64 + 8192 * slot):
            struct.pack_into("<Q", self.json_commands, 64 + 64 * slot, frame["seq"])
        return frame

    def hold(self, shelf):
        """Holds the newest frame in place of any other, and returns where it lies."""
        slot, holds = 196672 + 128 * shelf + 64, 66176 + 128 * shelf
        while place := read_bytes(self.json_observations, slot):
            buffer, offset, length = struct.unpack("<3Q", place)
            version = self.json_observations[slot : slot + 8]
            struct.pack_into("<Q", self.json_commands, holds, 1 << buffer)
            # A system call stands in for the fence.
            os.sched_yield()
            again = read_bytes(self.json_observations, slot)
            if (again, self.json_observations[slot : slot + 8]) == (place, version):
                seq = self.frames[offset + 8 : offset + 16]
                self.json_commands[holds + 64 : holds + 72] = seq
                return slice(offset, offset + length)
        return None

    def read(self, declared):
        """The newest frame of a channel, given its entry in the manifest."""
        if "shm_shelf" in declared["schema"]:
            place = self.hold(declared["schema"]["shm_shelf"])
            return place and parse_frame(self.frames[place]) | {"via": "shm"}
        packed = declared["modality"] == "x-awpd.proprio"
        return self.read_observation() if packed else self.read_json(declared["id"])

    def write_command(self, frame, packed=True):
        write_slot(*((self.commands, 192) if packed else (self.json_commands, 640)), frame)

    def stop(self):
        self.words[64 // 8] += 1
