"""Score plaques, tangles, CAA and the distances to them against known truth.

    python benchmarks/lesions.py [scans] [rough] [--seed 7000] [--cases 6] [--controls 2] [--keep FOLDER]

`scans` runs the whole pipeline on the demo's kind of section. `rough` finds lesions in the tests' own scenes, which
share no code with the simulator. With `--keep`, simulations and earlier stages are reused.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from neuroplex import api
from neuroplex.io.annotations import read_annotations
from neuroplex.pathology.find import find_in_arrays
from neuroplex.pathology.objects import LESION_KINDS
from neuroplex.simulate.cohort import cohort_plans
from neuroplex.simulate.lesions import all_lesions_in
from neuroplex.simulate.section import simulate_section
from neuroplex.simulate.tissue import patches_near

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from lesion_scenes import Look, matches, rough_scene

LOOKS = (Look(), Look(0.5, 80, 25, 6, dtype=np.uint8), Look(0.9, 0.5, 0, 0.005, 0.5, np.float32))


class Score:
    def __init__(self):
        self.counts, self.errors_um = defaultdict(Counter), defaultdict(list)

    def add(self, kind, found, true, counted):
        """Lists of (subtype, outline). A true lesion that is not `counted` may be found or not."""
        pairs = matches([outline for _, outline in found], [outline for _, outline in true])
        hits = [(i, j) for i, j in pairs if counted[j]]
        self.counts[kind].update(
            hits=len(hits),
            false=len(found) - len(pairs),
            missed=sum(counted) - len(hits),
            alike=sum(found[i][0] == true[j][0] for i, j in hits),
        )

    def show(self, title, *, subtypes):
        print(title)
        for kind, n in self.counts.items():
            f1 = 2 * n["hits"] / max(2 * n["hits"] + n["false"] + n["missed"], 1)
            line = f"  {kind}: F1 {f1:.3f} ({n['hits']} found, {n['missed']} missed, {n['false']} false)"
            if subtypes:
                line += f", subtype right in {n['alike']}"
            if errors_um := self.errors_um[kind]:
                median, p90 = np.percentile(errors_um, [50, 90])
                line += f"; distance error {median:.2f} µm median, {p90:.2f} µm p90, {len(errors_um)} cells"
            print(line, flush=True)


def run_section(folder, plan):
    """Its results, and the processor time of the pathology stage alone."""
    study = folder / "study.toml" if (folder / "study.toml").exists() else simulate_section(folder, plan)
    api.run(study, until="types")
    shutil.rmtree(folder / "results/sections" / plan.id / "stages/pathology", ignore_errors=True)
    start = time.process_time()
    outcome = api.run(study, until="pathology")
    if outcome.failures:
        raise SystemExit(f"neuroplex failed on {study}: {outcome.failures}")
    return outcome.results.sections[0], time.process_time() - start


def score_section(score, section, plan):
    size_um = plan.microscope.pixel_size_um
    shift_um = np.median(section.tile_layout(1).origins_xy * size_um - plan.tile_corners_um(1), axis=0)
    frame = shapely.box(0, 0, *np.array(section.image().shape[:0:-1]) * size_um)
    planted = [
        each for patch in patches_near(plan.tissue, shapely.get_coordinates(frame)) for each in all_lesions_in(patch)
    ]
    drawn = read_annotations(section.folder / "lesions.geojson").in_um(size_um)
    table, cells = section.lesions().assign(outline=[shape.geometry for shape in drawn]), section.cells()
    for kind in LESION_KINDS:
        measured = section.measured(plan.first_cycle("PHF" if kind == "tangle" else "4G8"))[:]
        true, counted = [], []
        for lesion in (each for each in planted if each.kind == kind):
            outline = shapely.Polygon(lesion.outline_um + shift_um).buffer(0)
            if outline.intersects(frame):
                x, y = ((lesion.centre_um + shift_um) / size_um).astype(int)
                true.append((lesion.subtype, outline & frame))
                counted.append(bool(frame.contains(shapely.Point(lesion.centre_um + shift_um)) and measured[y, x]))
        score.add(kind, table.loc[table["kind"] == kind, ["subtype", "outline"]].to_numpy(), true, counted)
        own = cells.dropna(subset=f"{kind}_distance_um")
        if true:
            points = shapely.points(own[["x_um", "y_um"]].to_numpy())
            true_um = shapely.distance(points, shapely.union_all([outline for _, outline in true]))
            score.errors_um[kind] += (own[f"{kind}_distance_um"] - true_um).abs().tolist()


def scans(folder, options):
    def plans(count, first):
        return [cohort_plans(options.seed + number // 3)[first + number % 3] for number in range(count)]

    score, seconds = Score(), []
    for plan in plans(options.cases, 3):
        section, spent = run_section(folder / str(plan.seed), plan)
        score_section(score, section, plan)
        seconds.append(spent)
    score.show(f"{options.cases} simulated cases, from raw tiles", subtypes=True)
    print(f"  the stage took {np.median(seconds):.2f} processor s a section (median)")
    controls = [replace(plan, staining=replace(plan.staining, lipofuscin=2.0)) for plan in plans(options.controls, 0)]
    counts = [len(run_section(folder / str(plan.seed), plan)[0].lesions()) for plan in controls]
    print(f"Lesions in {len(counts)} simulated controls with twice the usual lipofuscin: {counts}", flush=True)


def rough(folder, options):
    score, in_controls = Score(), []
    for number in range(4 * len(LOOKS)):
        look, diseased = LOOKS[number % len(LOOKS)], number < 3 * len(LOOKS)
        images, truth = rough_scene(options.seed + number, look, diseased=diseased)
        found = find_in_arrays(images, pixel_size_um=look.pixel_size_um)
        for kind in LESION_KINDS if diseased else ():
            true = [(form, outline) for each, form, outline in truth if each == kind]
            score.add(kind, [each[1:3] for each in found if each.kind == kind], true, [True] * len(true))
        in_controls += [] if diseased else [sum(each.kind != "vessel" for each in found)]
    score.show("Rough scenes: 16-bit, 8-bit and float, at 0.5 to 0.9 µm a pixel", subtypes=False)
    print(f"Lesions in {len(in_controls)} rough controls: {in_controls}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["scans", "rough"], help="scans, rough")
    for name, default in {"seed": 7000, "cases": 6, "controls": 2}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            {"scans": scans, "rough": rough}[part](options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
