"""Times each reader against its library's own plain read of the same file, then `run --until image` on that file.

    python benchmarks/readers.py [--data FOLDER]

`--data` is the folder of real test files, which the ND2 and VSI rows need. Both sides sum every pixel, so that a
memory map is really read. The files are in the page cache, and imports are not counted.
Reading is in CPU seconds; the whole command, imports included, is in seconds on the clock.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import liffile
import nd2
import numpy as np
import slideio
import tifffile
import zarr
from pylibCZIrw import czi

from neuroplex.geometry import blocks
from neuroplex.io.scans import open_scan

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import scan_files
import scenes

SIZES = {"small": (3, 256), "large": (4, 1536)}  # tiles along a side, pixels along a tile
WINDOW_PX = 2048


def through_neuroplex(path):
    scan = open_scan(path)
    header = scan.header
    for tile in range(header.n_tiles):
        for box in blocks(header.tile_shape, WINDOW_PX):
            for channel in range(header.n_channels):
                yield scan.read(tile, channel, box)


def plain_tiff(path):
    with tifffile.TiffFile(path) as tiff:
        yield from (series.asarray(maxworkers=1) for series in tiff.series)


def plain_folder(path):
    yield from map(tifffile.imread, path.iterdir())


def plain_nd2(path):
    yield nd2.imread(path)


def plain_lif(path):
    yield liffile.imread(path)


def plain_czi(path):
    with czi.open_czi(str(path)) as file:
        yield from (file.read(plane={"C": channel}) for channel in range(4))


def plain_zarr(path):
    yield zarr.open_group(path, mode="r")["full"][:]


def plain_vsi(path):
    with slideio.open_slide(str(path), "VSI") as slide:
        scene = slide.get_scene(0)
        yield scene.read_block(slices=(0, scene.num_z_slices))


def inputs(folder, n_side, side_px, data):
    """Each format's name, its file and its plain reader. A file is written only when its turn comes."""
    scene = scenes.tissue((n_side * side_px + 200,) * 2)[[0, 1, 1, 1]]
    tiles = scenes.scan(scene, (n_side, n_side), (side_px, side_px), depth=0.3).tiles[:, :, None].copy()
    grid = np.array([(column, row) for row in range(n_side) for column in range(n_side)])
    corners = grid * int(0.85 * side_px)
    stitched = np.block([[tiles[row * n_side + column] for column in range(n_side)] for row in range(n_side)])

    yield "OME-TIFF tiles", scan_files.write_ome_tiff(folder / "a.tif", tiles, corners / 2), plain_tiff
    stacks = np.repeat(tiles, 4, axis=2)
    yield "OME-TIFF tiles, 4 z planes", scan_files.write_ome_tiff(folder / "a.tif", stacks, corners / 2), plain_tiff
    for name, options in ("tiled", {"tile": (512, 512)}), ("strips", {}):
        path = scan_files.write_ome_tiff(folder / "a.tif", stitched[None], compression="zstd", **options)
        yield f"OME-TIFF stitched, zstd {name}", path, plain_tiff
    (folder / "tiles").mkdir()
    for (column, row), tile in zip(grid, tiles, strict=True):
        for channel, plane in enumerate(tile[:, 0]):
            tifffile.imwrite(folder / f"tiles/w{channel}_r{row}_c{column}.tif", plane)
    yield "Folder of TIFF tiles", folder / "tiles", plain_folder
    yield "LIF tiles", scan_files.write_lif(folder / "a.lif", tiles, corners / 2), plain_lif
    for name, compression in ("", None), (", zstd", "zstd1:PreProcess=HiLoByteUnpack"):
        path = scan_files.write_czi(
            folder / "a.czi", tiles, list(map(tuple, corners.tolist())), compression=compression
        )
        yield f"CZI tiles{name}", path, plain_czi
    yield "OME-Zarr", scan_files.write_ome_zarr(folder / "a.zarr", stitched, chunk_px=1024), plain_zarr
    if data:
        template = data / "data/nd2/example-multichannel.nd2"
        for name, compressed in ("", False), (", zlib", True):
            path = scan_files.write_nd2(folder / "a.nd2", template, tiles, corners * 0.3234, compressed=compressed)
            yield f"ND2 tiles{name}", path, plain_nd2


def cpu_seconds(work):
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def command_seconds(path):
    markers = ["DAPI", "A", "B", "C"][: open_scan(path).header.n_channels]
    with tempfile.TemporaryDirectory() as folder:
        keys = {"images": [str(path.absolute())], "pixel_size_um": 0.5, "ignore_channel_names": True}
        study = scenes.write_study(Path(folder), [markers], {"s": keys})
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "neuroplex", "run", study, "--until", "image"], check=True, capture_output=True
        )
        return time.perf_counter() - start


def print_row(name, path, plain):
    megabytes = sum(pixels.nbytes for pixels in through_neuroplex(path)) / 1e6
    opening = cpu_seconds(lambda: open_scan(path))
    ours = cpu_seconds(lambda: [pixels.sum() for pixels in through_neuroplex(path)])
    theirs = cpu_seconds(lambda: [pixels.sum() for pixels in plain(path)])
    print(
        f"| {name} | {megabytes:.0f} | {opening:.3f} | {ours:.3f} | {theirs:.3f} | {command_seconds(path):.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    data = parser.parse_args().data
    print("| Input | MB | Open | Open and read | Library | Command |\n| --- | --- | --- | --- | --- | --- |")
    for n_side, side_px in SIZES.values():
        with tempfile.TemporaryDirectory() as folder:
            for name, path, plain in inputs(Path(folder), n_side, side_px, data):
                print_row(name, path, plain)
                shutil.rmtree(path) if path.is_dir() else path.unlink()
    if data:
        print_row("VSI, JPEG 2000 (real file)", next((data / "data/vsi").glob("*.vsi")), plain_vsi)


if __name__ == "__main__":
    main()
