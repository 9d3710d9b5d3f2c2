import numpy as np
import pytest
import tifffile

from neuroplex.errors import InputError
from neuroplex.geometry import blocks
from neuroplex.io.label_image import Extents, open_label_image


def check(folder, numbers):
    """Three nuclei in pixels of 1 µm: two side by side, and one far off, across a corner of four blocks."""
    labels = np.zeros((300, 300), np.uint32)
    labels[10:20, 10:20], labels[10:20, 30:40], labels[250:260, 250:260] = numbers
    tifffile.imwrite(folder / "own.tif", labels)
    image = open_label_image(folder / "own.tif")
    image.check_nuclei([Extents.of(image.read(box), box) for box in blocks(image.shape, 128)], 1.0)


@pytest.mark.parametrize("numbers", [(1, 2, 4_000_000_000), (0, 0, 255), (0, 0, 0), (1, 1, 2)])
def test_labels_of_single_nuclei_pass(tmp_path, numbers):
    check(tmp_path, numbers)


@pytest.mark.parametrize(("numbers", "cause"), [((255, 255, 0), "is a mask"), ((1, 2, 1), "number 1 over 250 µm")])
def test_one_number_for_many_nuclei_is_refused(tmp_path, numbers, cause):
    with pytest.raises(InputError, match=rf"own\.tif .*{cause}"):
        check(tmp_path, numbers)
