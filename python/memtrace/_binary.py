"""Runs the memtrace binary on this very process."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import tempfile
from importlib import metadata
from typing import IO, Any, Dict, Iterator

Report = Dict[str, Any]
PR_SET_PTRACER = 0x59616D61
EXIT_WAIT_S = 30


class MemtraceError(Exception):
    pass


def find_binary() -> str:
    """The one that was installed with this module: a kernel's PATH often lacks its own bin."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("memtrace-ml") or []:
            if file.match("bin/memtrace") and os.path.exists(path := str(file.locate())):
                return os.path.normpath(path)
    if found := shutil.which("memtrace"):
        return found
    raise MemtraceError(
        "the memtrace command is missing. Install its wheel, or put it on the PATH."
    )


def permit(pid: int) -> None:
    """Let that process and its descendants read this one. Without Yama this does nothing."""
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_ulong, (pid, 0, 0, 0)))


class Run:
    """One run of the binary, which may read this process until the `with` block ends."""

    def __init__(self, process: subprocess.Popen[str], errors: IO[str]) -> None:
        assert process.stdout
        self.process, self.output, self.errors = process, process.stdout, errors

    def failure(self) -> MemtraceError:
        status = self.process.wait()
        self.errors.seek(0)
        return MemtraceError(self.errors.read().strip() or f"memtrace ended with status {status}")

    def read_all(self) -> str:
        text = self.output.read()
        if self.process.wait():
            raise self.failure()
        return text

    def next_report(self) -> Report:
        if not (line := self.output.readline()):
            raise self.failure()
        report: Report = json.loads(line)
        return report

    def final_report(self) -> Report:
        self.process.send_signal(signal.SIGINT)
        while not (report := self.next_report())["final"]:
            pass
        self.process.wait(EXIT_WAIT_S)
        return report


@contextlib.contextmanager
def running(*args: str) -> Iterator[Run]:
    # The shell waits until it has been permitted. In its own session, it outlives an interrupt.
    command = ["/bin/sh", "-c", 'read -r _ && exec "$@"', "sh", find_binary(), *args]
    with tempfile.TemporaryFile("w+", encoding="utf-8") as errors, subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        try:
            permit(process.pid)
            assert process.stdin
            process.stdin.write("\n")
            process.stdin.flush()
            yield Run(process, errors)
        finally:
            process.kill()
            permit(0)


def inspect(*options: str) -> str:
    with running("inspect", "-p", str(os.getpid()), *options) as run:
        return run.read_all()


def trace() -> contextlib.AbstractContextManager[Run]:
    """Reports that nobody reads meanwhile are dropped, which costs nothing that is needed here."""
    return running("-p", str(os.getpid()), "--no-probes", "--json", "0.5")
