"""The agent finds jobs, labels them, and probes them only while they grow."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cgroups import Cgroup
from fleet import FINDING, matching
from harness import BUILD, JOBS, NOBODY, PROGRAMS, ROOT, marked_line, replay, wait_until

LEAKER, GROWTH = PROGRAMS / "leaker", JOBS / "growth.py"
LEAK_LINE = marked_line(ROOT / "tests/programs/leaker.c")
POD, CONTAINER = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "0123456789ab" + "c" * 52


def test_only_a_growing_job_has_probes_and_only_inside_the_cgroup(agent, cgroup, start, trace):
    steady = start(*cgroup.prefix, LEAKER, 10000, 30, "ring")
    outside = start(LEAKER, 10000, 300)
    node = agent(*matching("leaker"))
    leaking = start(*cgroup.prefix, LEAKER, 10000, 300, "busy")

    finding = node.sample(FINDING, line=LEAK_LINE, kind="live", function="leak")
    assert finding.labels["job_id"].startswith(f"{leaking.pid}-")
    node.event("verdict", pid=steady.pid, verdict="steady")
    assert {event["pid"] for event in node.logged("job_found")} == {steady.pid, leaking.pid}
    assert [event["pid"] for event in node.logged("probes_on")] == [leaking.pid]
    assert (steady.patched_bytes(), outside.patched_bytes()) == (0, 0)
    assert leaking.patched_bytes("/ld-linux") == 1

    by_hand = trace(leaking).until_explained()
    assert by_hand["findings"][0]["id"] == finding.labels["id"]
    assert node.logged("verdict", pid=steady.pid, verdict="growing") == []
    assert node.logged("verdict", pid=leaking.pid, verdict="steady") == []
    named = [event["finding"] for event in node.logged("verdict") if event["finding"]]
    assert {finding["line"] for finding in named} - {None} == {LEAK_LINE}
    page = node.page()
    assert "busy" not in page and "memset" not in page


def test_probes_go_when_the_growth_is_over(agent, cgroup, start):
    node = agent(*matching("python*"))
    job = start(*cgroup.prefix, sys.executable, GROWTH, "comes_back")
    node.sample(FINDING)
    job.tell()
    node.event("probes_off")
    wait_until(lambda: job.patched_bytes() == 0, "the breakpoints to go")
    assert node.series(FINDING) == []
    for table in ["blocks", "mappings", "totals"]:
        node.sample("memtrace_map_entries", 0, table=table)


def test_a_leak_in_a_job_that_has_been_still_is_found(agent, cgroup, start):
    job = start(*cgroup.prefix, "/usr/bin/python3", GROWTH, "on_request")
    node = agent(*matching("python3"))
    node.event("verdict", verdict="steady")
    time.sleep(12)
    assert node.logged("probes_on") == []
    job.tell()
    node.sample(FINDING, line=marked_line(GROWTH, "heap"))


def test_workers_belong_to_the_job_of_their_parent(agent, cgroup, start):
    node = agent(*matching("sh,leaker"))
    jobs = [start(*cgroup.prefix, "sh", "-c", f"{LEAKER} 1 0 & " * 3 + "wait") for _ in range(6)]
    wait_until(
        lambda: [s.value for s in node.series("memtrace_job_processes")] == [4] * 6, "the workers"
    )
    assert {event["pid"] for event in node.logged("job_found")} == {job.pid for job in jobs}


def test_a_job_that_dies_at_rest_leaves_a_dump(agent, cgroup, limited, start):
    node = agent(*matching("python3"))
    job = start(*limited(100 << 20), "/usr/bin/python3", JOBS / "endings.py")
    node.event("verdict", verdict="steady")
    job.tell("spike")
    ended = node.event("job_ended", end="cgroup-oom", cause="spike")
    line = marked_line(JOBS / "endings.py", "spike")
    assert replay(ended["recording"])["post_mortem"]["death"]["site"]["line"] == line
    node.sample("memtrace_oom_kills_total", 1, limit="cgroup")
    node.sample("memtrace_job_oom_kill_timestamp_seconds", line=line)


def test_labels_and_grouping(agent, cgroup, start):
    pod = cgroup.child(
        f"kubepods-pod{POD.replace('-', '_')}.slice/cri-containerd-{CONTAINER}.scope"
    )
    step = cgroup.child("slurm/uid_0/job_4711/step_0")
    name = 'a"b\\c\n\033[2J'
    start(*pod.prefix, LEAKER, 1, 0, env={"HOSTNAME": name})
    for _ in range(3):
        start(*step.prefix, LEAKER, 1, 0)
    node = agent(*matching("leaker"))

    labels = node.sample("memtrace_job_processes", 1, pod_uid=POD).labels
    assert (labels["container_id"], labels["user"]) == (CONTAINER[:12], "root")
    assert labels["pod_name"] == r'a"b\c\x0a\x1b[2J'
    node.sample("memtrace_job_processes", 3, slurm_job=4711)
    assert len(node.logged("job_found")) == 2


def test_a_descendant_that_leaves_the_cgroup_is_left_alone(agent, cgroup, start):
    inner, outer = cgroup.child("inner"), cgroup.child("outer")
    script = f'"$@" {LEAKER} 1 0 & {LEAKER} 1 0; :'
    start(*inner.prefix, "sh", "-c", script, "sh", *outer.prefix).expect("READY")
    node = agent(*matching("sh"), within=inner)
    node.event("verdict", verdict="steady")
    assert node.sample("memtrace_job_processes").value == 2


def test_a_cgroup_of_v2_confines_it_too(agent, start):
    own = Path("/proc/self/cgroup").read_text().split("0::/")[-1].strip()
    if not Path("/sys/fs/cgroup/unified").exists():
        pytest.skip("there is no second hierarchy, so the other tests are on v2 already")
    unified = Cgroup(Path("/sys/fs/cgroup/unified", own, f"memtrace-test-{os.getpid()}"))
    try:
        inside, _ = start(*unified.prefix, LEAKER, 1, 0), start(LEAKER, 1, 0)
        node = agent(*matching("leaker"), within=unified)
        node.sample("memtrace_job_processes")
        assert [event["pid"] for event in node.logged("job_found")] == [inside.pid]
    finally:
        unified.remove()


@pytest.mark.core
@pytest.mark.skipif(not os.environ.get("MEMTRACE_GUEST"), reason="it watches a whole machine")
def test_unconfined(agent, start):
    node = agent(*matching("leaker"), within=None)
    job = start(LEAKER, 1 << 20, 3)
    node.sample(FINDING, line=LEAK_LINE)
    job.kill()
    assert replay(node.event("job_ended")["recording"])["verdict"] == "growing"
    assert len(node.logged("job_found")) == 1


def test_a_job_in_its_own_namespaces(agent, cgroup, start, public):
    script = f"""mount -t tmpfs none {public} && cp /usr/bin/python3 {GROWTH} {public} &&
        exec {public}/python3 {public}/growth.py heap"""
    node = agent(*matching("python3"))
    start(*cgroup.prefix, "unshare", "-mpf", "--mount-proc", "sh", "-c", script)
    node.sample(FINDING, file=public / "growth.py", line=marked_line(GROWTH, "heap"))
    assert not (public / "python3").exists()


def test_a_gpu_leak_shows_under_its_device(agent, cgroup, start, stand_in):
    job = JOBS / "gpu_loop.py"
    environment = {**stand_in, "LD_PRELOAD": str(BUILD / "tests/cuda/libcudart.so")}
    node = agent(env=stand_in)
    start(*cgroup.prefix, sys.executable, job, "two", env=environment)
    node.sample(FINDING, resource="gpu:0", space="cuda-tensor", line=marked_line(job, "second"))
    node.sample(FINDING, resource="gpu:1", space="cuda-tensor", line=marked_line(job, "loss"))
    node.sample("memtrace_memory_time_to_limit_seconds", resource="gpu:0")


def test_one_job_cannot_fill_the_tables(agent, cgroup, start):
    node = agent(*matching("leaker"), "--overhead", 100, "--host-overhead", 100)
    start(*cgroup.prefix, LEAKER, 1000, 4000)
    wait_until(lambda: node.sample("memtrace_dropped_total", what="blocks").value, "drops", 0.5)
    other = start(*cgroup.prefix, LEAKER, 1 << 20, 3)
    node.sample(FINDING, line=LEAK_LINE, job_id=node.event("job_found", pid=other.pid)["job_id"])
    assert node.sample("memtrace_map_entries", table="blocks").value <= 32768 + 8


def test_the_units_capabilities_are_enough_and_users_see_only_their_own(
    agent, cgroup, start, public
):
    unit = (ROOT / "deploy/memtrace.service").read_text()
    names = unit.split("CapabilityBoundingSet=")[1].splitlines()[0].lower().split()
    kept = ",".join(f"+{name.removeprefix('cap_')}" for name in names)
    node = agent(*matching("python3"), prefix=["setpriv", "--nnp", f"--bounding-set=-all,{kept}"])
    program, job = shutil.copy(BUILD / "memtrace", public), shutil.copy(GROWTH, public)
    os.utime(job, (0, 0))
    theirs = start(*cgroup.prefix, *NOBODY, "/usr/bin/python3", job, "heap", cwd="/")
    start(*cgroup.prefix, "/usr/bin/python3", job, "idle")
    node.sample(FINDING, user="nobody", line=marked_line(GROWTH, "heap"))
    theirs.process.send_signal(signal.SIGTERM)
    node.event("job_ended")
    paths = {entry["user"]: entry["recording"] for entry in node.jobs()}

    def as_nobody(*command):
        return subprocess.run([*NOBODY, *command], capture_output=True, text=True)

    listing = as_nobody(program, "jobs", "--state-dir", node.state).stdout
    assert paths["nobody"] in listing and paths["root"] not in listing
    assert f"growth.py:{marked_line(GROWTH, 'heap')}" in listing
    assert "kept.append(bytearray" in as_nobody(program, "report", paths["nobody"]).stdout
    assert "Permission denied" in as_nobody(program, "report", paths["root"]).stderr
    for command in [["rm", "-f"], ["truncate", "-s0"], ["chmod", "666"]]:
        assert as_nobody(*command, paths["nobody"]).returncode == 1
