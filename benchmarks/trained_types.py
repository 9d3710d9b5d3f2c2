"""Compare the compact network with ResNet-18 on simulated tissue, with labels drawn from the simulator's truth.

python benchmarks/trained_types.py speed     # about a minute
python benchmarks/trained_types.py labels    # F1 against the number of labels
python benchmarks/trained_types.py transfer  # one model on other pixel sizes, and on white matter alone
python benchmarks/trained_types.py compare --labels 800 --epochs 14

Models are trained on one cohort and scored on every cell of another, whose donors and staining they have not seen.
With --folder, the cohorts and the models are kept for the next call, and a stopped training resumes.
"""

import argparse
import itertools
import json
import shutil
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.spatial import KDTree

from neuroplex import api
from neuroplex.deep.scores import evaluate
from neuroplex.geometry import blocks
from neuroplex.io.pyramid import BLOCK_LEVELS, BLOCK_PX, Pyramid
from neuroplex.markers import CELL_TYPES
from neuroplex.pipeline.check import check_study
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.types.by_model import predict_types
from neuroplex.pipeline.workers import Watcher, worker_threads
from neuroplex.results import CELLS, Results
from neuroplex.simulate.microscope import Microscope
from neuroplex.simulate.plan import SectionPlan
from neuroplex.simulate.section import write_sections, write_study
from neuroplex.simulate.stains import Staining
from neuroplex.study import TypeSettings, load_study

PANEL = (("DAPI", "MAP2", "CNP"), ("DAPI", "GFAP", "IBA1"))
MATCH_UM = 3.0


def cohort(folder, n_donors, *, seed, spread, pixel_size_um=0.325):
    """A study that has been run as far as its cells. `spread` is that of the donors' log staining."""
    if not (folder / "study.toml").exists():
        rng = np.random.default_rng(seed)
        microscope = Microscope(tile_px=round(704 * 0.325 / pixel_size_um), pixel_size_um=pixel_size_um)
        plans = [
            SectionPlan(
                id=f"s{number:02}",
                seed=int(rng.integers(2**31)),
                panel=PANEL,
                pathology=number % 2,
                staining=Staining(*rng.lognormal(0, spread, 3).tolist()),
                microscope=microscope,
            )
            for number in range(1, n_donors + 1)
        ]
        write_sections(folder, plans)
        write_study(folder, plans, name="simulated")
        assert not api.run(folder / "study.toml", until="cells", workers=1).failures
    return folder


def true_cells(folder, section):
    """The planted cells, in the frame of the section's image."""
    cells = pd.read_csv(folder / "truth" / section.id / "cells.csv")
    tiles = json.loads((folder / "truth" / section.id / "planted.json").read_text())["cycles"][0]["tiles"]
    placed_um = section.mosaic_from_image(1).inverse(section.tile_layout(1).origins_xy) * section.image().pixel_size_um
    cells[["x_um", "y_um"]] += np.mean(placed_um - [tile["corner_xy_um"] for tile in tiles], axis=0)
    return cells


def nearest_true(folder, section, cells):
    truth = true_cells(folder, section)
    distance_um, nearest = KDTree(truth[["x_um", "y_um"]]).query(cells[["x_um", "y_um"]])
    return truth.iloc[nearest].assign(distance_um=distance_um)


def train(folder, n_labels, *, seed=0, wrong=0.0, **options):
    """Label that many planted cells at random, the share `wrong` as another type, and train as a user would."""
    sections = Results(folder / "results").sections
    cells = pd.concat([true_cells(folder, section).assign(section=section.id) for section in sections])
    chosen = cells.sample(min(n_labels, len(cells)), random_state=seed)
    rng = np.random.default_rng(seed)
    shifts = rng.integers(1, len(CELL_TYPES), len(chosen)) * (rng.random(len(chosen)) < wrong)
    chosen["cell_type"] = np.take(
        CELL_TYPES, pd.Index(CELL_TYPES).get_indexer(chosen["cell_type"]) + shifts, mode="wrap"
    )
    text = (folder / "study.toml").read_text()
    for section_id, own in chosen.groupby("section"):
        points = (own[["x_um", "y_um"]] / sections[0].image().pixel_size_um).set_axis(["x", "y"], axis=1)
        name = f"labels_{section_id}.tsv"
        points.assign(**{"class": own["cell_type"]}).to_csv(folder / name, sep="\t", index=False)
        text = text.replace(f'id = "{section_id}"\n', f'id = "{section_id}"\nlabels = "{name}"\n')
    (folder / "labelled.toml").write_text(text)
    start_s = time.process_time()
    outcome = api.train(folder / "labelled.toml", seed=seed, workers=1, **options)
    return outcome, time.process_time() - start_s


def jobs(folder, model_path):
    """Each section's job on one thread, and its cells."""
    study = load_study(folder / "study.toml").model_copy(update={"types": TypeSettings(model=str(model_path))})
    check, results = check_study(study, study.sections), Results(folder / "results")
    with worker_threads(1, Watcher()) as run:
        for section in study.sections:
            place = results.section(section.id)
            job = SectionJob(study, place, run, section, check.scans[section.id], check.channels[section.id])
            yield job, pd.read_parquet(place.stage_folder("cells") / CELLS)


def ms_a_cell(job, cells):
    """Processor time to load the model, survey the stains, crop and run the network."""
    start_s = time.process_time()
    probability = predict_types(job, cells)[1]
    return 1000 * (time.process_time() - start_s) / np.isfinite(probability[:, 0]).sum()


