"""Whatever holds memtrace up, the job gets its speed back and its death is recorded."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fleet import FINDING, matching
from harness import (
    BUILD,
    JOBS,
    MEMTRACE,
    PATIENCE_S,
    PROGRAMS,
    ROOT,
    helpers,
    marked_line,
    replay,
    run_memtrace,
    wait_until,
)

SPRINTER, LEAKER = PROGRAMS / "sprinter", PROGRAMS / "leaker"
LINE = marked_line(ROOT / "tests/programs/sprinter.c")
MODES = pytest.mark.parametrize("mode", ["pid", "agent"])


@pytest.fixture
def full_pipe():
    """Both ends of a pipe that has no room. Only the test can read it."""
    ours, theirs = os.pipe()
    os.write(theirs, b"\n" * fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, 4096))
    with open(ours) as source, open(theirs, "w") as sink:
        yield source, sink


@pytest.fixture
def launch(cgroup, public, children):
    """Start memtrace on a job in the test's cgroup, with its output where the test says."""
    started = []

    def launch(mode, job, *args, **options):
        agent = ["agent", "--config", "/dev/null", "--listen", "127.0.0.1:0", "--state-dir", public]
        agent += ["--cgroup", cgroup.folder, *matching("sprinter, leaker")]
        command = [MEMTRACE, *(agent if mode == "agent" else ["-p", job.pid, "--json", 0.2]), *args]
        options.setdefault("stdout", subprocess.DEVNULL)
        started.append(subprocess.Popen(list(map(str, command)), cwd=public, **options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()


def check_sprint(job):
    """The job measures in its own CPU time, so a slow machine does not add to it."""
    job.tell()
    slowed_s = float(job.expect("UNPROBED"))
    print(f"slowed for {slowed_s} s")
    assert 0 < slowed_s < 2


@MODES
def test_a_blocked_pipe(launch, cgroup, start, public, full_pipe, mode):
    job = start(*cgroup.prefix, SPRINTER)
    tracer = launch(mode, job, stdout=full_pipe[1])
    job.expect("PROBED")
    check_sprint(job)
    job.kill()

    wait_until(lambda: not helpers(tracer.pid, "memtrace-reader"), "the job's end", 0.1)
    tracer.terminate()
    assert tracer.wait(PATIENCE_S) == 0
    (dump,) = public.rglob("*.mtrace")
    assert [death["signal"] for death in replay(dump)["deaths"]] == [signal.SIGKILL]


def test_a_final_report_that_nobody_takes_is_saved(launch, cgroup, start, public, full_pipe):
    job = start(*cgroup.prefix, SPRINTER)
    tracer = launch("pid", job, stdout=full_pipe[1], stderr=subprocess.PIPE, text=True)
    job.expect("PROBED")
    tracer.terminate()
    assert tracer.wait(PATIENCE_S) == 0
    (dump,) = public.glob("*.mtrace")
    assert str(dump) in tracer.stderr.read()
    assert replay(dump)["ending"] == "interrupted"
    assert job.patched_bytes() == 0


def test_reports_are_dropped_and_counted_and_the_final_one_is_waited_for(
    launch, cgroup, start, full_pipe
):
    job = start(*cgroup.prefix, SPRINTER)
    tracer = launch("pid", job, "--duration", 25, stdout=full_pipe[1])
    full_pipe[1].close()
    job.expect("PROBED")
    wait_until(lambda: not job.patched_bytes(), "the end of the duration", 0.2)
    assert tracer.poll() is None
    *earlier, final = [json.loads(line) for line in full_pipe[0] if line.strip()]
    assert (tracer.wait(PATIENCE_S), final["ending"]) == (0, "duration")
    assert final["findings"][0]["site"]["line"] == LINE
    assert 0 < final["dropped"]["reports"] <= 25 / 0.2 - len(earlier)


@MODES
@pytest.mark.parametrize("stopped", ["memtrace", "memtrace-reader"])
def test_hot_probes_come_off_by_themselves(launch, cgroup, start, mode, stopped):
    job = start(*cgroup.prefix, SPRINTER)
    tracer = launch(mode, job)
    job.expect("PROBED")
    (pid,) = helpers(tracer.pid, stopped) or [tracer.pid]
    os.kill(pid, signal.SIGSTOP)
    check_sprint(job)


def test_a_finding_keeps_its_line_when_the_heap_gets_too_busy(start, trace):
    job = start(SPRINTER)
    tracer = trace(job)
    began_s = tracer.until_explained(12)["elapsed_s"]
    check_sprint(job)
    tracer.until(lambda report: report["findings"] and report["findings"][0]["estimated"])
    for report in tracer.reports:
        if report["elapsed_s"] >= began_s:
            assert [finding["site"]["line"] for finding in report["findings"][:1]] == [LINE]


def test_after_a_pause_it_says_so_and_traces_on(start, trace):
    job = start(SPRINTER)
    tracer = trace(job, "--exact")
    job.expect("PROBED")
    tracer.process.send_signal(signal.SIGSTOP)
    check_sprint(job)
    tracer.process.send_signal(signal.SIGCONT)
    tracer.until(lambda report: "came off by themselves" in " ".join(report["notes"]))
    assert tracer.until_explained()["findings"][0]["site"]["line"] == LINE


@pytest.mark.parametrize("failure", [signal.SIGKILL, signal.SIGSTOP], ids=["crash", "hang"])
def test_the_trace_outlives_its_reader(start, trace, failure):
    tracer = trace(start(SPRINTER), expects_restarts=True)
    before = tracer.until_explained()
    (reader,) = helpers(tracer.pid, "memtrace-reader")
    os.kill(reader, failure)
    noted_s = tracer.until(lambda r: "was restarted" in " ".join(r["notes"]))["elapsed_s"]
    after = tracer.until(lambda r: r["elapsed_s"] > noted_s + 10 and r["findings"])
    assert after["findings"][0]["id"] == before["findings"][0]["id"]
    assert after["resources"][0]["used_bytes"] > before["resources"][0]["used_bytes"] + 20e6
    assert not Path(f"/proc/{reader}").exists()
    assert tracer.stop()["verdict"] == "growing"


def test_a_reader_that_keeps_failing_leaves_the_totals(start, trace):
    def note_after_a_kill():
        for reader in helpers(tracer.pid, "memtrace-reader"):
            if len(killed) < 4:
                killed.add(reader)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(reader, signal.SIGKILL)
        return "only its totals" in " ".join(tracer.next_report()["notes"])

    job, killed = start(SPRINTER), set()
    tracer = trace(job, expects_restarts=True)
    wait_until(note_after_a_kill, "the reader to give up the job's code")
    host = tracer.until(lambda report: report["verdict"] == "growing")["resources"][0]
    assert host["growth_bytes_per_s"] > 1e6
    assert job.patched_bytes() == 0


def test_a_death_is_recorded_though_the_reader_hangs(start, trace, tmp_path):
    job = start(SPRINTER)
    tracer = trace(job, expects_restarts=True)
    (reader,) = helpers(tracer.pid, "memtrace-reader")
    os.kill(reader, signal.SIGSTOP)
    job.process.send_signal(signal.SIGSEGV)
    assert tracer.final()["post_mortem"]["death"]["signal"] == signal.SIGSEGV
    assert len(list(tmp_path.glob("*.mtrace"))) == 1


def test_the_agent_goes_on_with_the_other_jobs(agent, cgroup, start):
    node = agent(*matching("sprinter, leaker"))
    first = start(*cgroup.prefix, SPRINTER)
    node.sample(FINDING, line=LINE)
    (reader,) = helpers(node.pid, "memtrace-reader")
    os.kill(reader, signal.SIGSTOP)
    start(*cgroup.prefix, LEAKER, 1 << 20, 3)
    node.sample(FINDING, function="leak")
    wait_until(lambda: reader not in helpers(node.pid, "memtrace-reader"), "a new reader", 0.2)
    first.kill()
    notes = replay(node.event("job_ended")["recording"])["notes"]
    assert any("was restarted" in note for note in notes)


def test_nvml_that_hangs_holds_nothing_up(start, trace, stand_in):
    environment = {**stand_in, "LD_PRELOAD": str(BUILD / "tests/cuda/libcudart.so")}
    tracer = trace(
        start(sys.executable, JOBS / "gpu_loop.py", "loss", env=environment), env=stand_in
    )
    tracer.until(lambda report: len(report["resources"]) > 1)
    Path(stand_in["STAND_IN_STATE"], "hangs").touch()
    tracer.until(lambda report: "NVML does not answer" in " ".join(report["notes"]))
    tracer.until(lambda r: any(f["space"] == "cuda-tensor" and f["site"] for f in r["findings"]))
    tracer.stop()


def test_a_full_disk_neither_ends_the_trace_nor_fails_the_command(children, tmp_path):
    options = ["--report-file", "/dev/full", 0.1]
    result = run_memtrace(*options, "--", "sleep", 3, cwd=tmp_path)
    assert result.returncode == 0 and result.stderr.count("No space left") == 1
    (dump,) = tmp_path.glob("*.mtrace")
    assert replay(dump)["post_mortem"]["death"]["exit_status"] == 0


def test_the_supervisors_death_takes_the_probes_along(start, trace):
    job = start(SPRINTER)
    tracer = trace(job, expects_restarts=True)
    job.expect("PROBED")
    os.kill(*helpers(tracer.pid, "memtrace-super"), signal.SIGKILL)
    tracer.until(lambda report: report["final"])
    assert tracer.process.wait(PATIENCE_S) == 1
    wait_until(lambda: job.patched_bytes() == 0, "the breakpoints to go")
