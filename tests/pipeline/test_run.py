"""What a run redoes, what it refuses, and what it leaves when it is stopped."""

import errno
import hashlib
import os
import shutil
import subprocess
import sys
import time

import pytest
from scan_files import cut_in_half
from scenes import motion, scan, tissue, write_study

from neuroplex import api
from neuroplex.errors import InputError
from neuroplex.io.zarr_array import ZarrArray
from neuroplex.pipeline.destination import locked

PANEL = [["DAPI", "<b>M1</b>"], ["DAPI", "M2"]]
SECTIONS = {id_: {"images": [f"raw/{id_}1.ome.tif", f"raw/{id_}2.ome.tif"]} for id_ in "ab"}
COMMAND = [sys.executable, "-m", "neuroplex"]


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    for seed, id_ in enumerate(SECTIONS):
        for cycle, moved in enumerate((motion(), motion(1, (9, 4))), start=1):
            scan(tissue((750, 750), seed), (2, 2), scene_from_scan=moved, seed=cycle).write(
                folder / f"{id_}{cycle}.ome.tif"
            )
    return folder


@pytest.fixture
def study(tmp_path, raw):
    shutil.copytree(raw, tmp_path / "raw")
    return write_study(tmp_path, PANEL, SECTIONS)


def checksums(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def command(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def test_a_second_run_redoes_only_what_changed(study):
    inputs = checksums(study.parent / "raw")
    assert {("a", "image"), ("b", "cells"), (None, "report")} <= set(api.run(study).made)
    assert api.run(study).made == []

    def remade():
        return [each for each in api.run(study).made if each[0] is not None]

    os.utime(study.parent / "raw/b2.ome.tif")
    assert remade() == [("b", "image"), ("b", "cells")]
    write_study(study.parent, PANEL, SECTIONS, "[cells]\nrim_um = 1")
    assert remade() == [("a", "cells"), ("b", "cells")]
    shutil.rmtree(study.parent / "results/sections/a/image.ome.zarr")
    assert remade() == [("a", "image"), ("a", "cells")]
    assert checksums(study.parent / "raw") == inputs


def test_cells_never_outlive_the_image_that_they_were_measured_on(study):
    api.run(study)
    os.utime(study.parent / "raw/a2.ome.tif")
    results = api.run(study, until="image").results
    assert [(section.folder / "cells.parquet").exists() for section in results.sections] == [False, True]
    assert not results.report_path.exists()
    assert not (results.folder / "cohort/cells.h5ad").exists()


def test_results_do_not_depend_on_workers(study):
    one, two = (api.run(study, out=study.parent / f"out{n}", workers=n).results.folder for n in (1, 2))
    assert checksums(one) == checksums(two)


def test_one_section_can_be_run_alone(study):
    outcome = api.run(study, section="b")
    assert {section for section, _ in outcome.made} == {"b"}
    assert not outcome.results.report_path.exists()
    with pytest.raises(InputError, match="Its sections are a, b"):
        api.run(study, section="c")


@pytest.mark.parametrize("target", [".", "raw"])
def test_results_that_point_at_the_inputs_are_refused(study, target):
    (study.parent / "link").symlink_to(study.parent / target)
    before = checksums(study.parent / "raw")
    with pytest.raises(InputError, match="never written to"):
        api.run(study, out=study.parent / "link")
    assert checksums(study.parent / "raw") == before


def test_other_people_s_files_and_other_runs_are_left_alone(study):
    (study.parent / "results").mkdir()
    (study.parent / "results/report.html").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        api.run(study)
    with pytest.raises(InputError, match="not the demo's"):
        api.demo(study.parent)
    with locked([api.Results(study.parent / "busy")]), pytest.raises(InputError, match="Another neuroplex run"):
        api.run(study, out=study.parent / "busy")


def test_a_full_disk_keeps_the_old_result_whole(study, monkeypatch):
    section = api.run(study, until="image").results.section("a")
    before = checksums(section.folder / "image.ome.zarr")
    os.utime(study.parent / "raw/a1.ome.tif")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ZarrArray, "write_chunk", full)
    [failure] = api.run(study, until="image").failures
    assert "No space left" in failure.message
    assert checksums(section.folder / "image.ome.zarr") == before
    assert not list(section.folder.glob("*.partial"))


def test_a_killed_run_is_finished_by_the_next(study):
    undisturbed = checksums(api.run(study, out=study.parent / "whole").results.folder)
    results = study.parent / "results"
    with subprocess.Popen([*COMMAND, "run", study], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (results / "sections/b/image.partial/image.ome.zarr").exists():
            time.sleep(0.002)
        process.kill()
    assert not (results / "report.html").exists()
    assert ("a", "image") not in api.run(study).made
    assert checksums(results) == undisturbed


def test_the_command_ends_with_where_the_results_are(study):
    done = command("run", study)
    assert done.returncode == 0
    assert str(study.parent / "results/report.html") in done.stdout.splitlines()[-1]
    page = (study.parent / "results/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;M1&lt;/b&gt;" in page
    assert "<b>M1</b>" not in page
    assert "http" not in page.replace("http-equiv", "").split("base64,")[0]


def test_one_failed_section_exits_1_and_the_other_finishes(study):
    shutil.copy(study.parent / "raw/b2.ome.tif", study.parent / "raw/a2.ome.tif")
    done = command("run", study)
    assert done.returncode == 1
    assert "Section a, cycle 2 cannot be aligned" in done.stderr
    assert "Traceback" not in done.stderr
    assert len(api.load_results(study.parent / "results").section("b").cells()) > 100


def test_bad_input_exits_2_and_changes_nothing(study):
    cut_in_half(study.parent / "raw/b2.ome.tif")
    done = command("run", study)
    assert done.returncode == 2
    assert "b2.ome.tif" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (study.parent / "results").exists()


def test_init_then_check(study):
    assert command("check", study).stdout.splitlines()[-1].startswith("No errors")
    assert command("init", study.parent / "raw").returncode == 0
    unfinished = command("check", study.parent / "raw/study.toml")
    assert (unfinished.returncode, "FILL IN" in unfinished.stderr) == (2, True)
