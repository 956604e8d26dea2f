"""No harm over many attaches, and no creep in the agent. `make soak` runs them at full length."""

import contextlib
import os
import random
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from fleet import matching
from harness import PROGRAMS, Tracer, run_memtrace, wait_until
from meter import Meter

IS_FULL = bool(os.environ.get("MEMTRACE_SOAK"))
# For each of the four cases.
CYCLES, KILLS = (250, 50) if IS_FULL else (2, 2)
CHURN_S, PROCESSES = (1800, 10_000) if IS_FULL else (20, 200)
SEEDS = 4


def open_files(pid):
    """Those of all memtrace's processes."""
    names = []
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        for descriptor in Path(f"/proc/{process.pid}/fd").glob("*"):
            with contextlib.suppress(FileNotFoundError):
                names.append(os.readlink(descriptor))
    return names


@pytest.mark.shipped  # ASan holds on to freed memory
def test_the_agent_stays_flat_under_short_lived_processes(agent, cgroup, start):
    def settled():
        wait_until(
            lambda: len(node.logged("job_ended")) == len(node.logged("job_found")) - 1,
            "the jobs to end",
            0.5,
        )
        node.sample("memtrace_map_entries", 2, table="members")
        return wait_until(levels_at_rest, "the parent to rest", 1)

    def levels_at_rest():
        """Probes may come at any moment, and dead children stay until the job's next sample."""
        before = [len(node.logged(name, pid=parent.pid)) for name in ["probes_on", "probes_off"]]
        time.sleep(2)
        entries = sum(sample.value for sample in node.series("memtrace_map_entries"))
        descriptors = min((open_files(node.pid) for _ in range(20)), key=len)
        levels = Meter(node.pid).anonymous_mib(), len(descriptors), entries
        processes = len({name for name in descriptors if name.endswith("/statm")})
        time.sleep(2)
        wakes = len(node.logged("probes_on", pid=parent.pid))
        return before == [wakes, wakes] and entries == processes == 2 and levels

    def churn(count, seconds):
        """Half are jobs of their own, some of which crash, and half are one job's children."""
        began, running = time.monotonic(), []
        for number in range(count // 2):
            lifetime = chance.choice([0.05, 0.3, 0.3, 1, 4])
            script = f"sleep {lifetime}; kill -{chance.choice(['TERM', 'KILL', '0'])} $$"
            running = [process for process in running if process.poll() is None]
            running.append(subprocess.Popen([*cgroup.prefix, "sh", "-c", script]))
            parent.tell(str(lifetime))
            time.sleep(max(began + seconds * 2 * (number + 1) / count - time.monotonic(), 0))
        for process in running:
            process.wait()
        time.sleep(5)
        return settled()

    chance = random.Random(1)
    node = agent(*matching("sh, bash"), "--keep-size", "20MB")
    script = "sleep 1d & echo READY; while read time; do sleep $time & done"
    parent = start(*cgroup.prefix, "bash", "-c", script)
    parts = 6 if IS_FULL else 2
    levels = [churn(-(-PROCESSES // parts) + 1, CHURN_S / parts) for _ in range(parts)]
    print(f"{len(node.logged('job_found'))} jobs; MiB, descriptors and entries: {levels}")
    assert len(node.logged("job_found")) > PROCESSES / 50
    assert levels[-1][0] < levels[0][0] + 3
    # A job keeps the files of its code open once it has had probes.
    assert levels[-1][1] <= levels[0][1] + 4
    assert levels[-1][2] == levels[0][2]
    node.stop()


@pytest.mark.parametrize(
    "mode",
    ["--exact --links session", "--exact --links multi", "--exact --links perf", "--overhead 100"],
)
def test_attaches_and_kills_change_no_result(start, children, tmp_path, mode):
    target = start(PROGRAMS / "torture", PROGRAMS / "libplugin.so")
    expected = {target.read() for _ in range(2 * SEEDS)}
    assert len(expected) == SEEDS
    chance, rounds = random.Random(mode), 0
    for is_killed in chance.sample([False] * CYCLES + [True] * KILLS, CYCLES + KILLS):
        if is_killed:
            children.append(
                tracer := Tracer(target.pid, *mode.split(), "--duration", 0.4, cwd=tmp_path)
            )
            wait_until(lambda t=tracer: target.patched_bytes() or not t.is_running(), "a probe")
            time.sleep(chance.uniform(0, 0.5))
            tracer.kill()
        else:
            result = run_memtrace("-p", target.pid, *mode.split(), "--duration", 0.2, cwd=tmp_path)
            assert (result.returncode, result.stderr) == (0, "")
        for library in ["/libc.so", "/ld-linux"]:
            wait_until(lambda name=library: target.patched_bytes(name) == 0, "the probes to go")
        results = [*target.said(), target.read()]
        assert set(results) <= expected
        rounds += len(results)
    print(f"{CYCLES} detaches, {KILLS} kills and {rounds} identical rounds")
