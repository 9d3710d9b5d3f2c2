import pytest

from neuroplex.markers import KNOWN_MARKERS, known_marker


@pytest.mark.parametrize(
    ("spelling", "role"),
    [
        ("Iba1", "microglia"),
        ("iba-1", "microglia"),
        ("4G8", "amyloid"),
        ("Abeta", "amyloid"),
        ("Aβ 1–40", "amyloid"),
        ("PHF-1", "tau"),
        ("DNA 2", "nuclear"),
        ("DAPI_c3", "nuclear"),
        ("Hoechst 33342", "nuclear"),
    ],
)
def test_a_marker_is_known_however_it_is_spelt(spelling, role):
    assert known_marker(spelling).role == role


@pytest.mark.parametrize("spelling", ["CD3", "CD311", "GFAP2", "dsDNA", ""])
def test_a_similar_name_is_another_marker(spelling):
    assert known_marker(spelling) is None


def test_no_spelling_stands_for_two_markers():
    for marker in KNOWN_MARKERS:
        assert all(known_marker(name) is marker for name in (marker.name, *marker.genes, *marker.synonyms))
