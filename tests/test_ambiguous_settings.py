"""Settings that are valid but probably misread: they load, warn, and delete nothing."""

import os
import re
import signal
import time

import pytest
from harness import ROOT, run_memtrace

RELEASED = ROOT / "tests/fixtures/agent-0.1.0.conf"


def check(tmp_path, text, *args):
    (tmp_path / "conf").write_text(text)
    result = run_memtrace("agent", "--check", "--config", tmp_path / "conf", *args)
    assert result.returncode == 0, result.stderr
    return result


def test_the_released_settings_read_as_they_did(tmp_path):
    result = check(tmp_path, RELEASED.read_text())
    assert set(RELEASED.with_suffix(".check").read_text().splitlines()) <= set(
        result.stdout.splitlines()
    )
    assert re.findall(r"line (\d+): (\w+)", result.stderr) == [
        ("10", "ignore_users"),
        ("13", "min_age"),
        ("14", "overhead"),
        ("18", "keep_size"),
        ("19", "keep_age"),
    ]


@pytest.mark.parametrize(
    "line, reading",
    [
        ("keep_size = 2", "2 B"),
        ("keep_size = '2.5'", "2 B"),
        ("keep_size = 0", "0 B"),
        ("keep_size = 2.000 MiB", "2.0 MiB"),
        ("min_size = 512", "512 B"),
        ("keep_age = 14", "14s"),
        ("keep_age = 0", "0s"),
        ("keep_age = 1M", "60s"),
        ("keep_age = 6 m", "360s"),
        ("keep_age = 1M 2d", "172860s"),
        ("min_age = 5", "5s"),
        ("host_overhead = 0.04", "0.04%"),
        ("state_dir = /$HOME/state", "/$HOME/state"),
        ("ignore_users = alice bob", "the one pattern 'alice bob'"),
        ('only_users = "alice bob"', "the one pattern 'alice bob'"),
        ("only_users = alice:bob", "the one pattern 'alice:bob'"),
        ("only_users = !root", "the one pattern '!root'"),
        ("only_cgroups = /a/* /b/*, /c/*", "the patterns '/a/* /b/*' and '/c/*'"),
        ("match_libraries = lib{a,b}.so", "the patterns 'lib{a' and 'b}.so'"),
        ("ignore_commands = nvidia-* dcgm*", "the one pattern 'nvidia-* dcgm*'"),
        ("match_commands = python|julia", "the one pattern 'python|julia'"),
    ],
)
def test_a_warning_names_the_line_and_how_it_was_read(tmp_path, line, reading):
    warning, remedy = check(tmp_path, f"# Ours\n{line}\n").stderr.splitlines()
    assert warning.split(";")[0].endswith(f"conf, line 2: {line} was read as {reading}")
    assert remedy.startswith("  ")


@pytest.mark.parametrize(
    "line",
    [
        "keep_size = 2G",
        "keep_size = 2 B",
        "keep_size = 1.5 GB",
        "keep_size = 2147483648",
        "keep_age = 1209600",
        "keep_age = 1h30m",
        "keep_age = 90 MIN",
        "min_age = 5m",
        "min_age = 0",
        "min_size = 0",
        "overhead = 2",
        "overhead = 0.5%",
        "ignore_users = alice , bob, domain?users",
        "only_cgroups = /system.slice/*:cri-containerd:*",
        "match_commands = python* train.py*, python -m *",
    ],
)
def test_a_clear_value_gets_no_warning(tmp_path, line):
    assert check(tmp_path, line).stderr == ""


def test_the_value_that_applies_is_the_one_that_is_judged(tmp_path):
    assert check(tmp_path, "keep_age = 14", "--keep-age", "14d").stderr == ""
    warning = check(tmp_path, "keep_age = 14d", "--keep-age", "14").stderr
    assert "on the command line: keep_age = 14 was read as 14s" in warning


@pytest.mark.parametrize(
    "ambiguous, clear",
    [("keep_size = 2", "keep_size = 2 B"), ("keep_age = 1M", "keep_age = 1 min")],
)
def test_an_ambiguous_limit_deletes_no_recording(agent, public, tmp_path, ambiguous, clear):
    recording = public / "state/1/1.mtrace"
    recording.parent.mkdir(parents=True)
    (public / "state").chmod(0o755)
    recording.write_bytes(bytes(4096))
    os.utime(recording, (time.time() - 86400,) * 2)
    config = tmp_path / "conf"
    config.write_text(ambiguous)

    # The first trim comes before the event that says that it has started.
    node = agent(config=config)
    assert recording.exists()
    assert f"line 1: {ambiguous} was read as" in node.event("config_warning")["warning"]

    config.write_text(f"{clear}\nignore_users = alice bob")
    node.process.send_signal(signal.SIGHUP)
    assert "line 2" in node.event("config_warning", setting="ignore_users")["warning"]
    node.sample("memtrace_recordings_removed_total", 1)
    assert not recording.exists() and len(node.logged("config_warning")) == 2
