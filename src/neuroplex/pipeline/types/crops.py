"""Crop a section's cells as a model expects them, for training and for typing alike."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from neuroplex.cells.crops import CropShape, CropSource, map_crops
from neuroplex.cells.crops_contrast import SURVEY_PIXEL_UM, survey_contrasts
from neuroplex.geometry import Array, px_from_um
from neuroplex.io.model_file import ModelHeader
from neuroplex.io.pyramid import BLOCK_PX
from neuroplex.io.zarr_array import Plane
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.types.model_channels import matches
from neuroplex.tasks import Result

if TYPE_CHECKING:
    import pandas as pd


def crop_shape(header: ModelHeader) -> CropShape:
    return CropShape(header.crop_px, header.pixel_size_um, header.ring_decay_um, header.local_channel)


def map_section_crops(
    use: Callable[[Array], Result],
    job: SectionJob,
    header: ModelHeader,
    cells: "pd.DataFrame",
    rows: Array | None = None,
) -> list[tuple[Array, Result]]:
    """`cells.crops.map_crops` for `rows` of the section's whole cell table, by default all. Indices are into `rows`.

    Nothing is cropped if the section has no scan of one of the model's channels.
    """
    channels = [found[0] for wanted in header.channels if (found := matches(wanted, job.scanned_channels))]
    if len(channels) < len(header.channels):
        return []
    image, indices = job.results.image(), [job.channels.index(channel) for channel in channels]
    masks = [job.results.measured(cycle) for cycle in sorted({channel.cycle for channel in channels})]
    centres_um = cells[["x_um", "y_um"]].to_numpy(np.float64, na_value=np.nan)

    depth = image.level_near(SURVEY_PIXEL_UM)
    survey_um = image.pixel_size_um * 2**depth
    contrasts = survey_contrasts(
        [Plane(image.levels[depth], index) for index in indices],
        [mask.levels[depth] for mask in masks],
        centres_xy=centres_um / survey_um,
        side_px=max(round(header.crop_px * header.pixel_size_um / survey_um), 1),
        run=job.run,
    )
    planes = [Plane(image.levels[0], index) for index in indices]
    chosen = slice(None) if rows is None else rows
    return map_crops(
        use,
        CropSource(planes, contrasts, job.results.nuclei(), masks, image.pixel_size_um),
        crop_shape(header),
        centres_xy=px_from_um(centres_um[chosen], image.pixel_size_um),
        labels=cells["label"].fillna(0).to_numpy(np.int64)[chosen],
        block_px=BLOCK_PX,
        run=job.run,
    )
