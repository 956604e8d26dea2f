"""Asks NVML directly, so that memtrace's reading of it has something to be compared with."""

from __future__ import annotations

import ctypes
import struct

MOST_PROCESSES = 256
# Drivers 535.43 to 535.86 write the longer entries.
ENTRY_BYTES = (24, 32)
NOT_AVAILABLE = 2**64 - 1


class Nvml:
    def __init__(self) -> None:
        """Raises OSError without a working NVML."""
        self.library = ctypes.CDLL("libnvidia-ml.so.1")
        if status := self.library.nvmlInit_v2():
            raise OSError(f"nvmlInit failed with {status}")

    def call(self, name: str, *args: object) -> bool:
        return hasattr(self.library, name) and getattr(self.library, name)(*args) == 0

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(96)
        self.call("nvmlSystemGetDriverVersion", text, len(text))
        return text.value.decode() or "unknown"

    def used_by(self, pid: int) -> tuple[str, int] | None:
        """The process's GPU and bytes. None where NVML has other pids, as in many containers."""
        count = ctypes.c_uint()
        self.call("nvmlDeviceGetCount_v2", ctypes.byref(count))
        for index in range(count.value):
            device = ctypes.c_void_p()
            if not self.call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(device)):
                continue
            for listed, used in self.processes(device):
                if listed == pid and used != NOT_AVAILABLE:
                    return f"gpu:{index}", used
        return None

    def processes(self, device: ctypes.c_void_p) -> list[tuple[int, int]]:
        for version in ["v3", "v2"]:
            count = ctypes.c_uint(MOST_PROCESSES)
            entries = ctypes.create_string_buffer(MOST_PROCESSES * max(ENTRY_BYTES))
            name = f"nvmlDeviceGetComputeRunningProcesses_{version}"
            if self.call(name, device, ctypes.byref(count), entries):
                # Only a pid is looked for, and the wrong stride does not come upon one.
                return [
                    struct.unpack_from("I4xQ", entries, number * stride)
                    for stride in ENTRY_BYTES
                    for number in range(count.value)
                ]
        return []
