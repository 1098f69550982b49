"""AWP's binary frame."""

import struct

RESYNC = 0x08


def binary_frame(channel_id, seq, ts_mono_ns, payload):
    return (
        struct.pack("<4sBBHQQI", b"AWPF", 1, 0, channel_id, seq, ts_mono_ns, len(payload)) + payload
    )


def parse_frame(frame):
    magic, *values, size = struct.unpack_from("<5sBHQQI", frame)
    (extensions,) = struct.unpack_from("<H", frame, 28)
    assert magic == b"AWPF\1" and len(frame) == 30 + extensions + size
    names = ("flags", "channel_id", "seq", "ts_mono_ns")
    return dict(zip(names, values, strict=True), payload=bytes(frame[30 + extensions :]))
