import numpy as np
import pytest
import tifffile
from scan_files import assert_holds, cut_in_half, random_tiles

from neuroplex.errors import InputError
from neuroplex.geometry import Box
from neuroplex.io.scans import open_scan

PATTERN = "{channel}_z{z}_r{row}_c{column}.tif"


def write_grid(folder, pattern=PATTERN, channels=("w2", "w10")):
    """2 rows of 3 tiles, numbered from 9 so that text order is wrong."""
    tiles = random_tiles(6, 2, 2)
    for tile, channel, z in np.ndindex(tiles.shape[:3]):
        path = folder / pattern.format(channel=channels[channel], z=z + 9, row=tile // 3 + 9, column=tile % 3 + 9)
        path.parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(path, tiles[tile, channel, z])
    return tiles


@pytest.mark.parametrize(
    ("written", "named"),
    [
        (PATTERN, PATTERN),
        (PATTERN, "."),
        ("c1_r{row}_z{z}_c{column}_{channel}.tif", "."),
        ("scan [1]_Row{row}_Col{column}_Z{z}_{channel}.TIF", "."),
        ("{channel}/z{z}/{row:03d}-{column:03d}.TIF", "{channel}/z{z}/{row:03d}-{column:03d}.tif"),
    ],
)
def test_names_give_tile_channel_and_plane(tmp_path, written, named):
    folder = tmp_path / "raw {new} [2]"
    tiles = write_grid(folder, written)
    (folder / "._w2_z9_r9_c9.tif").write_bytes(b"left by macOS")
    scan = open_scan(folder / named)
    assert_holds(scan, tiles)
    assert scan.header.positions_xy.tolist() == [[x, y] for y in (0, 40) for x in (0, 56, 112)]
    assert (scan.header.position_unit_um, scan.header.pixel_size_um, scan.header.notes) == (None, None, ())


def test_a_channel_may_have_one_plane_in_every_tile(tmp_path):
    tiles = write_grid(tmp_path)
    for file in tmp_path.glob("w10_z9_*"):
        file.unlink()
    np.testing.assert_array_equal(open_scan(tmp_path / PATTERN).read(4, 1, Box(0, 0, 40, 56)), tiles[4, 1, 1:])


def test_a_missing_cut_or_foreign_file_is_named(tmp_path):
    write_grid(tmp_path)
    with pytest.raises(InputError, match=r"w10_z10_r9_c11\.tif is damaged"):
        open_scan(cut_in_half(tmp_path / "w10_z10_r9_c11.tif").with_name(PATTERN))
    tifffile.imwrite(tmp_path / "w10_z10_r9_c11.tif", np.ones((8, 8), "uint16"))
    with pytest.raises(InputError, match=r"w10_z10_r9_c11\.tif \(8 x 8 px.*does not match"):
        open_scan(tmp_path / PATTERN)
    (tmp_path / "w10_z10_r9_c11.tif").unlink()
    with pytest.raises(InputError, match=r"r9_c11\.tif has no file for channel w10, z 10"):
        open_scan(tmp_path / PATTERN)


def test_a_gap_in_the_grid_is_noted(tmp_path):
    write_grid(tmp_path)
    for file in tmp_path.glob("*_r10_c10.tif"):
        file.unlink()
    header = open_scan(tmp_path / PATTERN).header
    assert header.n_tiles == 5 and "no file for 1 place" in header.notes[0]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{channel}_r{row}.png", "No file fits.*names such as w10_z10"),
        ("{chanel}_z{z}_r{row}_c{column}.tif", "unknown field {chanel}"),
        ("*_r{row}_c{column}.tif", "claim the same tile"),
        ("*.tif", "Give a pattern"),
        ("absent.tif", "does not exist"),
    ],
)
def test_a_pattern_that_does_not_fit_says_why(tmp_path, pattern, message):
    write_grid(tmp_path)
    with pytest.raises(InputError, match=message):
        open_scan(tmp_path / pattern)


def test_fijis_layout_places_the_files_it_lists(tmp_path):
    tiles = random_tiles(2, 2)
    for name, tile in zip(("b.tif", "a 1.tif"), tiles, strict=True):
        tifffile.imwrite(tmp_path / name, tile[:, 0], imagej=True)
    layout = "\ufeff# made by Fiji\r\ndim = 3\r\n\r\nb.tif; ; (0.0, -1.5, 0.0)\r\na 1.tif;;(5.05E1,2, 0)"
    (tmp_path / "TileConfiguration.txt").write_bytes(layout.encode())
    scan = open_scan(tmp_path)
    assert_holds(scan, tiles)
    assert scan.header.positions_xy.tolist() == [[0, -1.5], [50.5, 2]] and scan.header.positions_in_px
    (tmp_path / "a 1.tif").unlink()
    with pytest.raises(InputError, match=r"line 5: tile 2, a 1\.tif, is missing"):
        open_scan(tmp_path)


def test_real_tiles_take_the_stages_layout_unless_the_registered_one_is_named(shared):
    folder = shared / "data/brain-tiles"
    scan = open_scan(folder)
    assert (scan.header.n_tiles, scan.header.positions_xy[1].tolist()) == (54, [460, 0])
    assert scan.header.pixel_size_um == pytest.approx(2.583, abs=1e-3)
    np.testing.assert_array_equal(
        scan.read(1, 0, Box(0, 0, 512, 512))[0], tifffile.imread(folder / "C3-BrainSection0008.tif")
    )
    assert open_scan(folder / "TileConfiguration.registered.txt").header.positions_xy[1].tolist() != [460, 0]


@pytest.mark.parametrize(
    ("written", "channels"),
    [
        ("tile_x{column}_y{row}_{channel}_z{z}.tif", ("c0", "c1")),
        ("r1_{channel}_y{row}_z{z}_x{column}.tif", ("c0", "c1")),
        ("col{column}_{channel}_z{z}_row{row}.tif", ("c0", "c1")),
        ("r{row}_{channel}_col{column}_z{z}.tif", ("c0", "c1")),
        ("{channel}_r{row}_c{column}_z{z}.tif", ("c3", "dapi")),
        ("{channel}_r{row}_c{column}_z{z}.tif", ("COL4", "DAPI")),
    ],
)
def test_a_channel_is_not_taken_for_the_column(tmp_path, written, channels):
    tiles = write_grid(tmp_path, written, channels)
    header = open_scan(tmp_path).header
    assert (header.channel_names, header.n_tiles) == (channels, 6)
    last = header.positions_xy.tolist().index([112, 40])
    np.testing.assert_array_equal(open_scan(tmp_path).read(last, 1, Box(0, 0, 40, 56)), tiles[5, 1])


@pytest.mark.parametrize(
    ("written", "channels"),
    [("{channel}_r{row}_c{column}_z{z}.tif", ("c0", "c1")), ("x{column}_r{row}_{channel}_z{z}.tif", ("c0", "c1"))],
)
def test_names_with_two_readings_are_refused_with_the_pattern(tmp_path, written, channels):
    write_grid(tmp_path, written, channels)
    with pytest.raises(InputError, match="which numbers are the row and the column") as refusal:
        open_scan(tmp_path)
    assert f'"{written}"' in str(refusal.value)
