"""Times iceoryx2's `receive` and `send_copy` with a sample waiting. Its best case: back to back,
with the other ends in the same thread, so that nothing leaves this core's cache. With
`paced`, it waits a cycle between calls, as a policy must."""

import ctypes
import os
import sys
from time import perf_counter_ns
from typing import Any

import iceoryx2
from timing import report, wait_a_cycle


class Joints(ctypes.Structure):
    _fields_ = (("q", ctypes.c_double * 7),)


def ends(name: str) -> tuple[Any, Any]:
    builder = node.service_builder(iceoryx2.ServiceName.new(f"awpd-bench/{os.getpid()}/{name}"))
    service = builder.publish_subscribe(Joints).open_or_create()
    return service.publisher_builder().create(), service.subscriber_builder().create()


iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
(robot, observations), (commands, drive), joints = ends("state"), ends("command"), Joints()
is_paced = "paced" in sys.argv


def sample_ns() -> int:
    robot.send_copy(joints)
    if is_paced:
        wait_a_cycle()
    began_ns = perf_counter_ns()
    received = observations.receive()
    commands.send_copy(joints)
    taken_ns = perf_counter_ns() - began_ns
    if received is None or drive.receive() is None:
        raise RuntimeError("a sample was lost")
    return taken_ns


report(sample_ns)
