"""`memtrace doctor`, and the fallbacks for older kernels, forced."""

import os
import re
import sys

import pytest
from harness import BUILD, JOBS, NO_CAPABILITIES, PROGRAMS, run_memtrace
from truth import Leak

pytestmark = pytest.mark.usefixtures("children")


def doctor(*args, **options):
    """Return the status, and each topic's grade with its text and remedy."""
    result = run_memtrace("doctor", *args, **options)
    found = re.findall(r"^(\w+) +(\w+) +(.*(?:\n {18}.*)?)", result.stdout, re.MULTILINE)
    assert all(("\n" in text) == (grade != "ok") for grade, _, text in found), result.stdout
    return result.returncode, {topic: f"{grade} {text}" for grade, topic, text in found}


def hiding(folder, then=":"):
    script = f'mount -t tmpfs none {folder} && {then} && exec "$@"'
    return ["unshare", "-m", "sh", "-c", script, "sh"]


def assuming(what):
    return {**os.environ, "MEMTRACE_ASSUME": what}


def test_a_sound_host_and_job(start):
    target = start("/usr/bin/python3", JOBS / "endings.py")
    status, said = doctor("-p", target.pid)
    assert (status, said["allocator"], said["Python"]) == (0, "ok glibc", "ok CPython 3.11")
    assert all(said[topic].startswith("ok") for topic in ["BTF", "lockdown", "probes", "CUDA"])


@pytest.mark.parametrize(
    "prefix, topic, remedy",
    [
        (NO_CAPABILITIES, "privileges", "sudo"),
        (hiding("/sys/kernel/btf"), "BTF", "CONFIG_DEBUG_INFO_BTF"),
        (
            hiding(
                "/sys/kernel",
                "cd /sys/kernel && mkdir security && echo '[confidentiality]' >security/lockdown",
            ),
            "lockdown",
            "lockdown=integrity",
        ),
    ],
)
def test_each_gap_has_its_remedy(prefix, topic, remedy):
    status, said = doctor(prefix=prefix)
    assert status == 1 and said[topic].startswith("FAIL") and remedy in said[topic]


def test_each_mode_gets_its_own_answer(start):
    target = start(*NO_CAPABILITIES, "/usr/bin/python3", JOBS / "endings.py")
    status, said = doctor("-p", target.pid, prefix=NO_CAPABILITIES)
    assert (status, said["job"]) == (1, "ok endings.py can be read")
    assert "without probes" in said["mode"] and "can be probed" not in str(said)
    status, said = doctor("-p", target.pid, "--no-probes", prefix=NO_CAPABILITIES)
    assert (status, said["Python"]) == (0, "ok CPython 3.11") and "privileges" not in said
    assert "with probes" in doctor("-p", target.pid)[1]["mode"]


def test_a_missing_job():
    status, said = doctor("-p", 1 << 22)
    assert status == 1 and "pgrep" in said["job"]


def test_another_allocator(start):
    target = start(PROGRAMS / "leaker", 1, 0, env={"LD_PRELOAD": "libjemalloc.so.2"})
    assert doctor("-p", target.pid)[1]["allocator"].startswith("ok jemalloc")


def test_a_gpu_job_with_and_without_nvml(start, stand_in):
    environment = {**stand_in, "LD_PRELOAD": str(BUILD / "tests/cuda/libcudart.so")}
    target = start(sys.executable, JOBS / "gpu_loop.py", "healthy", env=environment)
    _, said = doctor("-p", target.pid, env=stand_in)
    assert "PyTorch's tensors" in said["CUDA"] and said["NVML"].startswith("ok")
    if not os.path.exists("/dev/nvidiactl"):
        assert doctor("-p", target.pid)[1]["NVML"].startswith("warn")


def test_where_seccomp_would_crash_the_job_it_gets_a_verdict_and_no_probe(start, trace):
    target, old = (
        start(PROGRAMS / "leaker", 3000, 300, "busy", "seccomp"),
        assuming("filtered-trampoline"),
    )
    assert "6.12.14" in doctor("-p", target.pid, env=old)[1]["job"]
    report = trace(target, truth=Leak(), env=old).until(lambda r: r["verdict"] == "growing")
    assert "CVE-2025-21834" in report["notes"][0]
    assert (target.patched_bytes(), report["overhead"]["windows"]) == (0, 0)


def test_an_oom_kill_where_the_tracepoint_names_no_task(start, trace, limited):
    target = start(*limited(100 << 20), "/usr/bin/python3", JOBS / "endings.py")
    tracer = trace(target, env=assuming("old-oom-tracepoint"))
    target.tell("spike")
    assert tracer.final()["post_mortem"]["death"]["end"].endswith("-oom")


def test_without_real_time_priority(start):
    drop = ["setpriv", "--bounding-set=-sys_nice"]
    assert "CAP_SYS_NICE" in doctor(prefix=drop)[1]["priority"]
    target = start(PROGRAMS / "leaker", 3000, 300)
    result = run_memtrace("-p", target.pid, "--exact", "--duration", 2, prefix=drop)
    assert "leaker.c" in result.stdout
