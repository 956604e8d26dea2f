"""When the job dies, the answer is on disk."""

import os
import signal
import subprocess
import sys

import pytest
from harness import BUILD, IS_LONG, JOBS, PROGRAMS, ROOT, marked_line, replay, summary, wait_until
from truth import Bounded

ENDINGS, DOOMED = JOBS / "endings.py", JOBS / "doomed.py"
MIB = 1 << 20
# `make test-long` sets it, for 21 kills in all.
ROUNDS = 7 if IS_LONG else 1


def dump_of(tracer, folder):
    """Return the final report, after checking that the one dump gives the same."""
    final = tracer.final()
    (path,) = folder.glob("memtrace-*.mtrace")
    assert replay(path) == final
    return final


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize("where, mb_per_s", [("main", 25), ("main", 90), ("worker", 50)])
def test_an_oom_kill_names_the_line(
    start, trace, cgroup, limited, tmp_path, where, mb_per_s, round
):
    prefix = limited(8 << 30)
    target = start(*prefix, sys.executable, DOOMED, where, mb_per_s, stderr=subprocess.DEVNULL)
    tracer = trace(target)

    limit = cgroup.own_bytes() + 450 * MIB
    limited(limit)
    target.tell()
    report = dump_of(tracer, tmp_path)
    end = report["post_mortem"]
    assert (end["death"]["end"], end["cause"]) == ("cgroup-oom", "growth"), summary(report)
    assert end["death"]["limit_bytes"] == pytest.approx(limit, abs=4096)
    assert (end["death"]["pid"] == target.pid) == (where == "main")
    assert "OOM-killed" in end["summary"]
    assert report["findings"], summary(report)
    assert report["findings"][0]["site"]["line"] == marked_line(DOOMED), summary(report)
    print(f"killed after {end['death']['at_s']} s")


def test_a_stall_at_the_limit_does_not_hide_the_growth_before_it(start, trace, cgroup, tmp_path):
    target = start(*cgroup.prefix, PROGRAMS / "leaker", MIB, 10)
    tracer = trace(target)
    tracer.until_explained()
    target.process.send_signal(signal.SIGSTOP)
    cgroup.limit(cgroup.own_bytes() + 5 * MIB)
    tracer.until(lambda report: report["verdict"] != "growing")
    target.process.send_signal(signal.SIGCONT)
    report = dump_of(tracer, tmp_path)
    assert report["post_mortem"]["cause"] == "growth", summary(report)
    assert report["findings"][0]["site"]["function"] == "leak"


@pytest.mark.core
def test_a_spike_is_reported_as_one(start, trace, limited, tmp_path):
    target = start(*limited(100 * MIB), "/usr/bin/python3", ENDINGS)
    tracer = trace(target)
    tracer.until(lambda report: report["elapsed_s"] > 5)
    target.tell("spike")
    end = dump_of(tracer, tmp_path)["post_mortem"]
    assert (end["death"]["end"], end["cause"]) == ("cgroup-oom", "spike")
    assert end["spike_bytes"] == pytest.approx(95 * MIB, rel=0.2)
    assert end["death"]["site"]["line"] == marked_line(ENDINGS, "spike")


@pytest.mark.core
@pytest.mark.skipif(
    not os.environ.get("MEMTRACE_GUEST"), reason="it uses up a whole (QEMU) machine"
)
def test_a_machine_wide_oom_kill(start, trace, tmp_path):
    first = ["choom", "-n", 1000, "--"]
    tracer = trace(victim := start(*first, PROGRAMS / "leaker", MIB, 2))
    tracer.until_explained()
    with open("/proc/sysrq-trigger", "wb", buffering=0) as trigger:
        hog = start(PROGRAMS / "leaker", 4 * MIB, 25)
        try:
            victim.process.wait(20)
        except subprocess.TimeoutExpired:
            # A full guest may reread its programs for minutes before it calls the OOM killer.
            trigger.write(b"f")
            victim.process.wait(300)
    hog.kill()
    report = dump_of(tracer, tmp_path)
    assert report["post_mortem"]["death"]["end"] == "machine-oom"
    assert [f["site"]["function"] for f in report["findings"][:1]] == ["leak"], summary(report)


