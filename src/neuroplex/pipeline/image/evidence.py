"""What a refused alignment leaves for the user to look at, and to place landmarks on."""

from pathlib import Path

import numpy as np
import tifffile

from neuroplex.geometry import Array
from neuroplex.imaging.filters import reduce
from neuroplex.imaging.register import Reference, Registration, warped_overview
from neuroplex.report.pictures import encode, overlay, stretch
from neuroplex.results import write_bytes, write_json

OVERLAY_SIDE_PX = 1400  # the report holds it too


def write_evidence(folder: Path, name: str, reference: Reference, found: Registration) -> Path:
    """Write the best overlay that was found, its match counts, and both images. Returns the overlay's path."""
    fixed = reference.overview.channels[0]
    path = folder / f"{name}_overlay.png"
    both = overlay(fixed, warped_overview(reference, found))
    write_bytes(path, encode(reduce(both, -(-int(np.sqrt(fixed.size)) // OVERLAY_SIDE_PX)), lossless=True).content)
    write_json(folder / f"{name}_matches.json", {"patches_tried": found.tried, "patches_matched": len(found.points_xy)})
    _write_for_landmarks(folder / f"{name}_fixed.tif", fixed, reference.factor)
    _write_for_landmarks(folder / f"{name}_alignment.tif", found.overview.channels[0], found.overview_factor)
    return path


def _write_for_landmarks(path: Path, overview: Array, factor: float) -> None:
    """Calibrated so that ImageJ reports positions in the pixels of the full-size scan."""
    pixels = (255 * stretch(overview)).astype("uint8")
    tifffile.imwrite(path, pixels, imagej=True, resolution=(1 / factor, 1 / factor), metadata={"unit": "scan px"})
