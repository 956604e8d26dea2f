"""What each of memtrace's processes may do, and what a job's user cannot make root do."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fleet import FINDING, matching
from harness import (
    JOBS,
    MEMTRACE,
    NOBODY,
    PROGRAMS,
    ROOT,
    Child,
    helpers,
    replay,
    run_memtrace,
    wait_until,
)
from meter import Meter

LEAKER = PROGRAMS / "leaker"
IN_GROUPS = ["setpriv", "--reuid=65534", "--regid=65533", "--groups=4242,4243"]
NO_CAPABILITIES = {name: "0" * 16 for name in ["CapInh", "CapPrm", "CapEff", "CapAmb"]}
HELPERS = ["memtrace-super", "memtrace-prober", "memtrace-reader"]


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {key: " ".join(value.split()) for key, _, value in (x.partition(":") for x in lines)}


def open_files(pid):
    return [os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()]


@pytest.mark.parametrize("mode", [pytest.param("pid", marks=pytest.mark.core), "agent"])
def test_the_reader_is_the_jobs_user_and_the_front_has_no_capability(
    agent, cgroup, start, trace, mode
):
    job = start(*cgroup.prefix, *IN_GROUPS, "/bin/sh", "-c", "echo READY; read line", cwd="/")
    front = trace(job) if mode == "pid" else agent(*matching("sh"))
    if mode == "agent":
        front.sample("memtrace_job_processes")
    (reader,) = helpers(front.pid, "memtrace-reader")
    expected = {"Uid": " ".join(["65534"] * 4), "Gid": " ".join(["65533"] * 4)}
    expected |= {"Groups": "4242 4243", "Seccomp": "2", "NoNewPrivs": "1", **NO_CAPABILITIES}
    assert status_of(reader).items() >= expected.items()
    assert status_of(front.pid).items() >= NO_CAPABILITIES.items()
    # /proc gives the files of a process that is not dumpable to root.
    assert Path(f"/proc/{reader}/mem").stat().st_uid == 0
    assert "bpf" not in Path(f"/proc/{reader}/maps").read_text().replace("libbpf", "")
    for pid in [front.pid, *helpers(front.pid, "memtrace-prober")]:
        assert "/bin/dash" not in Path(f"/proc/{pid}/maps").read_text()


def test_under_sudo_the_front_becomes_the_user_who_still_gets_the_dump(start, trace, tmp_path):
    job = start(LEAKER, 1, 0)
    tracer = trace(job, env={**os.environ, "SUDO_UID": "65534", "SUDO_GID": "65534"})
    assert status_of(tracer.pid)["Uid"].split() == ["65534"] * 4
    job.kill()
    tracer.final()
    (dump,) = tmp_path.iterdir()
    assert dump.stat().st_uid == 65534 and replay(dump)["deaths"][0]["signal"] == signal.SIGKILL


def test_a_users_reader_never_gets_the_memory_of_roots_child(start, trace):
    script = f"{LEAKER} 1 0 & exec {' '.join(NOBODY)} sleep 1d"
    job = start("sh", "-c", script)
    wait_until(lambda: status_of(job.pid)["Name"] == "sleep", "the exec")
    tracer = trace(job)
    report = tracer.until(lambda report: report["dropped"]["processes"])
    assert report["job"]["pids"] == [job.pid]
    (reader,) = helpers(tracer.pid, "memtrace-reader")
    assert [name for name in open_files(reader) if name.endswith("/mem")] == [
        f"/proc/{job.pid}/mem"
    ]


def test_a_proc_that_hides_other_users(agent, cgroup, start):
    script = 'mount -t proc -o hidepid=2,gid=4444 proc /proc && exec "$@"'
    node = agent(*matching("leaker, sh"), prefix=["unshare", "-m", "sh", "-c", script, "sh"])
    start(*cgroup.prefix, *NOBODY, "/bin/sh", "-c", "echo READY; read line", cwd="/")
    start(*cgroup.prefix, LEAKER, 1 << 20, 3)
    assert node.sample("memtrace_memory_used_bytes", user="nobody").value > 0
    node.sample(FINDING, user="root", function="leak")


KEEPER = """\
import ctypes, sys, time
code = compile("kept = malloc(900_000)", sys.argv[1], "exec")
print("READY", flush=True)
while True:
    exec(code, {"malloc": ctypes.CDLL(None).malloc})
    time.sleep(0.05)
