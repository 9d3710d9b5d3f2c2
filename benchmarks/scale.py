"""Show how time and memory grow with the number of tiles and of cycles, through the command line.

python benchmarks/scale.py
"""

import sys
import tempfile
from pathlib import Path

from yardstick import time_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import scenes

TILE_PX = 512
MAX_MEMORY_GB = 1.5


def main():
    print("| Tiles | Cycles | Seconds | Peak memory, GB |\n| --- | --- | --- | --- |")
    worst_gb = 0
    for side in (4, 16):
        scene = scenes.tissue((side * TILE_PX,) * 2)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            first, later = (
                scenes.scan(
                    scene, (side, side), (TILE_PX, TILE_PX), depth=0.3, scene_from_scan=moved, seed=number
                ).write(folder / f"{number}.ome.tif")
                for number, moved in enumerate((scenes.motion(), scenes.motion(0.5, (20, 10), bend_px=3)))
            )
            for cycles in (2, 8):
                panel = [["DAPI", f"M{number}"] for number in range(cycles)]
                scenes.write_study(folder, panel, {"s": {"images": [first, *[later] * (cycles - 1)]}})
                seconds, memory_gb, _ = time_run(folder, folder / "out", "image")
                worst_gb = max(worst_gb, memory_gb)
                print(f"| {side**2} | {cycles} | {seconds:.1f} | {memory_gb:.2f} |", flush=True)
    sys.exit(int(worst_gb > MAX_MEMORY_GB))


if __name__ == "__main__":
    main()
