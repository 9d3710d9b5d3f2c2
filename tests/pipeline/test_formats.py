"""One scan gives one image, whatever it was saved as."""

import numpy as np
import pytest
import scan_files
import tifffile
from scenes import PIXEL_UM, draw_nuclei, scan, tissue, write_study

from neuroplex import api

SCANNED = scan(tissue()[[0, 1, 1, 0]], depth=0.3)
TILES = SCANNED.tiles[:, :, None].copy()
STAGE_UM = SCANNED.stage_xy * PIXEL_UM


def image_of(folder, names, markers=("DAPI", "A", "B", "C")):
    keys = {"images": names, "pixel_size_um": PIXEL_UM, "ignore_channel_names": True}
    keys["ignore_channel_names"] = True  # the same pixels are written into files of any channel names
    outcome = api.run(write_study(folder, [markers] * len(names), {"s": keys}), until="image")
    assert outcome.failures == []
    return outcome.results.sections[0].image()[:]


def write_pattern(folder):
    for (row, column), tile in zip(np.ndindex(3, 3), SCANNED.tiles, strict=True):
        for channel, plane in zip("abcd", tile, strict=True):
            tifffile.imwrite(folder / f"{channel}_r{row}_c{column}.tif", plane)
    return folder / "{channel}_r{row}_c{column}.tif"


WRITERS = {
    "compressed": lambda folder, _: scan_files.write_ome_tiff(folder / "a.tif", TILES, STAGE_UM, compression="zstd"),
    "millimetres": lambda folder, _: scan_files.write_ome_tiff(folder / "a.tif", TILES, STAGE_UM / 1000, unit="mm"),
    "no unit": lambda folder, _: scan_files.write_ome_tiff(folder / "a.tif", TILES, STAGE_UM / 1000, unit=None),
    "pattern": lambda folder, _: write_pattern(folder),
    "lif": lambda folder, _: scan_files.write_lif(folder / "a.lif", TILES, -STAGE_UM),
    "czi": lambda folder, _: scan_files.write_czi(
        folder / "a.czi", TILES, [*map(tuple, SCANNED.stage_xy.astype(int).tolist())]
    ),
    "nd2": lambda folder, request: scan_files.write_nd2(
        folder / "a.nd2", request.getfixturevalue("shared") / "data/nd2/example-multichannel.nd2", TILES, STAGE_UM / 2
    ),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return image_of(folder, [SCANNED.write(folder / "a.ome.tif")])


@pytest.mark.parametrize("name", WRITERS)
def test_tiles(tmp_path, request, expected, name):
    np.testing.assert_allclose(image_of(tmp_path, [WRITERS[name](tmp_path, request).name]), expected, atol=2)


def test_stitched_cycles_of_unequal_size_are_only_registered(tmp_path):
    first = scan(tissue(), (1, 1), (800, 700)).tiles[0]
    second = scan(tissue(), (1, 1), (900, 950), corner_xy=(20, 50), seed=1).tiles[0]
    scan_files.write_ome_zarr(tmp_path / "a.zarr", first[:, None], chunk_px=256)
    with tifffile.TiffWriter(tmp_path / "b.ome.tif") as tiff:
        tiff.write(second, subifds=1, tile=(256, 256), compression="zlib", metadata={"axes": "CYX"})
        tiff.write(second[:, ::2, ::2], subfiletype=1, tile=(256, 256))
        tiff.write(second[0, ::8, ::8], metadata={"Name": "thumbnail"})
    image = image_of(tmp_path, ["a.zarr", "b.ome.tif"], ("DAPI", "A"))
    np.testing.assert_array_equal(image[:2], first)
    assert np.corrcoef(image[1].ravel(), image[3].ravel())[0, 1] > 0.99


def test_spots_beyond_pixel_32767_land_in_place(tmp_path):
    strip = (draw_nuclei(np.random.default_rng(0), (256, 40_000)) + 300).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", strip)
    tifffile.imwrite(tmp_path / "b.tif", np.roll(strip, 45, axis=1))
    image = image_of(tmp_path, ["a.tif", "b.tif"], ["DAPI"])
    assert np.corrcoef(image[:, :, 33_000:39_900].reshape(2, -1))[0, 1] > 0.999


def test_the_filler_of_a_stitched_scan_is_not_measured(tmp_path):
    first, second = (scan(tissue(), (1, 1), (800, 800), seed=seed).tiles[0] for seed in (0, 1))
    second[:, :, 250:] = 0
    for name, pixels in (("a.tif", first), ("b.tif", second)):
        tifffile.imwrite(tmp_path / name, pixels)
    image_of(tmp_path, ["a.tif", "b.tif"], ("DAPI", "A"))
    section = api.load_results(tmp_path / "results").sections[0]
    assert section.measured(2)[:, 260:].max() == 0
    assert section.measured(2)[5:-5, 5:240].min() == 1
    cycle = section.qc()["cycles"][1]
    assert cycle["tissue_lost"] == 0
    assert cycle["patches_matched"] > 0.8 * cycle["patches_tried"]
