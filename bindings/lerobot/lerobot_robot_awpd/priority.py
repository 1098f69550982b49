"""Keeps LeRobot from outranking the daemon's loop.

Under root, its video encoder SVT-AV1 takes `SCHED_FIFO` 99, and would stall the loop and the
gateway whenever an episode is saved.
"""

import ctypes
import os
import resource

# From <linux/capability.h>. The standard library has no call for capabilities.
CAPABILITY_VERSION_3 = 0x20080522
CAP_SYS_NICE = 23


def forgo_realtime() -> None:
    """Holds for the calling thread, and for the threads and forks that it starts afterwards."""
    if os.geteuid() != 0:
        return
    resource.setrlimit(resource.RLIMIT_RTPRIO, (0, resource.getrlimit(resource.RLIMIT_RTPRIO)[1]))
    libc = ctypes.CDLL(None, use_errno=True)
    this_thread = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0)
    # Effective, permitted and inheritable: for the first 32 capabilities, then for the rest.
    sets = (ctypes.c_uint32 * 6)()
    if libc.capget(this_thread, sets) == 0:
        sets[0] &= ~(1 << CAP_SYS_NICE)
        if libc.capset(this_thread, sets) == 0:
            return
    raise OSError(ctypes.get_errno(), "cannot give up CAP_SYS_NICE; run LeRobot without root")
