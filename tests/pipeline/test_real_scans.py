"""Real tiles, with no setting changed."""

import csv

import numpy as np
import pytest
from scenes import write_study

from neuroplex import api


def test_tonsil_runs_to_a_report(tmp_path, shared):
    folder = shared / "data/cycif-tonsil"
    with (folder / "cycif-tonsil-channels.csv").open() as file:
        panel = np.reshape([row["marker_name"] for row in csv.DictReader(file)], (3, 4)).tolist()
    images = [str(folder / f"cycif-tonsil-cycle{cycle}.ome.tif") for cycle in (1, 2, 3)]
    outcome = api.run(write_study(tmp_path, panel, {"tonsil": {"images": images}}))
    assert outcome.failures == []
    assert "Before and after registration" in outcome.report_path.read_text(encoding="utf-8")
    section = outcome.results.sections[0]
    correlations = np.corrcoef([section.image()[channel, 30:-30, 30:-30].ravel() for channel in (0, 4, 8)])[0]
    assert (correlations[1:] >= [0.95, 0.92]).all()
    cells = section.cells()
    assert len(cells) > 2000
    assert cells["c3_tissue"].isin(["sound", "not scanned"]).mean() > 0.99
    # The epithelium's membranes plainly show again in the next cycle's channel of the same dye.
    assert ("Na/K ATPase", "Antigen Ki67") in [(each["source"], each["target"]) for each in section.qc()["carry_over"]]


def test_brain_tiles_stitch_evenly_and_empty_ones_stay_in_place(tmp_path, shared):
    keys = {"images": [str(shared / "data/brain-tiles")], "pixel_size_um": 2.583}
    outcome = api.run(write_study(tmp_path, [["DAPI"]], {"brain": keys}), until="image")
    assert outcome.failures == []
    section = outcome.results.sections[0]
    transforms = section.cycle_transforms(1)
    expected = np.array(transforms["stage_positions_xy"]) @ np.array(transforms["camera_from_stage"]).T
    misses = section.tile_layout(1).origins_xy - expected
    assert np.abs(misses - np.median(misses, axis=0)).max() < 8
    assert np.array(transforms["camera_from_stage"])[:, 0] * 460 == pytest.approx((461, 7.6), abs=1.5)
    [fit] = section.qc()["cycles"][0]["illumination"]
    assert fit["overlap_mismatch_after"] < fit["overlap_mismatch_before"] / 3
