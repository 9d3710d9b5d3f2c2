"""The report's part on a section's cells."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import cv2
import numpy as np

from neuroplex.geometry import Box, px_from_um
from neuroplex.report.blocks import Block, Figure, Table
from neuroplex.report.pictures import composite, encode, outlines, rgb, view, with_scale_bar
from neuroplex.results import SectionResults

if TYPE_CHECKING:
    import pandas as pd

FIELD_SIDE_UM = 150.0
FIELD_SIDE_PX = 480
OUTLINE_COLOUR = "FFC800"


def blocks(section: SectionResults) -> Iterator[Block]:
    cells, channels = section.cells(), section.qc()["channels"]
    if cells.empty:
        return
    yield _nuclei(section, cells, next((i for i, channel in enumerate(channels) if channel["role"] == "nuclear"), 0))
    rows = []
    for name in (channel["name"] for channel in channels):
        values = cells[name].dropna()
        rows.append([name, len(values), len(cells) - len(values), *values.quantile([0.05, 0.5, 0.95, 0.99])])
    headings = ["Channel", "Cells measured", "Missing", "5th percentile", "Median", "95th", "99th"]
    yield Table("Intensity per cell", "Each cell's mean, in the camera's counts.", headings, rows)


def methods(section: SectionResults) -> Iterator[str]:
    summary = section.qc()["cells"]
    source = "taken from a label image" if summary["nuclei_supplied"] else "found with a small U-Net"
    source = "taken from Xenium's segmentation" if section.record("xenium") else source
    yield f"Nuclei were {source}, and each channel was averaged over the nucleus and a rim of {summary['rim_um']:g} µm."


def typical_fields(section: SectionResults, cells: "pd.DataFrame", count: int = 3) -> list[Box]:
    """Windows centred on cells from the top of the image to its bottom."""
    image = section.image()
    side = round(FIELD_SIDE_UM / image.pixel_size_um)
    height, width = image.shape[1:]
    centres = px_from_um(cells[["x_um", "y_um"]].to_numpy(), image.pixel_size_um)
    centres = centres[((centres >= 0) & (centres < (width, height))).all(axis=1)]
    boxes = []
    for share in (np.arange(count if len(centres) else 0) + 0.5) / count:
        x, y = centres[np.linalg.norm(centres - np.quantile(centres, share, axis=0), axis=1).argmin()] - side / 2
        top, left = int(np.clip(y, 0, max(height - side, 0))), int(np.clip(x, 0, max(width - side, 0)))
        boxes.append(Box(top, left, top + side, left + side).clipped(Box.whole(image.shape)))
    return list(dict.fromkeys(boxes))


def _nuclei(section: SectionResults, cells: "pd.DataFrame", channel: int) -> Figure:
    image, pictures = section.image(), []
    for box in typical_fields(section, cells):
        grey = composite(image, [channel], ["FFFFFF"], box, side_px=FIELD_SIDE_PX)
        labels = view(section.nuclei(), None, box, side_px=FIELD_SIDE_PX)
        zoom = FIELD_SIDE_PX / max(labels.shape)
        picture = cv2.resize(grey, None, fx=zoom, fy=zoom)
        picture[outlines(cv2.resize(labels, picture.shape[1::-1], interpolation=cv2.INTER_NEAREST))] = rgb(
            OUTLINE_COLOUR
        )
        where = f"x {box.left * image.pixel_size_um:,.0f} µm, y {box.top * image.pixel_size_um:,.0f} µm"
        pictures.append(encode(with_scale_bar(picture, width_um=box.shape[1] * image.pixel_size_um), where))
    caption = (
        f"{len(cells):,} cells, whose median nucleus covers {cells['area_um2'].median():.0f} µm². "
        "Each outline should hold one nucleus."
    )
    return Figure("Cells", caption, pictures, columns=3)
