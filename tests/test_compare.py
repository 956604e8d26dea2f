"""`memtrace compare`: did my fix work?"""

import copy
import json
import os
import random
import shutil

import pytest
from harness import JOBS, ROOT, marked_line, replay, run_memtrace
from selenium.webdriver.common.by import By

JOB = JOBS / "fixable.py"
MIB = 1 << 20
HOSTILE = '</style><img src=x onerror="document.title=1">\033[2J\n'


def compare(before, after, *args):
    result = run_memtrace("compare", before, after, *args)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout) if "--json" in args else result.stdout


def changes(comparison, name):
    return [pair["change"] for pair in comparison[name]]


def test_a_fix_between_two_recordings(start, trace, tmp_path, open_page):
    before, after = tmp_path / "before.mtrace", tmp_path / "after.mtrace"
    leaky = trace(start("/usr/bin/python3", JOB), "-o", before)
    fixed = trace(start("/usr/bin/python3", JOB, "fixed"), "-o", after)
    leaky.until(lambda r: r["findings"] and r["findings"][0]["held_by"] and not r["waiting_for"])
    fixed.until(lambda r: r["verdict"] == "steady")
    leaky.stop()
    fixed.stop()

    result = compare(before, after, "--json")
    assert (result["outcome"], changes(result, "findings")[0]) == ("fixed", "gone")
    assert result["findings"][0]["before"]["site"]["line"] == marked_line(JOB)
    host = result["resources"][0]
    assert host["change"] == "smaller" and host["before"]["peak_bytes"] > 70 * MIB
    assert compare(after, before, "--json")["outcome"] == "worse"
    assert set(changes(compare(before, before, "--json"), "findings")) == {"same"}
    text = compare(before, after)
    assert text.startswith("fixed\n") and "kept by __main__.history" in text

    page = open_page(before, after, command="compare")
    assert page.find_element(By.TAG_NAME, "h1").text == "Fixed"
    assert f"fixable.py:{marked_line(JOB)}" in page.find_element(By.TAG_NAME, "main").text
    old, new = (line.rect for line in page.find_elements(By.TAG_NAME, "polyline"))
    assert old["y"] < new["y"] and old["height"] > 5 * new["height"]


def test_two_inspections(start, tmp_path):
    paths = [tmp_path / "before.json", tmp_path / "after.json"]
    for path, args in zip(paths, [[], ["fixed"]], strict=True):
        target = start("/usr/bin/python3", JOB, *args)
        assert run_memtrace("inspect", "-p", target.pid, "-o", path).returncode == 0
    result = compare(*paths, "--json")
    held = {(pair["before"] or pair["after"])["path"]: pair["change"] for pair in result["held"]}
    assert (result["of"], result["outcome"]) == ("inspections", "better")
    assert (held["__main__.history"], held["__main__.cache"]) == ("smaller", "same")
    text = compare(*paths)
    assert "__main__.history" in text and "__main__.cache" not in text


def finding(line, source, holder, rate=MIB):
    site = source and {"file": "/srv/train.py", "line": line, "function": "f", "source": source}
    return {
        "id": f"{line:08x}",
        "resource": "host",
        "kind": "live",
        "space": "heap",
        "bytes_per_s": rate,
        "site": site,
        "held_by": holder and {"path": holder},
    }


def report(verdict, *findings, hiding=1000, peak=500 * MIB, unexplained=0, **more):
    rate = sum(f["bytes_per_s"] for f in findings) + unexplained
    resource = {
        "name": "host",
        "growing": verdict == "growing",
        "used_bytes": 400 * MIB,
        "peak_bytes": peak,
        "growth_bytes_per_s": rate,
        "growth_interval_bytes_per_s": [0.9 * rate - hiding, 1.1 * rate + hiding],
        "unexplained_bytes_per_s": unexplained,
    }
    common = {"schema": 1, "elapsed_s": 60, "jumps": [], "resources": [resource]}
    return {**common, "verdict": verdict, "findings": list(findings), **more}


@pytest.fixture
def saved(tmp_path):
    def saved(*reports):
        paths = [tmp_path / f"{number}.json" for number in range(len(reports))]
        for path, one in zip(paths, reports, strict=True):
            path.write_text('{"an": "earlier report"}\n' + json.dumps(one) + "\n")
        return paths

    return saved


LEAK = finding(10, "a.append(x)", "Model.a")
GROWING = report("growing", LEAK)
KILLED = {"post_mortem": {"cause": "spike"}}
JUMP = {"resource": "host", "at_s": 20, "bytes": 32 * MIB, "count": 2, "site": LEAK["site"]}