@pytest.mark.core
def test_a_segfault_shows_native_and_python_frames(start, trace, tmp_path):
    target = start("/usr/bin/python3", ENDINGS)
    tracer = trace(target)
    target.tell("segv")
    death = dump_of(tracer, tmp_path)["post_mortem"]["death"]
    assert (death["end"], death["signal"]) == ("signal", signal.SIGSEGV)
    assert death["frames"][1]["module"] == "libc.so.6"
    assert any(frame["function"] == "ffi_call" for frame in death["frames"])
    python = [frame["function"] for frame in death["frames"] if frame["lang"] == "python"]
    assert python == ["string_at", "crash", "main", "<module>"]
    assert death["site"]["source"] == "ctypes.string_at(8)  # segv"


@pytest.mark.core
def test_a_crash_under_a_return_probe_shows_its_callers(start, trace, tmp_path):
    target = start("/usr/bin/python3", ENDINGS)
    tracer = trace(target, "--exact")
    target.tell("realloc")
    frames = dump_of(tracer, tmp_path)["post_mortem"]["death"]["frames"]
    assert {"ffi_call", "_start"} <= {frame["function"] for frame in frames}


def test_a_steady_job_that_raises_is_not_a_memory_problem(start, trace, tmp_path):
    target = start(sys.executable, ENDINGS, stderr=subprocess.DEVNULL)
    tracer = trace(target, truth=Bounded())
    tracer.until(lambda report: report["verdict"] == "steady" and report["observed_s"] > 21)
    target.tell("exception")
    end = dump_of(tracer, tmp_path)["post_mortem"]
    assert (end["cause"], end["death"]["exit_status"]) == ("not-memory", 1)
    assert "was not the cause" in end["summary"]


def test_a_memory_error_is_a_memory_problem(start, trace, tmp_path):
    target = start(sys.executable, ENDINGS, stderr=subprocess.DEVNULL)
    tracer = trace(target)
    # So that the job is gone before memtrace can look at it.
    tracer.process.send_signal(signal.SIGSTOP)
    target.tell("refused")
    target.process.wait()
    tracer.process.send_signal(signal.SIGCONT)
    end = dump_of(tracer, tmp_path)["post_mortem"]
    assert (end["cause"], end["death"]["exit_status"]) == ("refused", 1)
    assert end["death"]["refused_bytes"] == pytest.approx(1 << 46, rel=1e-3)
    assert end["death"]["site"]["line"] == marked_line(ENDINGS, "refused")


def test_a_plain_sigkill_is_no_oom_kill(start, trace, tmp_path):
    target = start(sys.executable, ENDINGS)
    tracer = trace(target)
    target.tell("kill")
    end = dump_of(tracer, tmp_path)["post_mortem"]
    assert (end["cause"], end["death"]["end"], end["death"]["signal"]) == ("unknown", "signal", 9)


def test_a_normal_exit_leaves_no_dump(start, trace, tmp_path):
    target = start(sys.executable, ENDINGS)
    tracer = trace(target)
    target.tell("exit")
    end = tracer.final()["post_mortem"]
    assert (end["cause"], end["death"]["exit_status"]) == (None, 0)
    assert list(tmp_path.iterdir()) == []


def test_a_cuda_oom_crash_leaves_its_gpu_findings(start, trace, stand_in, tmp_path):
    job = JOBS / "gpu_loop.py"
    environment = {**stand_in, "LD_PRELOAD": str(BUILD / "tests/cuda/libcudart.so")}
    target = start(sys.executable, job, "fatal", env=environment, stderr=subprocess.DEVNULL)
    report = dump_of(trace(target, env=stand_in), tmp_path)
    assert report["post_mortem"]["cause"] == "gpu"
    assert report["out_of_memory"]["resource"] == "gpu:1"
    (top, *_) = [finding for finding in report["findings"] if finding["resource"] == "gpu:1"]
    assert top["site"]["line"] == marked_line(job, "overflow")


def test_sigusr1_dumps_and_tracing_goes_on(start, trace, tmp_path):
    tracer = trace(start(PROGRAMS / "leaker", 3000, 300))
    tracer.until_explained()
    tracer.process.send_signal(signal.SIGUSR1)
    (path,) = wait_until(lambda: list(tmp_path.glob("*.mtrace")), "the dump")
    later = tracer.reports[-1]["elapsed_s"] + 2
    assert not tracer.until(lambda report: report["elapsed_s"] > later)["final"]
    site = replay(path)["findings"][0]["site"]
    assert site["line"] == marked_line(ROOT / "tests/programs/leaker.c")
