import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from scan_files import (
    assert_holds,
    cut_in_half,
    random_tiles,
    row_of_positions,
    write_czi,
    write_lif,
    write_nd2,
    write_ome_zarr,
)

from neuroplex.errors import InputError
from neuroplex.geometry import Box
from neuroplex.io.scans import open_scan

ND2_PIXEL_UM = 0.3234


@pytest.fixture
def template(shared):
    return shared / "data/nd2/example-multichannel.nd2"


def test_real_nd2_files_agree_with_the_nd2_package(template):
    import nd2

    scan = open_scan(template)
    assert_holds(scan, nd2.imread(template)[None, :, None])
    assert scan.header.pixel_size_um == pytest.approx(ND2_PIXEL_UM, abs=1e-4)
    assert (scan.header.channel_names[1], scan.header.exposures_ms[:2]) == ("DAPI", (20, 1000))
    stack = template.with_name("example-zstack.nd2")
    assert_holds(open_scan(stack), nd2.imread(stack)[None, None])


@pytest.mark.parametrize("compressed", [False, True])
def test_nd2_positions_are_tiles(tmp_path, template, compressed):
    tiles = random_tiles(3, 4, 2)
    positions = row_of_positions(tiles, ND2_PIXEL_UM)
    scan = open_scan(write_nd2(tmp_path / "scan.ND2", template, tiles, positions, compressed=compressed))
    assert_holds(scan, tiles)
    np.testing.assert_allclose(scan.header.positions_xy, positions)
    assert scan.header.mapped != compressed


def test_nd2_files_of_one_tile_each_make_one_scan(tmp_path, template):
    tiles = random_tiles(11, 4)
    positions = row_of_positions(tiles, ND2_PIXEL_UM)
    for number in range(11):
        write_nd2(tmp_path / f"tile{number}.nd2", template, tiles[number, None], positions[number, None])
    for path in tmp_path, tmp_path / "tile*.nd2", tmp_path / "tile{tile}.nd2":
        scan = open_scan(path)
        assert_holds(scan, tiles)
        np.testing.assert_allclose(scan.header.positions_xy, positions)


def test_nd2_positions_that_do_not_touch_are_scenes(tmp_path, template):
    images = random_tiles(2, 4)
    path = write_nd2(tmp_path / "slide.nd2", template, images, [(0, 0), (9000, 0)])
    assert_holds(open_scan(path, scene=2), images[1:])
    with pytest.raises(InputError, match="2 scenes"):
        open_scan(path)


def test_nd2_zero_planes_of_a_channel_taken_once_are_left_out(tmp_path, template):
    tiles = random_tiles(1, 4, 4)
    tiles[0, 1, [0, 1, 3]] = 0
    scan = open_scan(write_nd2(tmp_path / "scan.nd2", template, tiles, [(0, 0)]))
    np.testing.assert_array_equal(scan.read(0, 1, Box.whole(tiles.shape)), tiles[0, 1, 2:3])


def test_an_uncalibrated_nd2_has_no_pixel_size(tmp_path, template):
    path = write_nd2(tmp_path / "scan.nd2", template, random_tiles(1, 4), [(0, 0)], calibrated=False)
    assert open_scan(path).header.pixel_size_um is None


def test_an_nd2_frame_that_was_never_written_names_its_tile(tmp_path, template):
    tiles = random_tiles(3, 4, 2)
    path = write_nd2(tmp_path / "scan.nd2", template, tiles, row_of_positions(tiles, ND2_PIXEL_UM), unwritten={3})
    with pytest.raises(InputError, match=r"scan\.nd2 is damaged.*tile 2 of 3"):
        open_scan(path)


@pytest.mark.parametrize("sample", ["nd2/example-zstack.nd2", "czi/DAPI_GFP.czi", "lif/*.lif"])
def test_a_cut_real_file_is_refused(tmp_path, shared, sample):
    source = next((shared / "data").glob(sample))
    with pytest.raises(InputError, match=f"{source.name} is damaged"):
        open_scan(cut_in_half(shutil.copyfile(source, tmp_path / source.name)))


@pytest.mark.parametrize("name", ["a.nd2", "a.czi", "a.lif", "a.vsi", "a.tif", "a.txt", "a.pdf"])
def test_a_file_that_is_not_what_it_says_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(InputError, match=name):
        open_scan(tmp_path / name)


