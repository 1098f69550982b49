"""A sensor and a reader of the tap on iceoryx2's own Python package, from docs/sensors.md."""

import ctypes
import struct
import time

import iceoryx2 as iox

BYTES = iox.Slice[ctypes.c_uint8]


def join(daemon):
    iox.set_log_level(iox.LogLevel.Fatal)
    config, address = iox.config.default(), daemon.status()["bus"]
    config.global_cfg.root_path = iox.Path.new(address["root_path"])
    config.global_cfg.prefix = iox.FileName.new(address["prefix"])
    builder = iox.NodeBuilder.new().signal_handling_mode(iox.SignalHandlingMode.Disabled)
    return builder.config(config).create(iox.ServiceType.Ipc)


class Publisher:
    def __init__(self, daemon, id):
        self.node, name = join(daemon), iox.ServiceName.new(f"sensor/{id}")
        service = self.node.service_builder(name).publish_subscribe(BYTES).open()
        self.port = service.publisher_builder().initial_max_slice_len(1 << 16).create()
        self.notifier = self.node.service_builder(name).event().open().notifier_builder().create()

    def publish(self, layout, data, captured_ns=None):
        captured_ns = captured_ns or time.monotonic_ns()
        whole = struct.pack("<8sQ112s", b"AWPDSEN1", captured_ns, layout.encode()) + data
        sample = self.port.loan_slice_uninit(len(whole))
        ctypes.memmove(sample.payload_ptr, whole, len(whole))
        sample.assume_init().send()
        self.notifier.notify()


class Tap:
    def __init__(self, daemon, embodiment):
        self.node, name = join(daemon), iox.ServiceName.new(f"state/{embodiment}")
        self.service = self.node.service_builder(name).publish_subscribe(BYTES).open()
        self.port = self.service.subscriber_builder().create()

    def receive(self):
        sample = self.port.receive()
        return sample and ctypes.string_at(sample.payload_ptr, sample.payload().len())
