import cv2
import numpy as np
import pytest

from neuroplex.cells.measure import measure_cells

SHAPE = (150, 170)
PIXEL_UM = 0.5


def scattered_labels(rng, count=45):
    """Overlapping discs with sparse labels up to the top of uint32; some are cut by the edge or fall in two parts."""
    ranks = np.zeros(SHAPE, np.uint8)
    for rank in rng.integers(1, 40, count):
        cv2.circle(ranks, rng.integers(0, SHAPE[::-1]).tolist(), int(rng.integers(0, 9)), int(rank), -1)
    names = np.r_[0, rng.choice(2**32 - 2, 38, replace=False) + 1, 2**32 - 1].astype(np.uint32)
    return names[ranks]


def grown_by_brute_force(labels, rim_px):
    y, x = np.indices(labels.shape)
    grown, best = np.zeros_like(labels), np.full(labels.shape, np.inf)
    for label in np.unique(labels)[1:]:
        squared = np.min([(y - row) ** 2 + (x - column) ** 2 for row, column in np.argwhere(labels == label)], axis=0)
        nearer = (squared < best) & (squared <= rim_px**2)
        grown[nearer], best[nearer] = label, squared[nearer]
    return grown


def means(image, labels, names):
    return np.array([image[:, labels == name].mean(axis=1, dtype=float) for name in names])


@pytest.mark.parametrize(
    ("dtype", "rim_um", "block_px"),
    [("uint16", 2.0, 1024), ("uint16", 2.0, 32), ("uint8", 0.0, 50), ("float32", 1.3, 7), ("uint16", 20.0, 64)],
)
def test_equals_plain_numpy(dtype, rim_um, block_px):
    rng = np.random.default_rng(0)
    labels = scattered_labels(rng)
    image = rng.uniform(0, 255 if dtype == "uint8" else 65535, (3, *SHAPE)).astype(dtype)

    cells = measure_cells(image, labels, pixel_size_um=PIXEL_UM, rim_um=rim_um, block_px=block_px)

    names, areas = np.unique(labels[labels > 0], return_counts=True)
    grown = grown_by_brute_force(labels, rim_um / PIXEL_UM)
    np.testing.assert_array_equal(cells.label, names)
    np.testing.assert_allclose(cells.area_um2, areas * PIXEL_UM**2)
    np.testing.assert_allclose(cells.cell_area_um2, [(grown == name).sum() * PIXEL_UM**2 for name in names])
    centres_um = (means(np.indices(SHAPE), labels, names) + 0.5) * PIXEL_UM
    np.testing.assert_allclose(np.c_[cells.y_um, cells.x_um], centres_um)
    np.testing.assert_allclose(cells.mean_nucleus, means(image, labels, names), rtol=1e-12)
    np.testing.assert_allclose(cells.mean, means(image, grown, names), rtol=1e-12)


@pytest.mark.parametrize("block_px", [16, 1024])
def test_unmeasured_pixels_are_left_out_and_lost_cells_are_missing(block_px):
    labels = np.zeros((40, 100), np.uint32)
    for label, left in enumerate([5, 30, 55, 80], start=1):
        labels[10:30, left : left + 10] = label
    lost = np.ones(labels.shape, np.uint8)
    lost[:11, 25:45] = 0  # a twentieth of nucleus 2
    lost[:20, 50:70] = 0  # half of nucleus 3
    lost[:, 75:] = 0
    image = np.stack([100 * lost, np.full_like(lost, 7), 50 * lost])

    cells = measure_cells(
        image,
        labels,
        pixel_size_um=1,
        rim_um=2,
        measured=[np.ones_like(lost), lost],
        mask_of_channel=[1, 0, 1],
        block_px=block_px,
    )

    expected = [[100, 7, 50], [100, 7, 50], [np.nan, 7, np.nan], [np.nan, 7, np.nan]]
    np.testing.assert_array_equal(cells.mean, expected)
    np.testing.assert_array_equal(cells.mean_nucleus, expected)


def test_given_cells_replace_the_rim_and_need_no_nucleus():
    image = np.random.default_rng(1).integers(0, 1000, (2, 40, 60), dtype=np.uint16)
    nuclei, outlines = np.zeros((2, 40, 60), np.uint32)
    nuclei[10:14, 10:14], outlines[5:30, 5:25], outlines[20:30, 40:50] = 9, 9, 4

    cells = measure_cells(image, nuclei, pixel_size_um=1, rim_um=2, cell_labels=outlines, block_px=16)

    assert cells.label.tolist() == [4, 9]
    np.testing.assert_array_equal(np.c_[cells.x_um, cells.y_um, cells.area_um2], [[45, 25, np.nan], [12, 12, 16]])
    np.testing.assert_allclose(cells.mean, means(image, outlines, [4, 9]))
    np.testing.assert_allclose(cells.mean_nucleus, [[np.nan, np.nan], means(image, nuclei, [9])[0]])


def test_rims_are_whole_all_down_a_tall_block():
    labels = np.zeros((1300, 12), np.uint32)
    labels[5:-5:9, 6] = 1 + np.arange(len(labels[5:-5:9]))
    cells = measure_cells(labels[None], labels, pixel_size_um=0.325, rim_um=1.3, block_px=2048)
    np.testing.assert_allclose(cells.cell_area_um2, 49 * 0.325**2)  # the pixels of a disc of radius 4


def test_a_huge_bright_object_does_not_overflow():
    image = np.full((1, 300, 300), 65535, np.uint16)
    assert measure_cells(image, np.ones((300, 300), np.uint32), pixel_size_um=1, rim_um=2).mean == 65535


def test_no_nuclei_give_an_empty_table():
    cells = measure_cells(np.ones((3, 20, 20)), np.zeros((20, 20), np.uint32), pixel_size_um=1, rim_um=2)
    assert cells.label.shape == cells.x_um.shape == (0,)
    assert cells.mean.shape == cells.mean_nucleus.shape == (0, 3)


def test_labels_of_another_size_are_refused():
    with pytest.raises(ValueError, match="image's shape"):
        measure_cells(np.ones((3, 20, 20)), np.zeros((20, 21), np.uint32), pixel_size_um=1, rim_um=2)
