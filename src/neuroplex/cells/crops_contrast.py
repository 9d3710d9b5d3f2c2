"""Bring each channel of a section to a standard brightness, so that a network meets every section alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster
from neuroplex.tasks import TaskMap, in_turn

# Above 0, so that what is darker than the background, such as a vessel's lumen, stays visible.
BACKGROUND_LEVEL = 32
# Pixels this large show cell bodies, and are few enough for the survey to cost little.
SURVEY_PIXEL_UM = 1.3

_DARK, _BACKGROUND, _BRIGHT = 10, 25, 99.5  # percentiles of the pixels around nuclei
# In units of the spread below the background: a channel that stains nothing in a section is not amplified.
_LEAST_SPAN = 12.0
_BLOCK_PX = 256
_MAX_CELLS = 2000


@dataclass(frozen=True)
class Contrast:
    background: float
    bright: float

    def eight_bit(self, pixels: Array, *, out: Array) -> None:
        """Write `BACKGROUND_LEVEL` for the background and 255 for bright, with everything beyond cut off."""
        gain = (255 - BACKGROUND_LEVEL) / (self.bright - self.background) if self.bright > self.background else 0.0
        if pixels.dtype not in (np.uint8, np.uint16):
            pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        cv2.addWeighted(pixels, gain, pixels, 0, BACKGROUND_LEVEL - gain * self.background, out, cv2.CV_8U)


def survey_contrasts(
    channels: Sequence[Raster], measured: Sequence[Raster], *, centres_xy: Array, side_px: int, run: TaskMap = in_turn
) -> list[Contrast]:
    """Each channel's levels in squares around a sample of the cells, where none of the `measured` masks is 0.

    Looking only around nuclei keeps empty glass from passing for background.
    """
    height, width = channels[0].shape
    centres_xy = centres_xy[((centres_xy >= 0) & (centres_xy < (width, height))).all(axis=1)].astype(np.int64)
    centres_xy = centres_xy[np.lexsort(centres_xy.T)][:: len(centres_xy) // _MAX_CELLS + 1]
    block_xy = centres_xy // _BLOCK_PX
    groups = [centres_xy[(block_xy == block).all(axis=1)] for block in np.unique(block_xy, axis=0)]
    samples = run(partial(_sample, channels, measured, side_px), groups, "Surveying the stains")
    return [_levels(values) for values in np.hstack([np.empty((len(channels), 0), np.float32), *samples])]


def _sample(channels: Sequence[Raster], measured: Sequence[Raster], side_px: int, centres_xy: Array) -> Array:
    """The pixels, (channel, n), around cells that lie in one block."""
    left, top = (centres_xy[0] // _BLOCK_PX * _BLOCK_PX).tolist()
    box = Box(top, left, top + _BLOCK_PX, left + _BLOCK_PX).clipped(Box.whole(channels[0].shape))
    centres = np.zeros(box.shape, np.uint8)
    centres[centres_xy[:, 1] - top, centres_xy[:, 0] - left] = 1
    wanted = cv2.dilate(centres, np.ones((side_px, side_px), np.uint8)) > 0
    for mask in measured:
        wanted &= mask[box.slices] != 0
    return np.stack([channel[box.slices][wanted] for channel in channels]).astype(np.float32)


def _levels(values: Array) -> Contrast:
    values = values[np.isfinite(values)]
    if not values.size:
        return Contrast(0.0, 0.0)
    dark, background, bright = np.percentile(values, [_DARK, _BACKGROUND, _BRIGHT]).tolist()
    return Contrast(background, max(bright, background + _LEAST_SPAN * (background - dark)))