"""


@pytest.mark.parametrize("group, source", [(4242, "the first line"), (4141, None)])
def test_source_is_opened_with_the_jobs_groups_and_not_roots(start, public, group, source):
    path = public / "source.py"
    path.write_text("the first line\n")
    os.chown(path, 0, group)
    path.chmod(0o640)
    os.utime(path, (0, 0))
    job = start(*IN_GROUPS, "/usr/bin/python3", "-c", KEEPER, path, cwd="/")
    options = ["--exact", "--json", "--duration", 2]
    result = run_memtrace("-p", job.pid, *options, prefix=["setpriv", "--groups=4141"])
    assert json.loads(result.stdout)["outstanding"][0]["site"].get("source") == source


def test_a_recording_is_opened_once_and_never_by_its_name_again(start, trace, tmp_path):
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as watch:
        # With the closings too, since the kernel merges equal events that follow each other.
        libc.inotify_add_watch(watch.fileno(), bytes(tmp_path), in_open | 0x8)
        trace(start(LEAKER, 1, 0), "-o", tmp_path / "run").stop()
        events, opened = watch.read(), []
    while events:
        _, mask, _, length = struct.unpack_from("iIII", events)
        opened += [events[16 : 16 + length].rstrip(b"\0")] * (mask == in_open)
        events = events[16 + length :]
    assert opened.count(b"run") == 1


def test_a_file_that_is_planted_as_the_journal_is_not_written_to(start, trace, tmp_path):
    def plant():
        try:
            os.link(victim, tmp_path / "run-journal")
        except FileExistsError:
            return False
        return True

    victim = tmp_path / "victim"
    victim.touch()
    tracer = trace(start(LEAKER, 1, 0), "-o", tmp_path / "run")
    wait_until(plant, "a moment between two transactions")
    final = tracer.stop()
    assert victim.read_bytes() == b"" and replay(tmp_path / "run") == final


def test_root_does_not_append_reports_through_another_users_link(start, tmp_path):
    victim, link = tmp_path / "victim", tmp_path / "reports"
    victim.touch()
    link.symlink_to("victim")
    options = ["-p", start(LEAKER, 1, 0).pid, "--report-file", link, "--duration", 0.2]
    os.chown(link, 65534, 65534, follow_symlinks=False)
    refused = run_memtrace(*options)
    assert (refused.returncode, victim.read_text()) == (1, "") and "link" in refused.stderr
    os.chown(link, 0, 0, follow_symlinks=False)
    assert run_memtrace(*options).returncode == 0 and "Final report" in victim.read_text()


def test_root_reads_a_users_recording_as_that_user(children, public):
    path = shutil.copy(ROOT / "tests/fixtures/version-1.mtrace", public)
    os.chown(path, 65534, 65534)
    ours, theirs = os.pipe()
    os.write(theirs, b"\n" * 65536)
    with open(ours) as source, open(theirs, "w") as sink:
        process = subprocess.Popen([MEMTRACE, "report", path, "--json"], stdout=sink)
        sink.close()
        wait_until(lambda: status_of(process.pid)["Uid"].split() == ["65534"] * 4, "the change")
        assert json.loads(source.read())["final"] and process.wait() == 0


@pytest.mark.parametrize(
    "prefix, policy", [(["chrt", "-b", "0"], os.SCHED_BATCH), (["chrt", "-r", "5"], os.SCHED_RR)]
)
def test_the_operators_scheduling_policy_is_kept(start, children, tmp_path, prefix, policy):
    command = [*prefix, MEMTRACE, "-p", start(LEAKER, 3000, 300).pid, "--json", 0.5]
    children.append(tracer := Child(command, cwd=tmp_path))
    for _ in range(4):
        assert tracer.read()
    pids = [tracer.pid, *(pid for name in HELPERS for pid in helpers(tracer.pid, name))]
    assert {os.sched_getscheduler(pid) for pid in pids} == {policy}


def test_the_analysis_never_runs_at_real_time_priority(start, trace):
    tracer, policies = trace(start(sys.executable, JOBS / "growth.py", "heap")), set()
    for _ in range(6):
        while tracer.lines.empty():
            policies.add(os.sched_getscheduler(tracer.pid))
            time.sleep(0.0005)
        tracer.next_report()
    assert policies == {os.SCHED_OTHER}


DEEP_CRASH = """\
import ctypes, os, sys
def call(depth):
    name = f"{os.getpid()}-{depth}" + "\\U00010400" * 1000
    code = compile("call(depth - 1) if depth else ctypes.string_at(8)", name, "eval")
    eval(code.replace(co_name="f" + name), {"call": call, "depth": depth, "ctypes": ctypes})
