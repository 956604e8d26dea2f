"""Options, errors and output, as a user meets them."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MEMTRACE, NOBODY, PROGRAMS, run_memtrace

IDLE = PROGRAMS / "every_function"


def check_error(result, status, what, remedy):
    first, second = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (status, "")
    assert first.startswith("memtrace: ") and what in first
    assert remedy in second


@pytest.mark.parametrize(
    "args, what, remedy",
    [
        ("-p train.py", "'train.py'", "whole number"),
        ("-p 0", "from 1 to", "whole number"),
        ("-p 5 -p 6", "twice", "descendants"),
        ("-p", "needs a value", "--help"),
        ("-p 5 --fast", "no option --fast", "--help"),
        ("-p 5 --duration soon", "'soon'", "90s"),
        ("-p 5 --overhead 0", "above 0", "2%"),
        ("-p 5 --links best", "'best'", "perf"),
        ("-p 5 1 2 3", "too many", "--help"),
    ],
)
def test_usage_errors(args, what, remedy):
    check_error(run_memtrace(*args.split()), 2, what, remedy)


TRAINER = """\
import ctypes, os, sys, time
ctypes.CDLL(sys.argv[1])
kept = bytearray(b"x") * (100 << 20)
if os.fork():
    print("READY", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("args", [[], ["--json"], ["inspect"]])
def test_without_a_pid_the_users_jobs_are_listed(start, public, args):
    # The list goes by a library's name, and a user that nothing else has sees only these jobs.
    library = shutil.copy(PROGRAMS / "libplugin.so", public / "libtorch_cpu.so")
    (public / "train.py").write_text(TRAINER)
    uid = 200_000 + os.getpid()
    user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    job = start(*user, "/usr/bin/python3", public / "train.py", library, "\033[2J")
    start(*user, "/usr/bin/python3", "-uc", "print('READY'); input()")
    start(*NOBODY, "/usr/bin/python3", public / "train.py", library)
    result = run_memtrace(*args, env={**os.environ, "SUDO_UID": str(uid), "SUDO_GID": str(uid)})
    what, remedy, _, title, _, row = result.stderr.splitlines()
    assert (result.returncode, result.stdout, title) == (2, "", "Your training jobs:")
    assert "no process" in what and " -p " in remedy and "sudo" not in remedy
    pid, size, unit, processes, *command = row.split()
    assert (int(pid), unit, processes) == (job.pid, "MiB", "2") and 100 <= float(size) < 115
    assert command == ["python3", "train.py", str(library), r"\x1b[2J"]


def test_help():
    result = run_memtrace("--help")
    assert (result.returncode, result.stderr) == (0, "")
    assert "--duration" in result.stdout


def test_a_missing_pid():
    check_error(run_memtrace("-p", 1 << 22), 1, "there is no process 4194304", "pgrep")


def test_a_thread_id(start):
    target = start(PROGRAMS / "leaker", 1, 0, "thread")
    (thread,) = set(os.listdir(f"/proc/{target.pid}/task")) - {str(target.pid)}
    check_error(run_memtrace("-p", thread), 1, f"a thread of process {target.pid}", "pid of that")


@pytest.mark.parametrize("can_read_target", [False, True])
def test_no_privileges(start, can_read_target):
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    target = start(*drop, IDLE) if can_read_target else start(IDLE)
    check_error(run_memtrace("-p", target.pid, "--exact", prefix=drop), 1, "cannot", "sudo")


def test_no_btf(start):
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "sh"]
    result = run_memtrace("-p", start(IDLE).pid, "--exact", prefix=hide)
    check_error(result, 1, "no BTF", "CONFIG_DEBUG_INFO_BTF")


def test_interval_count_and_report_file(start, tmp_path):
    path = tmp_path / "reports"
    path.write_text('{"final": "earlier"}\n')
    result = run_memtrace("-p", start(IDLE).pid, "--json", "--report-file", path, "1s", 2)
    reports = [json.loads(line) for line in path.read_text().splitlines()]
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert [report["final"] for report in reports] == ["earlier", False, True]
    assert reports[-1]["ending"] == "duration"


@pytest.mark.parametrize(
    "path, what", [("/dev/full", "No space left"), ("/no/such/folder", "cannot open")]
)
def test_reports_that_cannot_be_written(start, tmp_path, path, what):
    result = run_memtrace("-p", start(IDLE).pid, "--report-file", path, 0.2, 3, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("memtrace: ") and what in result.stderr.splitlines()[0]


@pytest.mark.parametrize(
    "is_terminal, no_colour, has_colour", [(1, "", True), (1, "1", False), (0, "", False)]
)
def test_colour(start, is_terminal, no_colour, has_colour):
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    command = [MEMTRACE, "-p", str(start(IDLE).pid), "--duration", "0.3"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": no_colour}
    subprocess.run(command, stdout=theirs, env=environment, check=True)
    output = os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"undecided" in output
    assert (b"\033[" in output) == has_colour


KEEPER = """\
import ctypes, sys, time
code = compile("kept = malloc(900_000)", sys.argv[1], "exec")
print("READY", flush=True)
while True:
    exec(code, {"malloc": ctypes.CDLL(None).malloc})
    time.sleep(0.05)
"""


def keeper_report(start, file_name, *args, user=()):
    target = start(*user, "/usr/bin/python3", "-c", KEEPER, file_name, cwd="/")
    result = run_memtrace("-p", target.pid, "--exact", "--duration", 1, *args)
    assert result.returncode == 0
    return result.stdout


def test_the_targets_names_stay_text(start):
    name = os.fsdecode(b'a\033[2J\n"\xff\xe2\x80\xae.py')
    spelled = r'a\x1b[2J\x0a"\xff\xe2\x80\xae.py'
    assert f"{spelled}:1 in <module>" in keeper_report(start, name)
    report = json.loads(keeper_report(start, name, "--json"))
    assert report["outstanding"][0]["site"]["file"] == spelled


@pytest.mark.parametrize("kind", ["readable", "private", "fifo", "device", "edited"])
def test_source_comes_only_from_files_that_the_target_may_read(start, kind):
    path = Path(f"/dev/shm/memtrace-test-{os.getpid()}")
    try:
        if kind == "fifo":
            os.mkfifo(path)
        elif kind == "device":
            path.symlink_to("/dev/zero")
        else:
            path.write_text("the first line\n")
            path.chmod(0o600 if kind == "private" else 0o644)
        if kind == "edited":
            os.utime(path, (2**32, 2**32))
        report = json.loads(keeper_report(start, path, "--json", user=NOBODY))
    finally:
        path.unlink()
    site = report["outstanding"][0]["site"]
    assert site["file"] == str(path)
    assert site.get("source") == ("the first line" if kind == "readable" else None)


def test_an_exec_is_followed(start, trace):
    script = f"import os; print('READY', flush=True); input(); os.execl('{IDLE}', 'after')"
    target = start(sys.executable, "-c", script)
    tracer = trace(target, "--exact")
    target.tell()
    target.expect("READY")
    tracer.until(lambda report: report["job"]["name"] == "after")
    target.tell()
    target.expect("DONE")
    assert tracer.stop()["outstanding"][0]["site"]["function"] == "by_mapped_realloc"
