"""Distances, labels and corrections, on outlines whose answers can be worked out."""

import numpy as np
import pytest
import shapely

from neuroplex.geometry import Box, blocks
from neuroplex.pathology.corrections import Verdict, correct, verdict_named
from neuroplex.pathology.distances import distance_um, unseen_distance_um
from neuroplex.pathology.objects import Lesion, outline_of, outlines_of
from neuroplex.pathology.painting import Painter
from neuroplex.pathology.tissue import TissueMap

PLAQUE = Lesion("plaque", "diffuse", shapely.box(10, 20, 90, 40))
TANGLE = Lesion("tangle", "flame", shapely.box(20, 25, 30, 31))


def test_distance_is_to_the_edge_or_from_the_centre():
    points_um = np.array([(50, 30), (50, 70), (93, 44), (np.nan, 0)])
    assert distance_um(points_um, [PLAQUE]) == pytest.approx([0, 30, 5, np.nan], nan_ok=True)
    radius_um = np.sqrt(1600 / np.pi)
    assert distance_um(points_um[:2], [PLAQUE], from_centre=True) == pytest.approx([0, 40 - radius_um], abs=0.01)
    assert distance_um(np.array([(25.0, 30)]), [TANGLE], from_centre=True) == pytest.approx([2])
    assert np.isnan(distance_um(points_um, [])).all()


def test_lost_tissue_and_the_edge_of_the_scan_hide_lesions_but_glass_does_not():
    mask, seen = np.ones((2, 100, 100), bool)
    mask[:20], seen[60:70, 40:60] = False, False
    points_um = np.array([(250, 110), (250, 280), (12, 400), (250, 320), (-5, 300)], float)
    assert unseen_distance_um(points_um, TissueMap(mask, 5, True), seen) == pytest.approx([190, 20, 12, 0, 0], abs=0.5)


def test_an_outline_keeps_the_place_and_area_of_its_mask():
    outline = outline_of(np.ones((10, 20), bool), Box(4, 6, 14, 26), 0.5)
    assert outline.bounds == pytest.approx((3, 2, 13, 7))
    assert outline_of(np.ones((1, 1), bool), Box(0, 0, 1, 1), 0.5).area > 0


def test_labels_are_the_same_in_blocks_and_the_smaller_object_lies_on_top():
    painter = Painter(outlines_of([TANGLE, PLAQUE]), 0.5)
    whole = painter.paint(Box(0, 0, 100, 200))
    assert np.bincount(whole.ravel())[1:].tolist() == [240, 6400 - 240]
    assert all(np.array_equal(painter.paint(box), whole[box.slices]) for box in blocks(whole.shape, 45))


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("Drop", Verdict(None, drop=True)),
        ("Ignore*", Verdict(None, drop=True)),
        ("not a tangle", Verdict("tangle", drop=True)),
        ("plaque: neuritic", Verdict("plaque", "neuritic")),
        ("Cored plaques", Verdict("plaque", "compact")),
        ("meningeal", Verdict("caa", "meningeal")),
        ("NFT", Verdict("tangle")),
        ("meningeal plaque", None),
        ("", None),
    ],
)
def test_classes_of_corrections(name, verdict):
    assert verdict_named(name) == verdict


def test_corrections_drop_rename_and_redraw():
    def corrected(name, shape):
        return correct([PLAQUE, TANGLE], [(verdict_named(name), shape)])

    assert corrected("drop", shapely.Point(25, 28)).lesions == [PLAQUE]
    assert corrected("not a plaque", shapely.Point(25, 28)).lesions == [TANGLE]
    assert corrected("drop", shapely.box(0, 0, 100, 100)).lesions == []
    assert corrected("drop", shapely.Point(0, 0)).counts == {"dropped": 0, "changed": 0, "drawn": 0, "missed": 1}
    assert corrected("CAA", shapely.Point(70, 30)).lesions[1][:4] == ("caa", None, PLAQUE.outline, "corrected")
    smaller = shapely.box(10, 20, 40, 40)
    assert [each[:3] for each in corrected("plaque", smaller).lesions] == [("plaque", "diffuse", smaller), TANGLE[:3]]
    assert correct([], [(Verdict("tangle"), smaller)]).counts["drawn"] == 1
