"""With --exact, bytes and counts per stack are exactly right."""

import collections
import sys

import pytest
from harness import BUILD, JOBS, PROGRAMS, ROOT, marked_line, wait_until

CALLS = 4 * 50
PAGE = 4096
# Bytes and blocks that one call keeps, and the function that is named as its allocator.
C_SITES = {
    "by_malloc": (101, 1, "malloc"),
    "by_malloc_of_nothing": (0, 1, "malloc"),
    "by_mapped_malloc": (300000, 1, "malloc"),
    "by_calloc": (7 * 33, 1, "calloc"),
    "by_mapped_calloc": (301000, 1, "calloc"),
    "by_realloc_of_null": (77, 1, "realloc"),
    "by_realloc": (5000, 1, "realloc"),
    "by_realloc_in_place": (500, 1, "realloc"),
    "by_mapped_realloc": (700000, 1, "realloc"),
    "by_reallocarray": (99, 1, "realloc"),
    "by_posix_memalign": (1001, 1, "posix_memalign"),
    "by_small_posix_memalign": (55, 1, "posix_memalign"),
    "by_mapped_posix_memalign": (400000, 1, "posix_memalign"),
    "by_memalign": (333, 1, ("memalign", "aligned_alloc")),
    "by_aligned_alloc": (512, 1, "aligned_alloc"),
    "by_valloc": (1234, 1, "valloc"),
    "by_pvalloc": (2 * PAGE, 1, "pvalloc"),
    "by_strdup": (13, 1, "malloc"),
    "by_mmap": (3 * PAGE, 1, "mmap"),
    "by_mremap": (5 * PAGE, 1, "mremap"),
    "by_mmap_with_a_hole": (5 * PAGE, 2, "mmap"),
    "by_mmap_that_is_replaced": (3 * PAGE, 1, "mmap"),
    "by_fixed_mmap": (PAGE, 1, "mmap"),
    "by_malloc_before_failed_realloc": (61, 1, "malloc"),
}
CPP_SITES = {
    "shop::Shelf<double>::by_new": (8, 1, "malloc"),
    "shop::Shelf<shop::Wide>::by_new": (384, 1, "aligned_alloc"),
    "shop::by_array_new": (100, 1, "malloc"),
    "shop::by_nothrow_new": (19, 1, "malloc"),
    "shop::by_vector": (16 * 8, 1, "malloc"),
}


def run_once(target, tracer):
    target.tell()
    target.expect("DONE")
    return tracer.stop()


@pytest.mark.core
@pytest.mark.parametrize("links", ["session", "multi", "perf"])
@pytest.mark.parametrize(
    "program, sites", [("every_function", C_SITES), ("every_operator", CPP_SITES)], ids=["c", "c++"]
)
def test_bytes_and_counts_per_stack(start, trace, program, sites, links):
    target = start(PROGRAMS / program)
    tracer = trace(target, "--exact", "--links", links)
    if tracer.reports[0]["overhead"]["links"] != links:
        pytest.skip(f"this kernel has no {links} links")
    report = run_once(target, tracer)

    found = collections.defaultdict(lambda: [0, 0])
    for stack in report["outstanding"]:
        names = [frame["function"] or "" for frame in stack["frames"]]
        assert stack["whole_stack"], names
        if any(name.endswith("work") for name in names):
            site = next(name for name in names if "by_" in name or "keeps_" in name)
            assert names[0].startswith(sites[site][2])
            found[site][0] += stack["bytes"]
            found[site][1] += stack["count"]
    assert found == {name: [CALLS * size, CALLS * n] for name, (size, n, _) in sites.items()}
    assert report["dropped"] == {"blocks": 0, "stacks": 0, "processes": 0, "reports": 0}


@pytest.mark.core
def test_a_full_map_is_counted_and_explained(start, trace):
    target = start(PROGRAMS / "every_function")
    report = run_once(target, trace(target, "--exact", "--max-blocks", "100"))
    assert report["dropped"]["blocks"] > 2000
    assert any("--max-blocks" in note for note in report["notes"])


@pytest.mark.core
def test_a_library_loaded_after_the_attach(start, trace):
    job = JOBS / "load_late.py"
    target = start(sys.executable, job, PROGRAMS / "libplugin.so")
    report = run_once(target, trace(target, "--exact"))

    (stack,) = [s for s in report["outstanding"] if s["frames"][1]["function"] == "plugin_keep"]
    source = ROOT / "tests/programs/libplugin.c"
    assert (stack["bytes"], stack["count"], stack["whole_stack"]) == (30 * 777, 30, True)
    assert stack["frames"][1]["file"] == str(source)
    assert stack["frames"][1]["line"] == marked_line(source)
    assert stack["site"]["line"] == marked_line(job)


def test_totals_outlive_the_target(start, trace):
    target = start(PROGRAMS / "every_function")
    tracer = trace(target, "--exact")
    target.tell()
    target.expect("DONE")
    tracer.next_report()
    target.tell()
    report = tracer.final()
    assert report["ending"] == "exited"
    assert report["outstanding"][0]["bytes"] == CALLS * 700000
    assert report["outstanding"][0]["site"]["function"] == "by_mapped_realloc"


@pytest.mark.parametrize("library", [None, "libcuda.so.1"], ids=["alone", "with_new_probes"])
def test_a_block_outlasts_a_slow_realloc_that_fails(start, trace, library):
    loaded = [BUILD / "tests/cuda" / library] if library else []
    target = start(PROGRAMS / "stalled_call", *loaded)
    tracer = trace(target, "--exact")
    target.tell()
    target.expect("STALLED")
    if library:
        wait_until(lambda: target.patched_bytes("/libcuda.so"), "the new probes")
    tracer.said()
    samples = set()
    tracer.until(lambda report: samples.add(report["observed_s"]) or len(samples) > 3)

    stacks = run_once(target, tracer)["outstanding"]
    kept = [s for s in stacks if s["site"] and s["site"]["function"] == "by_stalled_realloc"]
    assert [(s["bytes"], s["count"], s["whole_stack"]) for s in kept] == [(3 * PAGE, 1, True)]
