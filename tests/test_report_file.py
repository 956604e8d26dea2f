"""A report is never written into a recording."""

import shutil
import subprocess

import pytest
from harness import MEMTRACE, ROOT, run_memtrace

FIXTURE = ROOT / "tests/fixtures/version-1.mtrace"


@pytest.fixture
def recording(tmp_path):
    path = shutil.copyfile(FIXTURE, tmp_path / "run.mtrace")
    yield path
    assert path.read_bytes() == FIXTURE.read_bytes()


@pytest.mark.parametrize("form", ["text", "json", "html"])
@pytest.mark.parametrize("name", ["run.mtrace", "symbolic", "hard"])
def test_the_recording_that_is_read_is_refused(recording, tmp_path, name, form):
    (tmp_path / "symbolic").symlink_to(recording)
    (tmp_path / "hard").hardlink_to(recording)
    result = run_memtrace(
        "report", recording, "--format", form, "--report-file", name, cwd=tmp_path
    )
    assert result.returncode != 0 and "would damage it" in result.stderr


def test_another_recording_is_refused(recording):
    result = run_memtrace("report", FIXTURE, "--report-file", recording)
    assert result.returncode == 1 and f"{recording} is a recording" in result.stderr


def test_output_that_is_redirected_to_a_recording_is_refused(recording):
    with recording.open("ab") as out:
        result = subprocess.run([MEMTRACE, "report", FIXTURE], stdout=out, stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"is a recording" in result.stderr


def test_the_recording_that_is_about_to_be_made_is_refused(tmp_path):
    result = run_memtrace(
        "-o", "new", "--report-file", tmp_path / "new", "--", "true", cwd=tmp_path
    )
    assert result.returncode == 2 and "is the recording" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_another_file_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("earlier\n" * 20)
    assert run_memtrace("report", FIXTURE, "--report-file", tmp_path / "log").returncode == 0
    assert (tmp_path / "log").read_text() == "earlier\n" * 20 + run_memtrace(
        "report", FIXTURE
    ).stdout
