"""What a user without privileges gets: all but the stacks."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import (
    JOBS,
    MEMTRACE,
    NO_CAPABILITIES,
    NOBODY,
    Child,
    Tracer,
    host_of,
    replay,
    run_memtrace,
    wait_until,
)
from truth import Leak, real_findings

PYTHON = "/usr/bin/python3"


@pytest.fixture
def home(public):
    """A folder of nobody's, with memtrace and the jobs in it."""
    for path in [MEMTRACE, JOBS / "plain_leak.py", JOBS / "endings.py"]:
        shutil.copy(path, public)
    os.chown(public, 65534, 65534)
    return public


@pytest.fixture
def attach(children, home):
    def attach(target, *args, prefix=(), **options):
        program = [*prefix, *NOBODY, home / "memtrace"]
        children.append(Tracer(target.pid, *args, program=program, cwd=home, **options))
        children[-1].next_report()
        return children[-1]

    return attach


def holders(report):
    return [(finding["held_by"] or {}).get("path") for finding in real_findings(report)]


def dump_in(folder):
    (path,) = folder.glob("memtrace-*.mtrace")
    return replay(path)


@pytest.mark.core
def test_each_holder_gets_its_rate_and_the_recording_has_the_mode(start, attach, home):
    target = start(*NOBODY, PYTHON, home / "plain_leak.py", "two", 4, cwd=home)
    target.tell()
    with open(home / "errors", "w") as errors:
        tracer = attach(target, "-o", "kept.mtrace", truth=Leak(), stderr=errors)
    tracer.until(lambda r: holders(r)[:2] == ["__main__.kept", "__main__.smaller"])
    report = tracer.stop()
    rates = [finding["bytes_per_s"] for finding in report["findings"][:2]]
    assert rates == pytest.approx([3e6, 1e6], rel=0.3)
    assert (report["mode"], report["overhead"]["links"]) == ("no-probes", "none")
    assert report["findings"][0]["kind"] == "live" and report["waiting_for"] is None
    assert host_of(report)["seconds_to_limit"] and target.patched_bytes() == 0
    (line,) = (home / "errors").read_text().splitlines()
    assert f"`sudo {home}/memtrace -p {target.pid}`" in line
    replayed = replay(home / "kept.mtrace")
    assert (replayed["mode"], replayed["findings"]) == ("no-probes", report["findings"])


@pytest.mark.parametrize("kind", ["filling", "shared"])
def test_kinds_that_are_no_heap(start, attach, home, kind):
    target = start(*NOBODY, PYTHON, home / "plain_leak.py", kind, 3, cwd=home)
    target.tell()
    top = attach(target, truth=Leak()).until(real_findings)["findings"][0]
    assert (top["kind"], top["bytes_per_s"]) == (kind, pytest.approx(3e6, rel=0.3))


@pytest.mark.parametrize("where", ["main", "worker"])
def test_an_oom_kill_is_inferred_and_leaves_a_dump(start, attach, home, limited, cgroup, where):
    command = [*limited(1 << 30), *NOBODY, PYTHON, home / "plain_leak.py", where, 5]
    target = start(*command, cwd=home)
    tracer = attach(target)
    target.tell()
    tracer.until(lambda r: "__main__.kept" in holders(r))
    limit_bytes = (cgroup.own_bytes() >> 20) + 20 << 20
    limited(limit_bytes)
    tracer.final()
    dump = dump_in(home)
    death = dump["post_mortem"]["death"]
    assert (death["end"], death["inferred"]) == ("cgroup-oom", True)
    assert (death["pid"] == target.pid, death["limit_bytes"]) == (where == "main", limit_bytes)
    assert (dump["post_mortem"]["cause"], holders(dump)[0]) == ("growth", "__main__.kept")
    assert "inferred" in dump["post_mortem"]["summary"]


