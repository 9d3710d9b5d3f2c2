"""Score glial profiles against known truth, and time the pathology and glia stages against the yardstick's floor.

    python benchmarks/glia.py [simulated] [real] [speed] [--seed 900] [--tile-px 1800] [--keep FOLDER]

`real` and `speed` need NEUROPLEX_TEST_DATA (default `../shared`); `speed` needs Linux. With `--keep`, simulations and
earlier stages are reused, and `real` leaves overlays there.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from neuroplex import api
from neuroplex.cells.glia.profiles import KINDS
from neuroplex.report.glia import outlined
from neuroplex.report.pictures import encode, stretch
from neuroplex.simulate.cohort import cohort_plans
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.section import simulate_section

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from glia_scenes import best_overlaps, matched, write_field
from rough_cortex import PIXEL_UM, rough_cortex

SHARED = Path(os.environ.get("NEUROPLEX_TEST_DATA", Path(__file__).parents[2] / "shared"))


def run(study):
    for record in study.parent.glob("results/sections/*/stages/glia"):
        shutil.rmtree(record)
    outcome = api.run(study, until="glia")
    if outcome.failures:
        raise SystemExit(f"neuroplex failed on {study}: {outcome.failures}")
    return outcome.results.sections[0]


def simulated_study(folder, plan):
    return folder / "study.toml" if (folder / "study.toml").exists() else simulate_section(folder, plan)


def demo_sections(folder, seed, panel):
    """A control and two cases, as (results, true cells in the image's frame)."""
    for plan in (cohort_plans(seed, panel)[index] for index in (1, 3, 4)):
        place = folder / f"{panel}_{seed}_{plan.id}"
        section, truth = run(simulated_study(place, plan)), pd.read_csv(place / "truth" / plan.id / "cells.csv")
        origins_um = section.tile_layout(1).origins_xy * plan.microscope.pixel_size_um
        truth[["x_um", "y_um"]] += np.median(origins_um - plan.tile_corners_um(1), axis=0)
        yield section, truth


def rough_sections(folder, seed):
    for each in range(seed, seed + 6):
        tissue = rough_cortex(each)
        truth = pd.DataFrame((tissue.centres_xy + 0.5) * PIXEL_UM, columns=["x_um", "y_um"])
        yield (
            run(write_field(folder / f"rough_{each}", tissue.channels, PIXEL_UM)),
            truth.assign(cell_type=tissue.cell_type),
        )


def simulated(folder, options):
    groups = {f"{panel} panel": demo_sections(folder, options.seed, panel) for panel in ("cortex", "glia")}
    for name, sections in (groups | {"second simulator": rough_sections(folder, options.seed)}).items():
        counts = {kind: [] for kind in KINDS}
        for section, truth in sections:
            profiles, qc = section.glia(), section.qc()
            for kind in KINDS:
                cycle = next(c["cycle"] for c in qc["channels"] if c["name"] == qc["glia"]["kinds"][kind]["channel"])
                true_um = truth.loc[truth["cell_type"] == kind, ["x_um", "y_um"]].to_numpy()
                x, y = (true_um // section.image().pixel_size_um).astype(int).T
                measured = section.measured(cycle)[:]
                seen = measured[y.clip(0, measured.shape[0] - 1), x.clip(0, measured.shape[1] - 1)] > 0
                own = profiles[(profiles["cell_type"] == kind) & profiles["has_soma"]]
                counts[kind].append((matched(own[["x_um", "y_um"]].to_numpy(), true_um[seen]), len(own), seen.sum()))
        for kind, rows in counts.items():
            hits, found, true = np.sum(rows, axis=0)
            each = " ".join(f"{2 * row[0] / (row[1] + row[2]):.2f}" for row in rows)
            print(
                f"{name}, {kind}: F1 {2 * hits / (found + true):.3f}, precision {hits / found:.3f}, "
                f"recall {hits / true:.3f}, {true} cells; by section {each}",
                flush=True,
            )


def real(folder, options):
    stem = SHARED / "data/microglia-masks/MAX_pg22_1C8hF1--t1"
    section = run(write_field(folder / "masks", {"IBA1": tifffile.imread(f"{stem}.tif")}, 0.758))
    overlaps = best_overlaps(tifffile.imread(f"{stem}-labelMasks.tif"), section.glia_labels("microglia")[:])
    print(
        f"microglia-masks: {(overlaps >= 0.5).sum()} of {len(overlaps)} cells at IoU 0.5 or more, "
        f"median IoU {np.median(overlaps):.2f}, {len(section.glia())} profiles"
    )
    for number in (1, 2):
        paths = {"DAPI": f"DAPI{number}.tif", "IBA1": f"IBA{number}.tif"}
        channels = {name: tifffile.imread(SHARED / "data/cortex-dapi-iba1" / path) for name, path in paths.items()}
        section = run(write_field(folder / f"cortex_{number}", channels, 0.325))  # assumed: the files state none
        profiles = section.glia()
        loose = profiles["label"][~profiles["has_soma"]].to_numpy()
        picture = outlined(stretch(section.image()[1]), section.glia_labels("microglia")[:], loose)
        (folder / f"cortex_{number}.png").write_bytes(encode(picture, lossless=True).content)
        print(f"cortex-dapi-iba1, field {number}: {profiles['has_soma'].sum()} somata, {len(loose)} with none")


def timed(*command):
    """Processor seconds, seconds on the clock and peak memory in GB of a whole command."""
    # A child's peak starts at its parent's size, so a small process stands between.
    report = (
        "import resource, subprocess, sys; "
        "print(subprocess.call(sys.argv[1:]), *resource.getrusage(resource.RUSAGE_CHILDREN)[:3])"
    )
    start = time.perf_counter()
    words = [sys.executable, "-c", report, sys.executable, "-B", *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    status, user_s, system_s, peak_kb = map(float, done.stdout.splitlines()[-1].split())
    if status:
        raise SystemExit(done.stdout + done.stderr)
    return np.array([user_s + system_s, time.perf_counter() - start, peak_kb / 1e6])


def speed(folder, options):
    for side in options.sides:
        plan = replace(cohort_plans(options.seed)[3], microscope=Microscope(grid=(side, side), tile_px=options.tile_px))
        place = folder / f"speed_{options.seed}_{side}x{options.tile_px}"
        study = simulated_study(place, plan)
        for cycle in plan.cycles:
            (place / f"cycle{cycle}.ome.tif").unlink(missing_ok=True)
            (place / f"cycle{cycle}.ome.tif").symlink_to(f"raw/{plan.id}_c{cycle}.ome.tif")
        command = ("-m", "neuroplex", "run", study, "--until")
        timed(*command, "types")
        stages = place / "results/sections" / plan.id / "stages"
        shutil.rmtree(stages / "pathology", ignore_errors=True)
        shutil.rmtree(stages / "glia", ignore_errors=True)
        floor, both = timed(SHARED / "yardstick/floor.py", place, place / "floor"), timed(*command, "glia")
        shutil.rmtree(place / "floor")
        shutil.rmtree(stages / "glia")
        alone = timed(*command, "glia")
        print(f"{side} x {side} tiles of {options.tile_px} px, 19 channels; whole commands, imports included")
        for name, figures in {"floor.py": floor, "pathology and glia": both, "glia alone": alone}.items():
            print(
                f"  {name}: {figures[0]:.1f} processor s ({figures[0] / floor[0]:.2f} x floor), "
                f"{figures[1]:.1f} s on the clock ({figures[1] / floor[1]:.2f} x), {figures[2]:.2f} GB",
                flush=True,
            )


def main():
    parts = {"simulated": simulated, "real": real, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["simulated", "real"], help=", ".join(parts))
    parser.add_argument("--seed", type=int, default=900)
    parser.add_argument("--tile-px", type=int, default=1800)
    parser.add_argument("--sides", type=int, nargs="+", default=[4], help="tiles along each side, for `speed`")
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options.keep or Path(scratch), options)


if __name__ == "__main__":
    main()
