"""Measures a tracer's own cost: the CPU time and memory of all its processes together."""

import contextlib
import ctypes
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

PEAK_PERIOD_S = 1


def cpu_clock_s(pid: int) -> float:
    """Return a process's CPU time, exactly."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def cpu_with_reaped_children_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return cpu_clock_s(process.pid) + float(times.children_user + times.children_system)


class Meter:
    """Covers a process and its descendants, whatever their session or user.

    If the tracer has started the job itself, `job` is the job's pid. It is left out, with its
    own descendants.
    """

    def __init__(self, pid: int, job: int | None = None) -> None:
        self.root = psutil.Process(pid)
        self.job = job
        self.peak_pss_mib = 0.0

    def processes(self) -> list[psutil.Process]:
        family = [self.root, *self.root.children(recursive=True)]
        jobs = [process for process in family if process.pid == self.job]
        left_out = {p for job in jobs for p in [job, *job.children(recursive=True)]}
        return [process for process in family if process not in left_out]

    def _total(self, read: Callable[[psutil.Process], float]) -> float:
        total = 0.0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess, OSError):  # it has just ended
                total += read(process)
        return total

    def cpu_s(self) -> float:
        """Includes the processes that have ended, once their parent has waited for them."""
        return self._total(cpu_with_reaped_children_s)

    def pss_mib(self) -> float:
        """A page that several processes share is divided between them, so it counts once."""
        pss_mib = self._total(lambda process: process.memory_full_info().pss) / 2**20
        self.peak_pss_mib = max(self.peak_pss_mib, pss_mib)
        return pss_mib

    def anonymous_mib(self) -> float:
        """PSS without file pages, whose share rises when another user of the file ends."""

        def read_kib(process: psutil.Process) -> float:
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)))

        return self._total(read_kib) / 2**10

    def bpf_maps_mib(self) -> float:
        """Kernel memory, which is in no process's PSS unless the map is also mapped."""
        maps = {}
        for process in self.processes():
            for path in Path(f"/proc/{process.pid}").glob("fdinfo/*"):
                with contextlib.suppress(OSError):
                    if found := re.search(r"memlock:\s+(\d+)\nmap_id:\s+(\d+)", path.read_text()):
                        maps[found[2]] = int(found[1])
        return sum(maps.values()) / 2**20

    @contextlib.contextmanager
    def watching_peak(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            with contextlib.suppress(psutil.NoSuchProcess):
                while not done.wait(PEAK_PERIOD_S):
                    self.pss_mib()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def memory(self) -> dict[str, int]:
        return {
            "tracer_mib": round(self.pss_mib()),
            "tracer_peak_mib": round(self.peak_pss_mib),
            "bpf_maps_mib": round(self.bpf_maps_mib()),
            "tracer_processes": len(self.processes()),
        }
