"""jemalloc, tcmalloc and mimalloc."""

import os
import subprocess

import pytest
from harness import PROGRAMS, ROOT, marked_line, summary
from truth import Leak

LIBRARIES = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]


def check_leak(target, trace, source):
    line = marked_line(ROOT / "tests/programs" / source)
    report = trace(target, truth=Leak((line,), 3e6)).until_explained()
    top = report["findings"][0]
    assert (top["kind"], top["space"]) == ("live", "heap"), summary(report)
    assert top["site"]["line"] == line, summary(report)
    assert top["bytes_per_s"] == pytest.approx(3e6, rel=0.3)
    assert target.is_running()
    return top


@pytest.mark.parametrize("library", LIBRARIES)
def test_malloc_of_a_preloaded_allocator(start, trace, library):
    target = start(
        PROGRAMS / "leaker", 3000, 1000, "busy", env={**os.environ, "LD_PRELOAD": library}
    )
    check_leak(target, trace, "leaker.c")


@pytest.mark.parametrize("library", LIBRARIES)
def test_its_own_operator_new_even_when_that_throws(start, trace, library):
    # Debian's mimalloc is built as C, and aborts where the others throw.
    throws = [] if "mimalloc" in library else ["throw"]
    environment = {
        **os.environ,
        "LD_PRELOAD": library,
        "TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD": "0",
    }
    target = start(PROGRAMS / "new_leaker", *throws, env=environment, stderr=subprocess.DEVNULL)
    check_leak(target, trace, "new_leaker.cpp")


@pytest.mark.parametrize("library", LIBRARIES[:2])
def test_one_process_can_throw_while_another_is_traced_too(start, trace, library):
    options = {"env": {**os.environ, "LD_PRELOAD": library}, "stderr": subprocess.DEVNULL}
    targets = [start(PROGRAMS / "new_leaker", "throw", **options) for _ in range(2)]
    tracers = [trace(target, "--exact") for target in targets]
    tracers[-1].until(lambda report: report["final"] or report["elapsed_s"] > 2)
    assert [target.is_running() for target in targets] == [True, True]
    for tracer in tracers:
        assert "keep" in [stack["site"]["function"] for stack in tracer.stop()["outstanding"]]


def test_an_allocator_that_is_linked_in(start, trace, tmp_path):
    source = ROOT / "tests/programs/new_leaker.cpp"
    link = ["c++", "-O2", "-g", source, "-l:libjemalloc_pic.a", "-o", tmp_path / "program"]
    subprocess.run(link, check=True)
    target = start(tmp_path / "program", "throw")
    top = check_leak(target, trace, source.name)
    assert top["frames"][0]["function"] == "operator new"