@pytest.mark.parametrize("compression", [None, "zstd0:", "zstd1:PreProcess=HiLoByteUnpack"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_czi_tiles_keep_their_own_overlaps(tmp_path, compression, dtype):
    tiles, corners = random_tiles(3, 2, 2, dtype=dtype), [(-50, 7), (0, 7), (0, 43)]
    scan = open_scan(write_czi(tmp_path / "scan.czi", tiles, corners, compression=compression))
    assert_holds(scan, tiles)
    np.testing.assert_array_equal(scan.header.positions_xy, corners)
    assert scan.header.pixel_size_um == scan.header.position_unit_um == pytest.approx(0.5)


def test_czi_pieces_that_abut_are_one_stitched_image(tmp_path):
    pieces = random_tiles(4, 2)
    path = write_czi(tmp_path / "slide.czi", pieces, [(900, 0), (-56, 10), (0, 10), (0, 50)], scenes=[0, 1, 1, 1])
    assert_holds(open_scan(path, scene=2), np.block([[pieces[1], pieces[2]], [0 * pieces[0], pieces[3]]])[None])


def test_real_czi_files_agree_with_zeiss(shared):
    from pylibCZIrw import czi

    path = shared / "data/czi/S3_1Pos_2Mosaic_T1_Z1_CH1.czi"
    scan = open_scan(path, scene="TR2")
    assert (scan.header.n_tiles, scan.header.pixel_size_um) == (17, pytest.approx(1.6))
    with czi.open_czi(str(path)) as file:
        for tile, (x, y) in enumerate(scan.header.positions_xy.astype(int).tolist()):
            inner = file.read(roi=(x + 8, y + 8, 48, 48), scene=2)[..., 0]  # which no other tile covers
            np.testing.assert_array_equal(scan.read(tile, 0, Box(8, 8, 56, 56))[0], inner)
    with pytest.raises(InputError, match=r"1 = TR1 \(10 tiles"):
        open_scan(path)
    assert open_scan(path.with_name("DAPI_GFP.czi")).header.pixel_size_um is None


def test_a_real_lif_agrees_with_liffile(shared):
    import liffile

    path = next((shared / "data/lif").iterdir())
    scan = open_scan(path, scene="TileScan_001")
    assert_holds(scan, liffile.imread(path)[0].swapaxes(1, 2))
    np.testing.assert_allclose(np.ptp(scan.header.positions_xy, axis=0), 132.8125)
    assert "2 time points" in scan.header.notes[0]


def test_lif_tiles_and_a_cut_one(tmp_path):
    tiles = random_tiles(5, 2, 3)
    path = write_lif(tmp_path / "scan.lif", tiles, row_of_positions(tiles))
    scan = open_scan(path)
    assert_holds(scan, tiles)
    np.testing.assert_allclose(scan.header.positions_xy, row_of_positions(tiles))
    assert scan.header.pixel_size_um == pytest.approx(0.5)
    with pytest.raises(InputError, match="tile 3 of 5"):
        open_scan(cut_in_half(path))


@pytest.fixture
def vsi(tmp_path, shared):
    for file in (shared / "data/vsi").rglob("*.*"):
        copy = tmp_path / file.relative_to(shared / "data/vsi")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return next(tmp_path.glob("*.vsi"))


def test_a_real_vsi_is_read_by_region(vsi):
    import slideio

    scan = open_scan(vsi)
    header = scan.header
    assert (header.tile_shape, header.n_planes, header.channel_names) == ((1682, 1645), 11, ("C405", "C488"))
    assert header.pixel_size_um == pytest.approx(0.1083, abs=1e-4)
    with slideio.open_slide(str(vsi), "VSI") as slide:
        plane = slide.get_scene(0).read_block(channel_indices=[1], slices=(5, 6))
    assert np.ptp(plane[700:900, 600:1000])
    np.testing.assert_array_equal(scan.read(0, 1, Box(700, 600, 900, 1000))[5], plane[700:900, 600:1000])


def test_a_vsi_without_its_pixels_is_refused(vsi):
    pixels = cut_in_half(next(vsi.parent.rglob("*.ets")))
    with pytest.raises(InputError, match=r"frame_t_0\.ets is damaged"):
        open_scan(vsi)
    pixels.unlink()
    with pytest.raises(InputError, match=r"\.ets file is missing"):
        open_scan(vsi)
    with pytest.raises(InputError, match="folder _renamed_ beside it"):
        open_scan(vsi.rename(vsi.with_name("renamed.vsi")))


def test_unscanned_area_of_an_8_bit_vsi_is_zero_but_saturation_stays():
    from neuroplex.io.olympus import _OlympusScan

    image = random_tiles(1, 1, shape=(100, 90), dtype="uint8")[0, 0]
    image[:, 5:20, 5:20] = 255
    expected = image.copy()
    image[:, 32:, 64:], expected[:, 32:, 64:] = 255, 0
    scan = _OlympusScan(SimpleNamespace(dtype=image.dtype, tile_shape=(100, 90)), 0, (32, 32))
    scan._block = lambda channel, box: image[:, *box.slices].copy()
    for box in Box(0, 0, 100, 90), Box(6, 6, 12, 12), Box(30, 60, 40, 70):
        np.testing.assert_array_equal(scan.read(0, 0, box), expected[:, *box.slices])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr(tmp_path, version):
    image = random_tiles(1, 2, 2)
    path = write_ome_zarr(tmp_path / "image.ome.zarr", image[0], version=version)
    scan = open_scan(path)
    assert_holds(scan, image)
    assert (scan.header.pixel_size_um, scan.header.channel_names) == (0.5, ("M0", "M1"))
    max(scan.header.files, key=lambda file: file.stat().st_size).write_bytes(b"")
    with pytest.raises(InputError, match=r"chunk .* is empty"):
        open_scan(path)
