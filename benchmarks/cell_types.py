"""Print the F1 of cell types found with no labels, on two kinds of simulated cortex.

    python benchmarks/cell_types.py [--donors 6] [--keep FOLDER]

No seed or staining here was used in tuning. A missed or false nucleus, and `unknown`, count as errors.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from neuroplex import api
from neuroplex.cells.cell_types import call_types, type_cells
from neuroplex.cells.evidence import Stain, gather_evidence
from neuroplex.cells.measure import measure_cells
from neuroplex.cells.nuclei import label_nuclei
from neuroplex.geometry import px_from_um, um_from_px
from neuroplex.markers import CELL_TYPES
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.types.by_markers import type_by_markers
from neuroplex.pipeline.workers import Watcher, worker_threads
from neuroplex.simulate.defects import CarryOver, Defect
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.section import write_sections, write_study
from neuroplex.simulate.stains import Staining
from neuroplex.study import load_study
from neuroplex.tasks import in_turn

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from rough_cortex import MARKERS, PIXEL_UM, rough_cortex

FIRST_SEED = 9100
SAME_CELL_UM = 3.0
FOUR = set(MARKERS) - {"DAPI"}
PANELS = {", ".join(list(MARKERS)[1:]): FOUR} | {f"those four less {name}": FOUR - {name} for name in sorted(FOUR)}
PANELS["IBA1 alone"] = {"IBA1"}


def plan(number):
    """The demo's stains vary by 15% about 1; these are dimmer or brighter, on more background and lipofuscin."""
    rng = np.random.default_rng(FIRST_SEED + number)
    gain, background, lipofuscin = np.exp(rng.uniform(np.log([0.35, 0.7, 1]), np.log([1.6, 2, 3]))).tolist()
    return SectionPlan(
        id=f"s{number}",
        seed=FIRST_SEED + number,
        pathology=1.5 * (number % 2),
        staining=Staining(gain, background, lipofuscin, spread=0.35),
        defects=(Defect("lost", 3, (300, 350), (80, 60)),) if number % 3 == 0 else (),
        carry_over=(CarryOver("PHF", "CD31", 0.25),),
    )


def paired(found_um, called, probability, true_um, true_type):
    """A row for each found cell and for each true cell that was missed."""
    tree, shift_um = KDTree(true_um), 0
    for _ in range(5):  # the truth's frame is a few µm from the image's
        distance_um, nearest = tree.query(found_um + shift_um)
        shift_um = shift_um + np.median(true_um[nearest] - found_um - shift_um, axis=0)
    rows = pd.DataFrame({"called": called, "probability": probability, "at": nearest, "distance_um": distance_um})
    rows = rows.sort_values("distance_um")
    matched = (rows["distance_um"] < SAME_CELL_UM) & ~rows["at"].duplicated()
    rows["true"] = np.where(matched, true_type[rows["at"]], "none")
    return pd.concat([rows, pd.DataFrame({"called": "none", "true": np.delete(true_type, rows["at"][matched])})])


def called(typing):
    return call_types(CELL_TYPES, typing.probabilities, min_probability=0.7)


def demo_tissue(folder, donors):
    """From raw tiles, by the whole pipeline."""
    if not (folder / "study.toml").exists():
        plans = [plan(number) for number in range(donors)]
        with worker_threads(None, Watcher()) as run:
            write_sections(folder, plans, run=run)
        write_study(folder, plans, name="types")
    study, results = load_study(folder / "study.toml"), api.run(folder / "study.toml", until="types").results
    for section in study.sections:
        own, truth = results.section(section.id), pd.read_csv(folder / "truth" / section.id / "cells.csv")
        cells, true = own.cells(), (truth[["x_um", "y_um"]].to_numpy(), truth["cell_type"].to_numpy())
        found_um = cells[["x_um", "y_um"]].to_numpy()
        yield "all five cycles", paired(found_um, cells["cell_type"], cells["cell_type_probability"], *true)
        for name, panel in PANELS.items():
            channels = [
                each if each.marker in {"DAPI", *panel} else replace(each, role="other") for each in study.channels
            ]
            job = SectionJob(study, own, in_turn, section, dict.fromkeys(range(1, len(study.cycles) + 1)), channels)
            yield name, paired(found_um, *called(type_by_markers(job, cells)), *true)


def rough_tissue(donors):
    """From registered channels."""
    for seed in range(FIRST_SEED, FIRST_SEED + donors):
        tissue = rough_cortex(seed)
        labels = label_nuclei(tissue.channels["DAPI"], pixel_size_um=PIXEL_UM)
        cells = measure_cells(labels[None], labels, pixel_size_um=PIXEL_UM, rim_um=0)
        found_um, true_um = np.column_stack([cells.x_um, cells.y_um]), um_from_px(tissue.centres_xy, PIXEL_UM)
        for name, panel in PANELS.items():
            stains = [Stain(tissue.channels[each], MARKERS[each], each) for each in ("DAPI", *sorted(panel))]
            evidence = gather_evidence(
                stains, labels, cells.label, px_from_um(found_um, PIXEL_UM), pixel_size_um=PIXEL_UM
            )
            yield name, paired(found_um, *called(type_cells(evidence, stains)), true_um, tissue.cell_type)


def print_scores(title, parts):
    cells = pd.concat([rows.assign(panel=panel) for panel, rows in parts], ignore_index=True)
    print(f"\n{title}\n{'panel':24}{'cells':>7}" + "".join(f"{name[:9]:>11}" for name in CELL_TYPES))
    for panel, rows in cells.groupby("panel", sort=False):
        pairs = [(rows["true"] == name, rows["called"] == name) for name in CELL_TYPES]
        scores = [f"{2 * (a & b).sum() / (a.sum() + b.sum()):.3f}" if b.any() else "-" for a, b in pairs]
        print(f"{panel:24}{(rows['true'] != 'none').sum():7}" + "".join(f"{score:>11}" for score in scores))
    named = cells[cells["called"].isin(CELL_TYPES)]
    for band, rows in named.groupby(pd.cut(named["probability"], [0.7, 0.9, 0.99, 1.001], right=False), observed=True):
        print(f"probability in {band}: {(rows['called'] == rows['true']).mean():.1%} of {len(rows)} calls are right")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--donors", type=int, default=6)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the simulated study, and to find it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_scores("The demo's simulator", demo_tissue(options.keep or Path(scratch), options.donors))
    print_scores("The rough simulator", rough_tissue(options.donors))
    print(f"\n{time.process_time():.0f} CPU seconds in all")


if __name__ == "__main__":
    main()
