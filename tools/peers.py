"""Runs BCC memleak, memray and heaptrack on a job, each as its own docs advise."""

import collections
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

CACHE = Path(os.environ.get("MEMTRACE_CACHE", Path.home() / ".cache/memtrace"))
ATTACH_TIMEOUT_S = 120


@dataclass
class Answer:
    """A peer's largest leak: its frames as in memtrace's JSON, or just the text of its stack."""

    site: dict[str, Any] = field(default_factory=dict)
    text: str = ""


@dataclass
class Peer:
    name: str
    # While it is entered, the peer is attached. It leaves its data in the folder.
    attached: Callable[[int, Path], contextlib.AbstractContextManager[None]]
    answer: Callable[[Path], Answer]


def await_text(log: Path, text: str, process: "subprocess.Popen[bytes] | None" = None) -> None:
    deadline = time.monotonic() + ATTACH_TIMEOUT_S
    while text not in log.read_text(errors="replace"):
        if (process and process.poll() is not None) or time.monotonic() > deadline:
            raise RuntimeError(f"it did not attach: {log.read_text(errors='replace')[-300:]}")
        time.sleep(0.1)


@contextlib.contextmanager
def running(command: list[str], log: Path, ready: str, **variables: str) -> Iterator[None]:
    """Run a tool from when it prints `ready` until a Ctrl-C."""
    with log.open("w") as out:
        environment = {**os.environ, **variables}
        # A background job of a shell would pass on that it ignores SIGINT.
        tool = subprocess.Popen(
            ["env", "--default-signal=INT", *command],
            stdout=out,
            stderr=out,
            env=environment,
            start_new_session=True,
        )
    try:
        await_text(log, ready, tool)
        yield
        os.killpg(tool.pid, signal.SIGINT)
        tool.wait(ATTACH_TIMEOUT_S)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(tool.pid, signal.SIGKILL)
        tool.wait()


@contextlib.contextmanager
def memleak(pid: int, folder: Path) -> Iterator[None]:
    command = ["/usr/sbin/memleak-bpfcc", "-p", str(pid), "--older", "2000", "--top", "1", "4"]
    headers = str(CACHE / "headers/merged")
    variables = {"BCC_KERNEL_SOURCE": headers, "PYTHONUNBUFFERED": "1"}
    with running(command, folder / "log", "Attaching to pid", **variables):
        time.sleep(1)
        yield


def memleak_answer(folder: Path) -> Answer:
    """The last report that the Ctrl-C did not cut off."""
    printed = (folder / "log").read_text(errors="replace").split("Traceback")[0]
    reports = [part for part in printed.split("outstanding allocations") if " bytes in " in part]
    return Answer(text=reports[-1] if reports else "")


@contextlib.contextmanager
def under_heaptrack(command: list[str], data: Path) -> Iterator[Callable[[], list[psutil.Process]]]:
    """Its docs call attaching unstable, and it did crash the job, so it starts the job instead."""
    with data.with_name(f"{data.name}-log").open("w") as log:
        whole = ["heaptrack", "-o", str(data), *command]
        tool = psutil.Popen(whole, stdout=log, stderr=log, cwd=data.parent)

    def find_job() -> list[psutil.Process]:
        return [
            child
            for child in tool.children()
            if child.status() != psutil.STATUS_ZOMBIE and child.cmdline() == command
        ]

    try:
        yield find_job
    finally:
        for job in find_job():
            job.kill()
        tool.wait(ATTACH_TIMEOUT_S)


def heaptrack_answer(command: list[str], seconds: float, folder: Path) -> Answer:
    """What a run has leaked beyond one that was stopped as soon as it was warm."""
    for name, length_s in [("warm", 0), ("late", seconds)]:
        with under_heaptrack(command, folder / name):
            await_text(folder / f"{name}-log", "READY")
            time.sleep(length_s)
    (warm,), (late,) = folder.glob("warm.*"), folder.glob("late.*")
    flags = ["--print-leaks=1", "-p0", "-a0", "-T0", "--merge-backtraces=0", "-n1"]
    printed = subprocess.check_output(["heaptrack_print", *flags, "-f", late, "--diff", warm])
    return Answer(text=printed.decode(errors="replace").split("MEMORY LEAKS")[-1])


def memray(*flags: str) -> Callable[[int, Path], contextlib.AbstractContextManager[None]]:
    @contextlib.contextmanager
    def attached(pid: int, folder: Path) -> Iterator[None]:
        tool = [sys.executable, "-m", "memray"]
        attach = [*tool, "attach", "--aggregate", *flags, "-o", str(folder / "data"), str(pid)]
        subprocess.run(attach, check=True, capture_output=True, timeout=ATTACH_TIMEOUT_S)
        yield
        detach = [*tool, "detach", str(pid)]
        subprocess.run(detach, check=True, capture_output=True, timeout=ATTACH_TIMEOUT_S)

    return attached


def memray_answer(folder: Path) -> Answer:
    """Merge the leaked stacks by the innermost line outside libraries, as memtrace does."""
    from memray import FileReader

    by_site: collections.Counter[tuple[str, int]] = collections.Counter()
    heaviest: dict[tuple[str, int], tuple[int, str]] = {}
    for record in FileReader(folder / "data").get_leaked_allocation_records():
        stack = record.stack_trace()
        own = [frame[1:] for frame in stack if not re.search(r"/lib/python3|^<", frame[1])]
        site = own[0] if own else ("", 0)
        by_site[site] += record.size
        if record.size > heaviest.get(site, (0, ""))[0]:
            heaviest[site] = record.size, str(record.hybrid_stack_trace())
    for (file, line), _ in by_site.most_common(1):
        return Answer({"file": file, "line": line}, heaviest[file, line][1])
    return Answer()


MEMLEAK = Peer("BCC memleak", memleak, memleak_answer)

# At its cheapest, and as its docs ask for when leaks are sought.
MEMRAY = Peer("memray", memray(), memray_answer)
MEMRAY_FOR_LEAKS = Peer(
    "memray --native --trace-python-allocators",
    memray("--native", "--trace-python-allocators"),
    memray_answer,
)
