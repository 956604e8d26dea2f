"""--live and the progress line, in a real terminal."""

import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from harness import JOBS, MEMTRACE, PROGRAMS, helpers, marked_line, run_memtrace, wait_until

JOB = JOBS / "fixable.py"
IDLE = PROGRAMS / "every_function"
# The shell neither edits lines nor restores the terminal, so that is left to memtrace.
AROUND = (
    """stty -g >before; sh -c 'echo $$ >pid; exec "$@"' sh {command}; echo "status $?"; read x"""
)


class Terminal:
    def __init__(self, folder, *args):
        self.folder = folder
        script = AROUND.format(command=shlex.join(map(str, [MEMTRACE, *args])))
        size = ["-x", 110, "-y", 32]
        self.tmux("new-session", "-d", *size, "-c", folder, "sh", "-c", f"trap : INT; {script}")
        self.pid = int(wait_until(lambda: self.file("pid"), "memtrace to start"))

    def file(self, name):
        return (self.folder / name).exists() and (self.folder / name).read_text()

    def tmux(self, *args):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *map(str, args)]
        return subprocess.check_output(command, text=True)

    def until(self, pattern):
        def look():
            self.screen = self.tmux("capture-pane", "-p")
            return re.search(pattern, self.screen, re.MULTILINE)

        try:
            return wait_until(look, pattern, 0.1)
        except AssertionError as error:
            error.add_note(self.screen)
            raise

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def is_restored(self):
        state = "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag} #{pane_tty}"
        *flags, tty = self.tmux("display-message", "-p", state).split()
        modes = subprocess.check_output(["stty", "-g", "-F", tty], text=True)
        return flags == ["0", "1", "0"] and modes == self.file("before")


@pytest.fixture
def terminal(children, tmp_path):
    opened = []

    def terminal(*args):
        opened.append(Terminal(tmp_path, *args))
        return opened[-1]

    yield terminal
    for one in opened:
        one.tmux("kill-server")


def test_the_screen_and_its_keys(start, terminal):
    target = start("/usr/bin/python3", JOB, "worker")
    line = f"fixable.py:{marked_line(JOB)} in <module>"
    live = terminal("-p", target.pid, "--live")
    live.until(rf"^> .*/s .*{line} +kept by __main__.history")
    assert re.match(r" growing +fixable.py", live.screen) and "░░░" in live.screen
    assert "Largest holders" in live.screen and "host peak" in live.screen

    live.press("Enter")
    live.until(rf"^ +\* {line}")
    assert "Py_RunMain" in live.screen
    live.press("Escape")
    live.until("Largest holders")
    live.press("End")
    worker = live.until(r"^>.*pid (\d+), worker")[1]
    live.press("Enter")
    live.until(rf"pid {worker}, worker\n\n +\+.*/s of live .*\n +{line}")
    live.press("Left", "r")
    live.until("overhead about")
    live.press("Left", "Home")

    for columns, rows in [(3, 2), (50, 12), (150, 45)]:
        live.tmux("resize-window", "-x", columns, "-y", rows)
        live.until(r"\A g…" if columns == 3 else rf"\A(.*\n){{{rows - 1}}}.*q quit\n\Z")
    live.until(r"│.{130}")

    live.press("q")
    live.until("status 0")
    assert "Final report" in live.screen and live.is_restored() and target.is_running()


@pytest.mark.parametrize("ending", ["ctrl-c", "term", "kill", "job", "screen"])
def test_every_ending_restores_the_terminal(start, terminal, ending):
    target = start(IDLE)
    live = terminal("-p", target.pid, "--live", "0.3")
    live.until("q quit")
    assert not live.is_restored()
    if ending == "ctrl-c":
        live.press("C-c")
    elif ending == "job":
        target.kill()
    elif ending == "screen":
        os.kill(*helpers(live.pid, "memtrace-screen"), signal.SIGKILL)
        live.until("overhead about")
        live.press("C-c")
    else:
        os.kill(live.pid, signal.SIGTERM if ending == "term" else signal.SIGKILL)
    wait_until(live.is_restored, "the terminal to be restored", 0.1)
    if ending != "kill":
        live.until("status 0")
        assert "Final report" in live.screen


def test_a_stopped_terminal_does_not_stop_the_trace(start, terminal):
    live = terminal("-p", start(IDLE).pid, "--live", "--json", "--report-file", "reports", "0.1")
    live.until("q quit")
    live.press("C-s")
    seen = live.file("reports").count("\n")
    wait_until(lambda: live.file("reports").count("\n") > seen + 30, "more reports", 0.1)
    latest = json.loads(live.file("reports").splitlines()[seen + 30])
    assert int(live.until(r"traced for (\d+) s")[1]) < latest["elapsed_s"] - 1
    os.kill(live.pid, signal.SIGTERM)
    wait_until(lambda: '"final":true' in live.file("reports"), "the final report", 0.1)


def test_a_long_wait_shows_progress_and_leaves_none_behind(start, terminal):
    live = terminal("-p", start(IDLE).pid, "1h")
    live.until(r"waiting for the first report, \d+ s")
    live.press("C-c")
    live.until("status 0")
    assert "first report" not in live.screen


@pytest.mark.parametrize(
    "args, words",
    [
        ("-p 5 --live", "needs a terminal"),
        ("--live -- true", "a command cannot share"),
        ("-p 5 --live --json", "--report-file"),
    ],
)
def test_where_it_cannot_draw(args, words):
    result = run_memtrace(*args.split(), stdin=subprocess.DEVNULL)
    assert result.returncode == 2 and words in result.stderr
