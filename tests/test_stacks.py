"""Stacks as people read them: the user's line first, then what the libraries were doing."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import JOBS, ROOT, long, marked_line, replay, run_memtrace

FIXTURE = ROOT / "tests/fixtures/version-1.mtrace"


def text_of(recording, *args):
    result = run_memtrace("report", recording, *args)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def recording(tmp_path):
    return shutil.copyfile(FIXTURE, tmp_path / "run.mtrace")


def test_a_deaths_stack_starts_with_the_users_line(recording):
    site = replay(recording)["post_mortem"]["death"]["site"]
    first = text_of(recording).split("It died in:\n")[1].splitlines()[0]
    assert first.split()[:3] == [f"train.py:{site['line']}", "in", site["function"]]


def test_stack_shows_every_frame(recording):
    frames = replay(recording)["findings"][0]["frames"]
    lines = text_of(recording, "--stack").split("marks your own code\n")[1].splitlines()
    assert len(frames) > 10 and not lines[len(frames)].startswith(" " * 7)
    for frame, line in zip(frames, lines, strict=False):
        assert line.startswith(" " * 7)
        assert line.lstrip().startswith("*") == (frame.get("file") == "/srv/train.py")
        assert frame["lang"] == "native" or f":{frame['line']} in {frame['function']}" in line


def test_a_notebooks_frame_has_its_cell_and_source(start, trace, tmp_path):
    notebook = start(sys.executable, JOBS / "notebook.py")
    notebook.pid, launcher = int(notebook.expect("KERNEL")), notebook.pid

    def run(cell):
        notebook.tell(json.dumps(cell))
        assert notebook.expect("DONE").startswith("ok")

    tracer = trace(notebook, "--exact", "-o", "run.mtrace")
    notebook.pid = launcher
    run("import os")
    run("def load():\n\n    return bytearray(7_000_001)  # é\n")
    run("%precision 3\nfirst = load()\nsecond = bytearray(5_000_001)")
    tracer.stop()
    text = text_of(tmp_path / "run.mtrace", "--stack")
    assert "In[2]:3 in load      return bytearray(7_000_001)  # é\n" in text
    assert "In[3]:3 in <module>      second = bytearray(5_000_001)\n" in text


@long
def test_the_trainers_phase_is_shown_below_the_users_only_line(start, trace, tmp_path):
    script = JOBS / "gathers_logits.py"
    target = start(sys.executable, script)
    tracer = trace(target, "-o", "run.mtrace")
    target.tell()

    def is_gathering(report):
        frames = report["findings"][0]["frames"] if report["findings"] else []
        return "nested_concat" in [frame["function"] for frame in frames]

    tracer.until(is_gathering)
    tracer.stop()
    lines = text_of(tmp_path / "run.mtrace", "--every", 0.5).splitlines()
    at = next(i for i, line in enumerate(lines) if line.endswith(" in evaluation_loop"))
    assert lines[at - 1].split()[:4] == [
        f"gathers_logits.py:{marked_line(script)}",
        "in",
        "main",
        "trainer.train()",
    ]
    assert lines[at].lstrip().startswith("transformers/trainer.py:")


LIBRARY_THREAD = """\
import threading
print("READY", flush=True)
input()
import keeper
thread = threading.Thread(target=keeper.keep)
thread.start()
thread.join()
print("DONE", flush=True)
input()
"""


def test_a_librarys_line_is_not_shown_as_the_users(start, trace, tmp_path):
    package = tmp_path / "site-packages/keeper"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("def keep(kept=[]): kept.append(bytearray(9_000_000))\n")
    target = start("/usr/bin/python3", "-c", LIBRARY_THREAD, env={"PYTHONPATH": package.parent})
    tracer = trace(target, "--exact", "-o", "run.mtrace")
    target.tell()
    target.expect("DONE")
    tracer.stop()
    below = text_of(tmp_path / "run.mtrace").split("  keeper/__init__.py:1 in keep")[1]
    assert "in a library; none of your own code" in below.splitlines()[1]


RUST = """\
trait Keep { fn keep(&mut self); }
struct Store(Vec<Vec<u8>>);
impl Keep for Store {
    #[inline(never)]
    fn keep(&mut self) { self.0.push(vec![1; 7_000_001]); }
}
fn main() {
    let mut store = Store(Vec::new());
    println!("READY");
    for _ in std::io::stdin().lines() { store.keep(); println!("DONE {}", store.0.len()); }
}
"""


def test_a_rust_program(start, trace, tmp_path):
    if not shutil.which("rustc") or subprocess.run(["rustc", "-V"]).returncode:
        pytest.skip("no rustc; tests/unit/test_frames.c has Rust's names")
    (tmp_path / "hoard.rs").write_text(RUST)
    subprocess.run(["rustc", "-g", "hoard.rs"], cwd=tmp_path, check=True)
    target = start(tmp_path / "hoard")
    tracer = trace(target, "--exact", "-o", "run.mtrace")
    target.tell()
    target.expect("DONE")
    largest = tracer.stop()["outstanding"][0]
    assert largest["site"]["function"] == "<hoard::Store as hoard::Keep>::keep"
    assert not [f for f in largest["frames"] if (f["function"] or "").startswith(("_R", "_ZN"))]
    assert "hoard.rs:5 in hoard::Store::keep " in text_of(tmp_path / "run.mtrace")