def test_without_the_cgroups_count_an_oom_kill_is_unknown(start, attach, home, limited):
    target = start(*limited(100 << 20), *NOBODY, PYTHON, home / "endings.py", cwd=home)
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"]
    tracer = attach(target, prefix=hide)
    target.tell("spike")
    post_mortem = tracer.final()["post_mortem"]
    assert (post_mortem["death"]["end"], post_mortem["cause"]) == ("unknown", "unknown")
    assert "is unknown" in post_mortem["summary"]


@pytest.mark.parametrize("how, number", [("kill", signal.SIGKILL), ("segv", signal.SIGSEGV)])
def test_a_neighbours_oom_kill_is_not_the_jobs(start, attach, home, limited, how, number):
    prefix = limited(100 << 20)
    target, neighbour = (start(*prefix, *NOBODY, PYTHON, home / "endings.py") for _ in range(2))
    tracer = attach(target)
    neighbour.tell("spike")
    assert neighbour.process.wait() == -signal.SIGKILL
    since_s = tracer.until(lambda r: tracer.lines.empty())["elapsed_s"]
    tracer.until(lambda r: r["elapsed_s"] > since_s + 2.5)
    target.tell(how)
    death = tracer.final()["post_mortem"]["death"]
    assert (death["end"], death["signal"]) == ("signal", number)


@pytest.mark.core
@pytest.mark.parametrize(
    "command, status",
    [(["sh", "-c", "sleep 1; exit 7"], 7), (["true"], 0), (["/nowhere"], 127), (["/"], 126)],
)
def test_a_started_command_keeps_its_status(children, home, command, status):
    children.append(Child([*NOBODY, home / "memtrace", "--", *command], cwd=home))
    assert children[-1].process.wait() == status


def test_root_can_ask_for_it_and_is_told_nothing_of_sudo(start):
    target = start(PYTHON, JOBS / "endings.py")
    result = run_memtrace("-p", target.pid, "--no-probes", "--json", "--duration", 1)
    assert (json.loads(result.stdout)["mode"], result.stderr) == ("no-probes", "")


def test_root_without_bpf_gets_the_reason(start):
    target = start(*NO_CAPABILITIES, PYTHON, JOBS / "endings.py")
    result = run_memtrace("-p", target.pid, "--json", "--duration", 1, prefix=NO_CAPABILITIES)
    assert json.loads(result.stdout)["mode"] == "no-probes"
    assert "cannot load BPF" in result.stderr and "sudo" not in result.stderr


def test_another_users_job_takes_sudo(start, home):
    command = [*NOBODY, home / "memtrace", "-p", start(PYTHON, JOBS / "endings.py").pid]
    with open(home / "errors", "w") as errors:
        assert Child(command, stderr=errors).process.wait() == 1
    assert f"`sudo {home}/memtrace`" in (home / "errors").read_text()


@pytest.mark.core
def test_under_yama(start, attach, children, home):
    if not os.environ.get("MEMTRACE_GUEST"):
        pytest.skip("it changes a setting of the kernel, so it runs only under QEMU")
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text("1")
    job = [PYTHON, home / "plain_leak.py", "main", 2]
    target = start(*NOBODY, *job, cwd=home)
    target.tell()
    report = attach(target).until(lambda r: r["verdict"] == "growing")
    assert host_of(report)["growth_bytes_per_s"] > 0 and holders(report) == []
    assert "memtrace -- COMMAND" in " ".join(report["notes"])
    doctor = [*NOBODY, home / "memtrace", "doctor", "--no-probes", "-p", str(target.pid)]
    assert "ptrace_scope=1" in subprocess.run(doctor, capture_output=True, text=True).stdout
    target.kill()

    reports = home / "reports"
    command = [*NOBODY, home / "memtrace", "--json", "--report-file", reports, 1, "--", *job]
    children.append(Child(command, cwd=home))
    children[-1].expect("READY")
    children[-1].tell()
    wait_until(lambda: '"path":"__main__.kept"' in reports.read_text(), "the holder", 1)
