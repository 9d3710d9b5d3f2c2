"""An alignment that Xenium Explorer exported: a matrix, or keypoints."""

import re
from pathlib import Path

import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Array
from neuroplex.io.keypoints import COLUMNS, Keypoints, read_keypoints
from neuroplex.markers import spelling_key
from neuroplex.tables import read_text


def read_alignment(path: Path) -> Array | Keypoints:
    """A matrix from the imported image's pixels to Xenium's, or keypoints whose fixed side is Xenium."""
    text = read_text(path)
    if spelling_key(COLUMNS[0]) in spelling_key(text):
        return read_keypoints(path)
    # Where commas do not separate the numbers, they are decimal commas.
    text = text.replace(",", ".") if re.search(r"[;\t|]", text) else text
    try:
        numbers = [float(number) for number in re.findall(r'[^\s,;|"]+', text)]
    except ValueError:
        numbers = []
    matrix = np.reshape(numbers, (3, 3)) if len(numbers) == 9 else np.zeros((3, 3))
    if not (np.isfinite(matrix).all() and np.allclose(matrix[2], (0, 0, 1)) and abs(np.linalg.det(matrix)) > 1e-6):
        raise InputError(
            f"{path} is neither a 3 x 3 matrix whose last row is 0,0,1 nor a table of {','.join(COLUMNS)}. "
            "Export the alignment again from Xenium Explorer."
        )
    return matrix
