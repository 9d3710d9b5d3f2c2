"""Autofluorescent granules, such as lipofuscin: small spots that shine in nearly every channel."""

from collections.abc import Sequence

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.imaging.filters import band_pass, read_padded
from neuroplex.tasks import TaskMap, in_turn

MIN_CHANNELS = 4  # with fewer, a cell that carries them all looks the same
SHARE_OF_CHANNELS = 0.75
MIN_CONTRAST = 4.0  # times the channel's usual texture
BLOCK_PX = 512
MARGIN_PX = 8


def find_granules(image: Raster, channels: Sequence[int], *, run: TaskMap = in_turn) -> Array | None:
    """The (x, y) of each granule in a (channel, y, x) image of about 1.3 µm a pixel; None with too few `channels`."""
    if len(channels) < MIN_CHANNELS:
        return None

    def in_block(box: Box) -> Array:
        window = box.grown(MARGIN_PX)
        lit, shown = np.zeros((2, *window.shape), np.uint8)
        light = np.zeros(window.shape, np.float32)
        for channel in channels:
            pixels = read_padded(image, (channel,), window).astype(np.float32)
            detail = band_pass(pixels, 0.5, 7)
            contrast = detail / (np.percentile(np.abs(detail[::5, ::5]), 70) + np.float32(1e-20))
            lit += contrast > MIN_CONTRAST
            shown += pixels != 0
            light += np.clip(contrast, -100, 100)
        # The tissue's edge shines in every channel too, but is no spot.
        spot = cv2.morphologyEx(light, cv2.MORPH_TOPHAT, np.ones((1, 9), np.uint8))
        spot = np.minimum(spot, cv2.morphologyEx(light, cv2.MORPH_TOPHAT, np.ones((9, 1), np.uint8)))
        peaks = (light == cv2.dilate(light, np.ones((3, 3), np.uint8))) & (spot > 0.8 * light)
        found = peaks & (shown >= MIN_CHANNELS) & (lit >= SHARE_OF_CHANNELS * shown)
        return np.argwhere(found[box.within(window).slices])[:, ::-1] + (box.left, box.top)

    return np.concatenate(run(in_block, blocks(image.shape, BLOCK_PX), "Finding autofluorescence"))