@pytest.mark.parametrize(
    "after, outcome, expected",
    [
        (report("steady"), "fixed", ["gone"]),
        (report("undecided"), "undecided", ["unknown"]),
        (report("steady", hiding=MIB), "undecided", ["unknown"]),
        (report("growing", unexplained=MIB), "unchanged", ["unknown"]),
        (report("growing", finding(14, "a.append(x)", None)), "unchanged", ["same"]),
        (report("growing", finding(0, None, "Model.a")), "unchanged", ["same"]),
        (report("growing", finding(0, None, None)), "unchanged", ["unknown", "unknown"]),
        (report("growing", finding(10, "a.append(y)", None, MIB / 9)), "better", ["smaller"]),
        (report("growing", LEAK, finding(20, "b += x", "Model.b")), "worse", ["new", "same"]),
        (report("steady", jumps=[JUMP]), "worse", ["gone"]),
        (report("steady", **KILLED), "worse", ["gone"]),
    ],
)
def test_what_became_of_a_leak(saved, after, outcome, expected):
    result = compare(*saved(GROWING, after), "--json")
    assert (result["outcome"], changes(result, "findings")) == (outcome, expected)


@pytest.mark.parametrize(
    "before, after, outcome",
    [
        (report("steady"), report("steady", peak=510 * MIB), "unchanged"),
        (report("steady"), report("steady", peak=410 * MIB), "better"),
        (report("steady"), report("steady", peak=900 * MIB), "worse"),
        (report("steady"), report("undecided"), "undecided"),
        (report("steady", **KILLED), report("steady"), "better"),
        (report("steady", **KILLED), report("steady", elapsed_s=30), "undecided"),
        (report("steady", **KILLED), report("steady", **KILLED), "unchanged"),
        (report("steady", jumps=[JUMP]), report("steady"), "fixed"),
        (report("steady", jumps=[JUMP]), report("steady", elapsed_s=19), "undecided"),
        (report("steady", jumps=[JUMP] * 3), report("steady", jumps=[JUMP] * 5), "unchanged"),
    ],
)
def test_peaks_jumps_and_deaths(saved, before, after, outcome):
    assert compare(*saved(before, after), "--json")["outcome"] == outcome


@pytest.fixture
def recording(tmp_path):
    return shutil.copyfile(ROOT / "tests/fixtures/version-1.mtrace", tmp_path / "run.mtrace")


def mutate(node, chance):
    if chance.random() < 0.04:
        return chance.choice([None, -1, 1e300, HOSTILE, [], {}, [[]], True])
    if isinstance(node, dict):
        return {key: mutate(value, chance) for key, value in node.items()}
    return [mutate(value, chance) for value in node] if isinstance(node, list) else node


def test_any_json_gives_a_comparison_or_an_error(saved, recording):
    whole = {**replay(recording), "jumps": [JUMP], "held": [{"path": HOSTILE, "bytes": 9 * MIB}]}
    chance, statuses = random.Random(1), set()
    for number in range(45):
        paths = saved(mutate(copy.deepcopy(whole), chance), mutate(whole, chance))
        result = run_memtrace("compare", *paths, "--format", ["text", "json", "html"][number % 3])
        statuses.add(result.returncode)
        assert "\033" not in result.stdout + result.stderr
        assert number % 3 != 2 or "<img" not in result.stdout
    assert statuses == {0, 1}


def test_errors(saved, recording):
    inspection, other = saved({"schema": 1, "resources": [{}], "held": []}, {"schema": 2})
    for args, status, words in [
        ([recording], 2, "needs two files"),
        ([recording] * 3, 2, "too many"),
        ([recording, recording, "--format", "pprof"], 2, "Choose text, json or html"),
        ([recording, "missing"], 1, "cannot read missing"),
        ([recording, other], 1, "is no recording"),
        ([recording, inspection], 1, f"{inspection} is an inspection"),
    ]:
        result = run_memtrace("compare", *args)
        assert (result.returncode, result.stdout) == (status, "")
        assert words in result.stderr


def test_root_does_not_read_two_users_files_together(children, public, recording):
    paths = [shutil.copy(recording, public / name) for name in "ab"]
    for path in paths:
        os.chmod(path, 0o644)
        os.chown(path, 65534, 65534)
    assert compare(*paths).startswith("unchanged\n")
    os.chown(paths[1], 65533, 65533)
    assert "have different ones" in run_memtrace("compare", *paths).stderr
