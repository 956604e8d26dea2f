"""Each way of installing memtrace gives one that diagnoses a leak, away from the checkout."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from harness import BUILD, PROGRAMS, ROOT, Child, marked_line, run_memtrace

pytestmark = pytest.mark.shipped


def make(*args):
    subprocess.run(
        ["make", "-s", f"BUILD={os.path.relpath(BUILD, ROOT)}", *args], cwd=ROOT, check=True
    )


@pytest.fixture
def diagnose(start, children):
    def diagnose(*command):
        target = start(PROGRAMS / "leaker", 3000, 300, "busy")
        children.append(
            tracer := Child([*command, "-p", target.pid, "--json", "--duration", 100, 1], cwd="/")
        )
        while not (report := json.loads(tracer.read()))["findings"]:
            assert not report["final"]
        assert report["findings"][0]["site"]["line"] == marked_line(
            ROOT / "tests/programs/leaker.c"
        )
        os.killpg(tracer.pid, signal.SIGINT)

    return diagnose


def test_make_install(diagnose, tmp_path):
    make("install", f"DESTDIR={tmp_path}/a b", "PREFIX=/opt/tools")
    prefix = tmp_path / "a b/opt/tools"
    unit = (prefix / "lib/systemd/system/memtrace.service").read_text()
    assert "ExecStart=/opt/tools/bin/memtrace agent" in unit
    diagnose(prefix / "bin/memtrace")


def test_the_debian_package(diagnose, tmp_path):
    make("deb")
    (package,) = BUILD.glob(f"memtrace_{run_memtrace('--version').stdout.split()[1]}_amd64.deb")
    # A copy of the machine's list of packages, against which dpkg checks the dependencies.
    for folder in ["info", "updates"]:
        (tmp_path / "var/lib/dpkg" / folder).mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", tmp_path / "var/lib/dpkg")
    shutil.copy("/var/lib/dpkg/info/format", tmp_path / "var/lib/dpkg/info")
    install = [
        "dpkg",
        f"--root={tmp_path}",
        "--log=/dev/null",
        "--force-script-chrootless",
        "-i",
        package,
    ]
    subprocess.run(install, check=True, capture_output=True)
    assert (tmp_path / "etc/memtrace/agent.conf").exists()
    diagnose(tmp_path / "usr/bin/memtrace")


def test_the_static_build_in_an_empty_root(diagnose, tmp_path):
    shutil.copy(BUILD / "memtrace-static", tmp_path)
    for name in ["proc", "sys"]:
        (tmp_path / name).mkdir()
    script = 'mount --rbind /proc "$0/proc" && mount --rbind /sys "$0/sys" && exec chroot "$0" "$@"'
    diagnose("unshare", "-m", "sh", "-c", script, tmp_path, "/memtrace-static")


def test_the_man_page_has_every_option():
    command = ["man", "--warnings", "-l", ROOT / "docs/memtrace.1"]
    page = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "MANWIDTH": "200"}
    )
    if "minimized" in page.stdout:
        pytest.skip("this system's man is a placeholder")
    assert page.stderr == ""
    assert [
        o for o in re.findall(r"--[a-z-]+", run_memtrace("--help").stdout) if o not in page.stdout
    ] == []


@pytest.mark.parametrize(
    "line, expected",
    [
        ("do", "doctor"),
        ("--fail", "--fail-on-growth"),
        ("agent --keep", "--keep-age --keep-size"),
        ("report a --format h", "html"),
    ],
)
def test_completion(line, expected):
    script = """. deploy/memtrace.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _memtrace "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
    command = ["bash", "-c", script, "bash", BUILD / "memtrace", *line.split()]
    assert subprocess.check_output(command, cwd=ROOT, text=True).strip() == expected
