import cv2
import numpy as np
import pytest
import tifffile
from scenes import draw_fibres, draw_nuclei, scatter, smooth_noise

from neuroplex.cells.nuclei import label_nuclei
from neuroplex.geometry import Box
from neuroplex.imaging.filters import read_enlarged, reduce
from neuroplex.imaging.granules import find_granules
from neuroplex.imaging.islands import find_islands
from neuroplex.imaging.saturation import find_saturation
from neuroplex.imaging.tissue_change import CELL_PX, Tissue, compare_tissue
from neuroplex.transforms import TileLayout

SHAPE = (2000, 2000)


def seen(image, seed):
    """With shot noise, at the 1.3 µm that quality control works on."""
    noise = np.sqrt(np.maximum(image, 0) + 9) * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return reduce(image + noise, 2)


def compare(first, later):
    everywhere = np.ones(reduce(first, 2).shape, np.uint8)
    return compare_tissue(seen(first, 1), seen(later, 2), (everywhere, everywhere), pixel_size_um=1.3)


def damage(image, kind):
    """A damaged copy, and where. A fold is a band; the rest are a disc."""
    height, width = image.shape
    y, x = np.indices(image.shape)
    where = np.hypot(x - 0.4 * width, y - 0.5 * height) < 0.25 * height
    if kind == Tissue.FOLDED:
        where = np.abs(y - 0.3 * height - 0.3 * x) < 45
    changed = {
        Tissue.LOST: lambda: 0.02 * np.median(image),
        Tissue.OUT_OF_FOCUS: lambda: cv2.GaussianBlur(image, (0, 0), 3),
        Tissue.FOLDED: lambda: image + image[::-1, ::-1],
    }[kind]()
    return np.where(where, changed, image).astype(np.float32), where


@pytest.fixture(scope="module", params=["sparse", "dense", "cortex"])
def section(request):
    """A nuclear stain at 0.65 µm a pixel, and its nuclei."""
    rng = np.random.default_rng(0)
    if request.param == "cortex":
        folder = request.getfixturevalue("shared") / "data/cortex-dapi-iba1"
        fields = [tifffile.imread(path) for path in sorted(folder.glob("DAPI*"))]
        image = 30 * np.vstack(fields).astype(np.float32)
    else:
        image = draw_nuclei(rng, SHAPE, 45 if request.param == "sparse" else 16) + 300
    return image, label_nuclei(image, pixel_size_um=0.65)


def share_of_each(labels, mask):
    return np.bincount(labels.ravel(), mask.ravel())[1:] / np.bincount(labels.ravel())[1:]


@pytest.mark.parametrize("fading", [1.0, 0.2])
@pytest.mark.parametrize("kind", [Tissue.LOST, Tissue.FOLDED, Tissue.OUT_OF_FOCUS], ids=lambda kind: kind.text)
def test_damaged_cells_are_found_and_sound_ones_are_spared(section, kind, fading):
    image, labels = section
    later, where = damage(image, kind)
    change = compare(image, fading * later)
    state = read_enlarged(change.state, 2 * CELL_PX, Box.whole(image.shape))
    missing, damaged = share_of_each(labels, state != Tissue.SOUND) > 0.1, share_of_each(labels, where)
    # A bright nucleus at a fold's edge hides the second layer, and in a faded stain noise passes for sharp detail.
    wanted = {Tissue.LOST: 0.95, Tissue.FOLDED: 0.88, Tissue.OUT_OF_FOCUS: 0.93 if fading == 1 else 0.6}
    assert missing[damaged > 0.5].mean() >= wanted[kind]
    assert missing[damaged == 0].mean() < 0.01
    assert np.bincount(state[where & (labels > 0)]).argmax() == kind
    assert change.signal == pytest.approx(fading, rel=0.1)


