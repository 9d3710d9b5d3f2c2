import mmap
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tifffile
from scan_files import assert_holds, cut_in_half, random_tiles, row_of_positions, write_ome_tiff

from neuroplex.errors import InputError
from neuroplex.geometry import Box, blocks
from neuroplex.io.scans import open_scan
from neuroplex.io.tiff_planes import TiffPlane


def edit_xml(path, pattern, replacement, count=0):
    tifffile.tiffcomment(path, re.sub(pattern, replacement, tifffile.tiffcomment(path), count=count).encode())


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(
    ("options", "mapped"),
    [
        ({}, True),
        ({"byteorder": ">", "rowsperstrip": 7}, True),
        ({"compression": "zlib", "rowsperstrip": 7, "predictor": True}, False),
        ({"compression": "lzw", "tile": (16, 32), "byteorder": ">"}, False),
        ({"tile": (16, 16)}, False),
    ],
)
def test_ome_tiles_come_back_however_they_are_stored(tmp_path, dtype, options, mapped):
    tiles = random_tiles(3, 2, 3, dtype=dtype)
    scan = open_scan(write_ome_tiff(tmp_path / "scan.OME.TIF", tiles, names=["Aβ", "A&B"], exposure_s=0.2, **options))
    assert_holds(scan, tiles)
    header = scan.header
    np.testing.assert_allclose(header.positions_xy, row_of_positions(tiles))
    assert (header.mapped, header.pixel_size_um, header.position_unit_um) == (mapped, 0.5, 1.0)
    assert (header.channel_names, header.exposures_ms) == (("Aβ", "A&B"), (200, 200))


def test_an_uncompressed_window_maps_only_its_rows_and_leaves_nothing_open(tmp_path):
    path = write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles(2, 1, shape=(1000, 500)))
    scan = open_scan(path)
    window = base = scan.read(1, 0, Box(500, 0, 510, 500))
    while isinstance(base, np.ndarray):
        base = base.base
    assert isinstance(base, mmap.mmap) and len(base) <= window.nbytes + mmap.ALLOCATIONGRANULARITY
    del window, base
    assert str(path) not in [file.path for file in psutil.Process().open_files()]


def test_an_image_in_one_compressed_strip_is_decoded_once_for_all_its_windows(tmp_path, monkeypatch):
    image = random_tiles(1, 1, shape=(300, 300))[0, 0, 0]
    tifffile.imwrite(tmp_path / "large.tif", image, compression="zlib", rowsperstrip=300)
    decoded, decode = [], TiffPlane._decode
    monkeypatch.setattr(TiffPlane, "_decode", lambda *arguments: decoded.append(1) or decode(*arguments))
    scan, boxes = open_scan(tmp_path / "large.tif"), blocks(image.shape, 64)
    with ThreadPoolExecutor(4) as threads:
        for box, window in zip(boxes, threads.map(lambda box: scan.read(0, 0, box), boxes), strict=True):
            np.testing.assert_array_equal(window[0], image[box.slices])
    assert len(decoded) == 1


@pytest.mark.parametrize(
    ("unit", "factor", "unit_um"), [("mm", 1000, 1.0), (None, 1, None), ("reference frame", 1, None)]
)
def test_stated_position_units_are_converted_and_others_left_unknown(tmp_path, unit, factor, unit_um):
    positions = np.array([(1.0, 2.0), (1.025, 2.0)])
    header = open_scan(write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles(2), positions, unit=unit)).header
    np.testing.assert_allclose(header.positions_xy, positions * factor)
    assert header.position_unit_um == unit_um


@pytest.mark.parametrize(
    ("last", "message"),
    [(None, "image 4 has no stage position"), ((0, 0), "tiles 1 and 4 have the same"), ((1e9, 0), "tile 4 is .* away")],
)
def test_unusable_positions_name_the_tile(tmp_path, last, message):
    with pytest.raises(InputError, match=message):
        open_scan(write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles(4), [(0, 0), (25, 0), (50, 0), last]))


def test_a_channel_taken_in_one_plane_gives_that_plane(tmp_path):
    tiles = random_tiles(1, 2, 4)
    path = write_ome_tiff(tmp_path / "scan.ome.tif", tiles)
    edit_xml(path, "<TiffData[^>]*>", '<TiffData IFD="0" PlaneCount="4"/><TiffData IFD="6" FirstC="1" FirstZ="2"/>')
    scan, box = open_scan(path), Box.whole(tiles.shape)
    np.testing.assert_array_equal(scan.read(0, 0, box), tiles[0, 0])
    np.testing.assert_array_equal(scan.read(0, 1, box), tiles[0, 1, 2:3])


def test_planes_that_the_metadata_promises_in_vain_name_the_tile(tmp_path):
    path = write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles(3))
    edit_xml(path, 'IFD="4"', 'IFD="5"')
    with pytest.raises(InputError, match=r"scan\.ome\.tif.*tile 3"):
        open_scan(path)


@pytest.mark.parametrize("kept", [0.0, 0.001, 0.1, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("imagej", [False, True])
def test_a_cut_file_is_refused_wherever_the_cut_falls(tmp_path, caplog, kept, imagej):
    path, tiles = tmp_path / "cycle2.tif", random_tiles(4, 3)
    tifffile.imwrite(path, tiles[:, :, 0], imagej=True) if imagej else write_ome_tiff(path, tiles)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(InputError, match=r"cycle2\.tif is damaged"):
        open_scan(path)
    assert not caplog.records


def test_a_cut_real_file_names_the_tile(tmp_path, shared):
    path = tmp_path / "cycle1.ome.tif"
    path.write_bytes((shared / "data/cycif-tonsil/cycif-tonsil-cycle1.ome.tif").read_bytes())
    with pytest.raises(InputError, match=r"cycle1\.ome\.tif is damaged.*tile"):
        open_scan(cut_in_half(path))


def test_corrupt_pixels_name_the_tile_when_read(tmp_path):
    path = write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles(2), compression="zlib")
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[2].dataoffsets[0])
        file.write(bytes(50))
    with pytest.raises(InputError, match="channel 1 of tile 2"):
        open_scan(path).read(1, 0, Box(0, 0, 9, 9))


