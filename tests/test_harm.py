"""The target is left as it was found."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import JOBS, PROGRAMS, wait_until

# Those of mmap, mremap and munmap stay on between windows.
LASTING_PROBES = 3


@pytest.mark.parametrize(
    "links", ["session", "multi", pytest.param("perf", marks=pytest.mark.core)]
)
def test_sigkill_in_mid_window_leaves_no_probe(start, trace, links):
    # Few blocks, or the censuses of a crowded guest would be too rare to ask for a window.
    target = start(PROGRAMS / "leaker", 30000, 30, "busy")
    # Under emulation the trial of the heap's probes can use up the whole reserve.
    budget = ["--overhead", 100] if os.environ.get("MEMTRACE_GUEST") else []
    tracer = trace(target, "--links", links, *budget)
    tracer.until(lambda report: report["elapsed_s"] > 2)
    wait_until(lambda: target.patched_bytes() > LASTING_PROBES + 4, "a window")
    tracer.kill()
    wait_until(lambda: target.patched_bytes() == 0, "the breakpoints to go")
    assert target.patched_bytes("/ld-linux") == 0
    assert target.is_running()


@pytest.mark.parametrize("links", ["session", pytest.param("perf", marks=pytest.mark.core)])
def test_sigkill_while_links_are_closing_leaves_no_probe(start, trace, links):
    target = start(PROGRAMS / "every_function")
    for _ in range(2):
        tracer = trace(target, "--exact", "--links", links)
        before = target.patched_bytes()
        tracer.process.send_signal(signal.SIGINT)
        wait_until(lambda most=before: target.patched_bytes() < most, "the first link to close")
        tracer.kill()
        wait_until(lambda: target.patched_bytes() == 0, "the breakpoints to go")


def test_only_the_target_is_probed(start, trace):
    target, bystander = (start(PROGRAMS / "every_function") for _ in range(2))
    tracer = trace(target, "--exact")
    assert target.patched_bytes() >= 11
    assert bystander.patched_bytes() == 0
    tracer.stop()
    assert target.patched_bytes() == 0


def test_the_census_does_not_unshare_a_forked_heap(start, trace):
    def private_bytes():
        rollup = Path(f"/proc/{target.pid}/smaps_rollup").read_text()
        return 1024 * int(re.search(r"Private_Dirty: +(\d+)", rollup)[1])

    target = start(sys.executable, JOBS / "forked_heap.py")
    before = private_bytes()
    report = trace(target).until(lambda report: report["elapsed_s"] > 3)
    assert len(report["job"]["pids"]) == 2
    assert private_bytes() - before < 1 << 20
    # The two processes share their 100 MB, which count once.
    assert 100e6 < report["resources"][0]["used_bytes"] < 130e6