def score(folder, model_path, region=None):
    """The report's figures, over the found nuclei that are planted cells and that the model could tell."""
    rows, targets, n_matched = [], [], 0
    for job, cells in jobs(folder, model_path):
        truth = nearest_true(folder, job.results, cells)
        if region:
            cells, truth = (table[truth["region"].to_numpy() == region] for table in (cells, truth))
        classes, probability = predict_types(job, cells)
        matched = truth["distance_um"].to_numpy() < MATCH_UM
        told = matched & np.isfinite(probability[:, 0])
        # A type with too few labels to be trained on scores 0.
        rows.append(pd.DataFrame(probability[told], columns=classes).reindex(columns=CELL_TYPES, fill_value=0))
        targets.append(pd.Index(CELL_TYPES).get_indexer(truth["cell_type"].to_numpy()[told]))
        n_matched += matched.sum()
    scores = evaluate(np.vstack(rows), np.concatenate(targets), min_probability=TypeSettings().min_probability)
    return scores | {"untold": n_matched - scores["cells"]}


def show(title, outcome, seconds, scores):
    by_class = ", ".join(
        f"{name} {f1:.3f}" for name, f1 in zip(CELL_TYPES, scores["f1"], strict=True) if f1 is not None
    )
    print(
        f"{title} ({sum(outcome.record['sets']['training']['cells'])} trained on, {seconds:.0f} CPU s): "
        f"macro F1 {scores['macro_f1']:.3f} ({by_class}); calibration error {scores['calibration_error']:.3f}; "
        f"{scores['share_sure']:.1%} sure; {scores['cells']} cells, {scores['untold']} more not measured",
        flush=True,
    )


def speed(folder):
    study, ms = cohort(folder / "speed", 1, seed=3, spread=0), {}
    for network, n_repeats in (("compact", 9), ("resnet18", 1)):
        # How long a network takes does not depend on how well it was trained.
        for job, cells in jobs(study, train(study, 40, network=network, epochs=1)[0].model_path):
            ms[network] = np.median([ms_a_cell(job, cells) for _ in range(n_repeats)])
            print(f"{network}: {ms[network]:.2f} CPU ms a cell, {len(cells)} cells, one thread", flush=True)
            if network == "compact":
                whole_section(job, cells, folder / "whole")
    print(f"The compact network is {ms['resnet18'] / ms['compact']:.0f} times faster.")


def whole_section(job, cells, folder, shape=(18_000, 25_000)):
    """Type a section of full size, each of whose blocks is a link to the first block of a small one."""
    shutil.rmtree(folder, ignore_errors=True)
    small, boxes = job.results, blocks(shape, BLOCK_PX)
    for pyramid in (small.image(), small.nuclei(), *map(small.measured, job.scans)):
        path = folder / pyramid.path.relative_to(small.folder)
        large = Pyramid.create(path, (*pyramid.shape[:-2], *shape), pyramid.dtype, pyramid.pixel_size_um)
        for own, level in zip(pyramid.levels[:BLOCK_LEVELS], large.levels, strict=False):
            for plane, box in itertools.product(np.ndindex(*pyramid.shape[:-2]), boxes):
                link = level.path.joinpath(*map(str, (*plane, box.top // BLOCK_PX, box.left // BLOCK_PX)))
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(own.path.joinpath(*map(str, (*plane, 0, 0))))
    size_um = small.image().pixel_size_um
    first = cells.loc[cells[["x_um", "y_um"]].max(axis=1) < BLOCK_PX * size_um, ["label", "x_um", "y_um"]]
    cells = pd.concat(first + np.array([0, box.left, box.top]) * size_um for box in boxes)
    process, done, resident = psutil.Process(), threading.Event(), []

    def watch():
        while not done.wait(0.05):
            resident.append(process.memory_info().rss)

    before = process.memory_info().rss
    threading.Thread(target=watch, daemon=True).start()
    ms = ms_a_cell(replace(job, results=replace(small, folder=folder)), cells)
    done.set()
    print(
        f"  on {shape[1]} x {shape[0]} px: {ms:.2f} CPU ms a cell, {len(cells)} cells, "
        f"{max(resident) / 1e6:.0f} MB resident at most, from {before / 1e6:.0f} MB"
    )


def transfer(folder, training, unseen):
    outcome, seconds = train(training, 800)
    for pixel_size_um in (0.2125, 0.325, 0.65, 1.0):
        study = cohort(folder / f"pixels_{pixel_size_um}", 2, seed=2, spread=0.35, pixel_size_um=pixel_size_um)
        show(f"{pixel_size_um} µm/px", outcome, seconds, score(study, outcome.model_path))
    # The stains are surveyed around the cells that are passed, so this is a section with hardly a neuron.
    show("white matter alone", outcome, seconds, score(unseen, outcome.model_path, "white"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["speed", "labels", "transfer", "compare"])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--labels", type=int, nargs="+", help="how many to draw, held-out ones included")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="one draw and training for each")
    parser.add_argument("--epochs", type=int, help="of ResNet-18")
    parser.add_argument("--wrong", type=float, default=0.0, help="the share of labels that name another type")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).absolute()
        if options.mode == "speed":
            speed(folder)
            return
        training = cohort(folder / "training", 8, seed=1, spread=0.15)
        unseen = cohort(folder / "unseen", 5, seed=2, spread=0.35)
        if options.mode == "transfer":
            transfer(folder, training, unseen)
            return
        networks = {"compact": None} | ({"resnet18": options.epochs} if options.mode == "compare" else {})
        for n_labels in options.labels or ([800] if options.mode == "compare" else [100, 200, 400, 800, 1600, 4000]):
            for network, epochs in networks.items():
                for seed in options.seeds:
                    outcome, seconds = train(
                        training, n_labels, seed=seed, wrong=options.wrong, network=network, epochs=epochs
                    )
                    title = f"{network}, {n_labels} labels, seed {seed}"
                    show(title, outcome, seconds, score(unseen, outcome.model_path))


if __name__ == "__main__":
    main()