@pytest.mark.parametrize("change", ["gradient", "step", "each nucleus"])
def test_uneven_staining_is_no_damage(section, change):
    image, labels = section
    x = np.linspace(0, 1, image.shape[1], dtype=np.float32)
    own = np.random.default_rng(0).lognormal(0, 0.25, labels.max() + 1).astype(np.float32)[labels]
    later = {
        "gradient": image * (0.4 + 0.6 * x),
        "step": image * np.where(x < 0.6, 0.6, 1),
        "each nucleus": image + cv2.GaussianBlur((own - 1) * (labels > 0) * (image - np.median(image)), (0, 0), 1),
    }[change]
    state = read_enlarged(compare(image, later).state, 2 * CELL_PX, Box.whole(image.shape))
    assert (share_of_each(labels, state != Tissue.SOUND) > 0.1).mean() < 0.015


@pytest.mark.parametrize("left_over", [0, 0.1])
def test_what_remains_is_sound_when_most_is_lost(section, left_over):
    later, edge = section[0].copy(), int(0.35 * section[0].shape[1])
    later[:, edge:] *= left_over
    state = compare(section[0], later).state
    assert (state[:, : edge // 8 - 4] != Tissue.SOUND).mean() < 0.01
    assert (state[:, edge // 8 + 4 :] == Tissue.LOST).mean() > 0.9


def test_a_blurred_first_cycle_is_blamed_itself(section):
    first, where = damage(section[0], Tissue.OUT_OF_FOCUS)
    change, inside = compare(first, section[0]), reduce(where, 2 * CELL_PX) > 0.5
    rows, columns = inside.shape
    assert change.first_out_of_focus[:rows, :columns][inside].mean() > 0.8
    assert (change.state != Tissue.SOUND).mean() < 0.01


def test_the_misalignment_that_is_left_is_measured_locally(section):
    later = section[0].copy()
    later[:1000] = np.roll(later[:1000], 1, axis=1)
    error_um = compare(section[0], later).error_um
    assert np.nanmedian(error_um[:115]) == pytest.approx(0.65, abs=0.1)
    assert np.nanmedian(error_um[135:]) < 0.05


def test_granules_shine_in_every_channel():
    rng = np.random.default_rng(0)
    centres = scatter(rng, (1900, 1900), 120).astype(int) + 20
    granules = np.zeros(SHAPE, np.float32)
    granules[centres[:, 1], centres[:, 0]] = 60_000
    granules = cv2.GaussianBlur(granules, (0, 0), 1.5)
    planes = [gain * granules + draw_fibres(rng, SHAPE, 50) for gain in (1, 0.5, 0.7, 0.4, 0.6)]
    image = np.array([seen(plane + 300, seed) for seed, plane in enumerate(planes)])
    distances = np.linalg.norm(2 * find_granules(image, range(5))[:, None] - centres, axis=2)
    assert (distances.min(axis=0) < 3).mean() > 0.85
    assert (distances.min(axis=1) < 3).mean() > 0.97
    assert find_granules(image, range(3)) is None


def test_saturation_is_found_at_the_camera_s_own_ceiling():
    tiles = np.random.default_rng(0).integers(0, 4000, (2, 3, 100, 100)).astype(np.uint16)
    tiles[1, 0, 40:50, 20:30] = 4095
    tiles[0, 1, :10, :10], tiles[1, 1, 0, 0] = 4095, 9000  # a 16-bit camera, which passes through 4095
    clipped, passing, dim = find_saturation(tiles, TileLayout((100, 100), np.array([[0, 0], [90, 0]])))
    assert (clipped.share, passing.share, dim.share) == (0.005, 0, 0)
    np.testing.assert_allclose(clipped.places_xy.mean(axis=0), (115, 45), atol=5)


def test_islands_are_numbered_in_reading_order_without_debris():
    rng = np.random.default_rng(0)
    mask, centres = np.zeros((700, 900), np.float32), [(150, 190), (450, 150), (750, 170), (300, 520)]
    for centre in centres:
        cv2.circle(mask, centre, 110, 1, -1)
    cv2.circle(mask, (750, 560), 6, 1, -1)
    overview = 100 + mask * (300 + 80 * smooth_noise(rng, mask.shape, 2)) + rng.normal(0, 2, mask.shape)
    islands = find_islands(overview.astype(np.float32), np.ones(mask.shape, bool), pixel_size_um=5)
    assert [islands[y, x] for x, y in (*centres, (750, 560))] == [1, 2, 3, 4, 0]
