"""Measures a job's time in the kernel more finely than the scheduler's tick does."""

import ctypes
import mmap
import os
import struct

SYS_PERF_EVENT_OPEN = 298
TYPE_SOFTWARE, CPU_CLOCK = 1, 0
INHERIT, EXCLUDE_USER = 1 << 1, 1 << 4
ATTRIBUTE_BYTES, DATA_HEAD_OFFSET, EMPTY_SAMPLE_BYTES = 64, 1024, 8
# Some 20 samples for each tick, and not in step with it.
PERIOD_NS = 211_000


class KernelClock:
    """Counts the samples that find a process, or a later descendant, in the kernel on one CPU."""

    def __init__(self, pid: int, cpu: int) -> None:
        fields = [
            TYPE_SOFTWARE,
            ATTRIBUTE_BYTES,
            CPU_CLOCK,
            PERIOD_NS,
            0,
            0,
            INHERIT | EXCLUDE_USER,
        ]
        attributes = struct.pack("IIQQQQQ", *fields).ljust(ATTRIBUTE_BYTES, b"\0")
        libc = ctypes.CDLL(None, use_errno=True)
        fd = libc.syscall(SYS_PERF_EVENT_OPEN, attributes, pid, cpu, -1, ctypes.c_ulong(0))
        if fd < 0:
            raise OSError(ctypes.get_errno(), f"perf_event_open: {os.strerror(ctypes.get_errno())}")
        # A ring that is mapped read-only overwrites itself, and its head goes on counting.
        self.ring = mmap.mmap(fd, 17 * mmap.PAGESIZE, prot=mmap.PROT_READ)
        os.close(fd)

    def seconds(self) -> float:
        head: int = struct.unpack_from("Q", self.ring, DATA_HEAD_OFFSET)[0]
        return head / EMPTY_SAMPLE_BYTES * PERIOD_NS / 1e9