print("READY", flush=True)
input()
call(60)
"""


@pytest.mark.shipped  # ASan holds on to freed memory
def test_the_agent_forgets_the_names_of_jobs_that_have_ended(agent, cgroup, start):
    def crash_some(count):
        jobs = [start(*cgroup.prefix, "/usr/bin/python3", "-c", DEEP_CRASH) for _ in range(count)]
        for job in jobs:
            node.event("job_found", pid=job.pid)
        wait_until(lambda: len(node.series("memtrace_job_processes")) == count, "samples", 0.3)
        for job in jobs:
            job.tell()
            frames = replay(node.event("job_ended", pid=job.pid)["recording"])["deaths"][0][
                "frames"
            ]
            assert sum(len(frame.get("file", "").encode()) > 4000 for frame in frames) > 50
        wait_until(lambda: not node.series("memtrace_job_processes"), "the jobs to go", 0.3)
        return Meter(node.pid).anonymous_mib()

    node = agent(*matching("python3"))
    before, *_, after = (crash_some(6) for _ in range(4))
    # Those of the later jobs take 8 MiB.
    assert after - before < 4


WORKERS = """\
import os, time
for _ in range(80):
    if not os.fork():
        break
else:
    print("READY", flush=True)
kept = []
while True:
    kept.append(b"x" * 20_000)
    time.sleep(0.5)
"""


def test_80_workers_get_a_verdict_within_1024_descriptors(start, children, tmp_path):
    limit = ["prlimit", "--nofile=1024", "setpriv", "--bounding-set=-sys_resource"]
    job = start("/usr/bin/python3", "-c", WORKERS)
    options = ["--json", "--duration", 40, 40]
    result = run_memtrace("-p", job.pid, *options, prefix=limit, cwd=tmp_path)
    report = json.loads(result.stdout.splitlines()[-1])
    assert (report["verdict"], len(report["job"]["pids"])) == ("growing", 81)
    assert report["resources"][0]["growth_bytes_per_s"] == pytest.approx(81 * 40_000, rel=0.3)
    notes = " ".join(report["notes"])
    assert "descriptors" in notes and "CPU" not in notes


def has_loaded_a_map(front):
    with contextlib.suppress(FileNotFoundError):
        pids = [front, *helpers(front, "memtrace-super")]
        return any("bpf-map" in name for pid in pids for name in open_files(pid))


@pytest.mark.parametrize("is_reaped", [False, True])
def test_a_job_that_is_killed_while_memtrace_starts(start, children, tmp_path, is_reaped):
    job = start(LEAKER, 1, 0)
    children.append(tracer := Child([MEMTRACE, "-p", job.pid, "--json"], cwd=tmp_path))
    # It opens the job before it loads its programs.
    wait_until(lambda: has_loaded_a_map(tracer.pid), "the loading to begin", 0.001)
    job.process.kill()
    if is_reaped:
        job.process.wait()
    report = json.loads(tracer.read())
    assert (report["ending"], tracer.process.wait()) == ("exited", 0)
    assert "malloc" not in " ".join(report["notes"])
    (dump,) = tmp_path.glob("*.mtrace")
    assert replay(dump) == report
    # Without a zombie, only Linux 6.15 and later can tell; an OOM kill elsewhere leaves doubt too.
    signals = [death["signal"] for death in report["deaths"]]
    assert signals == [signal.SIGKILL] or "nor the cause of its end" in " ".join(report["notes"])
