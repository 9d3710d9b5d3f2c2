"""Run the yardstick through the command line, and print each figure beside its target.

    python benchmarks/yardstick.py [--seed 11] [--grid 4 4] [--slides warp shift rigid planes] [--keep FOLDER]

It needs the `yardstick` folder under NEUROPLEX_TEST_DATA (default `../shared`), Linux, and an otherwise idle machine.
Exits with 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

YARDSTICK = Path(os.environ.get("NEUROPLEX_TEST_DATA", Path(__file__).parents[2] / "shared")) / "yardstick"
SLIDES = {
    "warp": ["--motion", "warp"],
    "shift": ["--motion", "shift"],
    "rigid": ["--motion", "rigid"],
    "planes": ["--motion", "warp", "--planes", "4"],
}
ACCURACY = {"register_median": 0.09, "register_p95": 0.24, "stitch_p95": 0.09, "width": 1.01, "flatness": 0.015}
TARGETS = ACCURACY | {"image_over_floor": 2.5, "cells_over_floor": 6.0, "own_memory_gb": 1.5}
PLANES_TARGETS = ACCURACY | {"width": 1.03, "image_over_one_plane": 2.5, "own_memory_gb": 1.5}


def yardstick(script, *arguments):
    command = [sys.executable, "-B", YARDSTICK / script, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def time_run(slide, out, until):
    """Seconds for the whole command, and its peak memory in GB without and with the mapped files."""
    shutil.rmtree(out, ignore_errors=True)
    command = [Path(sys.executable).with_name("neuroplex"), "run", slide / "study.toml", "--out", out, "--until", until]
    start, own_kb, all_kb = time.perf_counter(), 0, 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
            own, peak = (int(status.get(key, "0").split()[0]) for key in ("RssAnon", "VmHWM"))
            own_kb, all_kb = max(own_kb, own), max(all_kb, peak)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
    if process.returncode:
        raise SystemExit(f"neuroplex failed on {slide}")
    return time.perf_counter() - start, own_kb / 1e6, all_kb / 1e6


def measure(slide, scratch, repeats):
    floors, images, cells = [], [], []
    for _ in range(repeats):  # interleaved, so that all three see the same machine
        shutil.rmtree(scratch / "floor", ignore_errors=True)
        floors.append(float(yardstick("floor.py", slide, scratch / "floor")))
        images.append(time_run(slide, scratch / "out", "image"))
        cells.append(time_run(slide, scratch / "out", "cells"))
    floor_s = statistics.median(floors)
    image_s, cells_s = (statistics.median(run[0] for run in runs) for runs in (images, cells))
    return json.loads(yardstick("score_slide.py", slide, scratch / "out/sections/slide/image.ome.zarr")) | {
        "floor_s": floor_s,
        "image_s": image_s,
        "cells_s": cells_s,
        "image_over_floor": image_s / floor_s,
        "cells_over_floor": cells_s / floor_s,
        "own_memory_gb": max(run[1] for run in images + cells),
        "memory_with_mapped_input_gb": max(run[2] for run in images + cells),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--grid", type=int, nargs=2, default=(4, 4))
    parser.add_argument("--slides", nargs="+", choices=SLIDES, default=list(SLIDES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder in which slides are kept for the next run")
    options = parser.parse_args()
    figures, missed = {}, False
    for name in options.slides:
        with tempfile.TemporaryDirectory() as scratch:
            slide = (options.keep or Path(scratch)) / f"{name}_{options.seed}_{options.grid[0]}x{options.grid[1]}"
            if not (slide / "study.toml").exists():
                yardstick("make_slide.py", slide, "--seed", options.seed, "--grid", *options.grid, *SLIDES[name])
            figures[name] = measure(slide, Path(scratch), options.repeats)
        if name == "planes" and "warp" in figures:
            figures[name]["image_over_one_plane"] = figures[name]["image_s"] / figures["warp"]["image_s"]
        print(slide.name)
        for figure, value in figures[name].items():
            target = (PLANES_TARGETS if name == "planes" else TARGETS).get(figure)
            missed |= target is not None and value > target
            verdict = "" if target is None else f"at most {target}{'  MISSED' if value > target else ''}"
            print(f"  {figure:30}{value:8.3f}  {verdict}", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