def test_a_set_of_files_is_one_scan_and_needs_all_of_them(tmp_path):
    tiles = random_tiles(1, 2)
    links = "".join(
        f'<TiffData FirstC="{c}" PlaneCount="1"><UUID FileName="ch{c}.ome.tif">u{c}</UUID></TiffData>' for c in (0, 1)
    )
    for channel in 0, 1:
        xml = (
            f'<?xml version="1.0"?><OME UUID="u{channel}"><Image><Pixels DimensionOrder="XYCZT" Type="uint16" '
            f'SizeX="56" SizeY="40" SizeC="2" SizeZ="1" SizeT="1">{links}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"ch{channel}.ome.tif", tiles[0, channel, 0], description=xml, metadata=None)
    for path in tmp_path / "ch1.ome.tif", tmp_path, tmp_path / "ch{channel}.ome.tif":
        assert_holds(open_scan(path), tiles)
    (tmp_path / "ch1.ome.tif").unlink()
    with pytest.raises(InputError, match=r"ch1\.ome\.tif, which is not beside it"):
        open_scan(tmp_path / "ch0.ome.tif")


def write_slide(path, scenes, thumbnail):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(thumbnail, metadata={"Name": "small"})
        for name, image in scenes.items():
            options = {"tile": (32, 32), "compression": "zstd", "photometric": "minisblack"}
            tiff.write(image, subifds=1, metadata={"axes": "CZYX", "Name": name}, **options)
            tiff.write(image[..., ::2, ::2], subfiletype=1, **options)
    return path


@pytest.mark.parametrize("thumbnail", [np.ones((20, 30, 3), "uint8"), np.ones((13, 19), "uint16")])
def test_a_stitched_pyramid_is_one_tile_whatever_its_thumbnail(tmp_path, thumbnail):
    image = random_tiles(1, 2, shape=(100, 150))
    assert_holds(open_scan(write_slide(tmp_path / "slide.ome.tif", {"section": image[0]}, thumbnail)), image)


def test_scenes_are_chosen_by_number_or_name_and_never_by_default(tmp_path):
    left, right = random_tiles(1, 2, shape=(100, 150)), random_tiles(1, 2, shape=(90, 70))
    path = write_slide(tmp_path / "slide.ome.tif", {"Left": left[0], "Right": right[0]}, np.ones((9, 9, 3), "uint8"))
    assert_holds(open_scan(path, scene=1), left)
    assert_holds(open_scan(path, scene="right"), right)
    for scene in None, 3, "middle":
        with pytest.raises(InputError, match=r"`scene`.*1 = Left \(150 x 100 px, 2 channels\); 2 = Right"):
            open_scan(path, scene=scene)


@pytest.mark.parametrize("one_directory", [False, True])
def test_an_imagej_hyperstack_gives_its_first_time_point_and_says_so(tmp_path, one_directory):
    times, path = random_tiles(2, 3, 4), tmp_path / "stack.tif"
    metadata = {"axes": "TZCYX", "unit": "micron"}
    options = {"imagej": True, "resolution": (4, 4), "byteorder": ">", "truncate": one_directory}
    tifffile.imwrite(path, times.swapaxes(1, 2), metadata=metadata, **options)
    scan = open_scan(path)
    assert_holds(scan, times[:1])
    assert scan.header.pixel_size_um == 0.25 and "2 time points" in scan.header.notes[0]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("layout", ["pages", "appended", "separate", "interleaved"])
def test_the_pages_or_colours_of_a_plain_tiff_are_channels(tmp_path, layout, compression):
    tiles, path = random_tiles(1, 3), tmp_path / "image.data"
    image, options = tiles[0, :, 0], {"compression": compression, "resolution": (300, 300), "resolutionunit": "inch"}
    if layout == "pages":
        tifffile.imwrite(path, image, photometric="minisblack", metadata=None, **options)
    elif layout == "appended":
        for plane in image:
            tifffile.imwrite(path, plane, append=True, **options)
    elif layout == "separate":
        tifffile.imwrite(path, image, photometric="rgb", planarconfig="separate", **options)
    else:
        tifffile.imwrite(path, np.moveaxis(image, 0, -1), photometric="rgb", **options)
    scan = open_scan(path)
    assert_holds(scan, tiles)
    assert scan.header.pixel_size_um is None  # 300 dpi is a printer's setting


@pytest.mark.parametrize(("axis", "message"), [("C", "channels"), ("Z", "z planes"), ("T", "time points")])
def test_an_absurd_size_is_refused_before_anything_is_allocated(tmp_path, axis, message):
    path = write_ome_tiff(tmp_path / "scan.ome.tif", random_tiles())
    edit_xml(path, rf'Size{axis}="\d+"', f'Size{axis}="2000000000"')
    with pytest.raises(InputError, match=f"2,000,000,000 {message}"):
        open_scan(path)


def test_real_tiles_agree_with_tifffile(shared):
    path = shared / "data/cycif-tonsil/cycif-tonsil-cycle2.ome.tif"
    scan = open_scan(path)
    assert_holds(scan, np.stack([tifffile.imread(path, series=tile)[:, None] for tile in range(9)]))
    assert scan.header.pixel_size_um == 0.65
    path = shared / "data/zstack-beads"
    assert_holds(open_scan(path), tifffile.imread(next(path.iterdir()))[None, None])
