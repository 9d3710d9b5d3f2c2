"""A stain's light above the section's own background, and how much of it is more than chance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.pathology import masks
from neuroplex.pathology.tissue import TissueMap

WORKING_PIXEL_UM = 0.65
_NODE_UM = 20.0
_NARROW_NODES = 5
_WIDE_NODES = 13  # a median this wide ignores a plaque of 150 µm, which a rolling ball would hollow
_SAMPLE_PX, _SAMPLES = 256, 12
_TEXTURE_UM = 0.8
_LEAST_TEXTURES = 4.0
# Autofluorescence is mottled, and over a whole section its rarest patches pass any test against noise.
_LEAST_GLOW_SHARE = 0.2
_LEAST_PEAK_SHARE = 0.04
_CLIPPED_SHARE = 0.15


class Stain(NamedTuple):
    """A channel, with pixels near `WORKING_PIXEL_UM`."""

    pixels: Raster
    measured: Raster | None = None
    carried: tuple[tuple[Raster, float], ...] = ()  # earlier channels, and the fraction of each that shows in this one

    def read(self, box: Box) -> tuple[Array, Array]:
        """The light, less what was carried over, and where it was measured."""
        light = self.pixels[box.slices].astype(np.float32)
        for source, fraction in self.carried:
            light -= np.float32(fraction) * source[box.slices]
        seen = np.isfinite(light)
        if self.measured is not None:
            seen &= self.measured[box.slices] > 0
        if not seen.all():
            light[~seen] = 0
        return light, seen


@dataclass(frozen=True)
class Signal:
    """A stain less its background, in units of the least contrast that counts as staining."""

    stain: Stain
    nodes: Array  # the background, on a coarse grid
    node_px: int
    unit: float = 1.0

    def read(self, box: Box) -> Array:
        """0 where nothing was measured, and beyond the image."""
        inside = box.clipped(Box.whole(self.stain.pixels.shape))
        light, seen = self.stain.read(inside)
        window = np.zeros(box.shape, np.float32)
        window[inside.within(box).slices] = (light - self._background(inside)) * seen / np.float32(self.unit)
        return window

    def _background(self, box: Box) -> Array:
        def between(nodes: Array, start: int, stop: int) -> Array:
            place = np.clip((np.arange(start, stop) + 0.5) / self.node_px - 0.5, 0, len(nodes) - 1)
            low, share = place.astype(int), (place % 1).astype(np.float32)[:, None]
            return np.asarray(nodes[low] * (1 - share) + nodes[np.minimum(low + 1, len(nodes) - 1)] * share)

        first = max(box.top // self.node_px - 1, 0)
        across = between(self.nodes[first : box.bottom // self.node_px + 2].T, box.left, box.right)
        return between(
            np.ascontiguousarray(across.T), box.top - first * self.node_px, box.bottom - first * self.node_px
        )


def calibrate(stain: Stain, overview: Stain, tissue: TissueMap, *, pixel_size_um: float) -> Signal:
    """`overview` is the same stain on the grid of `tissue`."""
    overview_light, seen = overview.read(Box.whole(tissue.mask.shape))
    seen = masks.shrunk(seen, 1.5) if masks.shrunk(seen, 1.5).any() else seen
    inside = seen & tissue.mask if (seen & tissue.mask).any() else seen
    if not inside.any():
        return Signal(stain, np.zeros((1, 1), np.float32), 1)
    usual, glass = float(np.median(overview_light[inside])), seen & ~masks.grown(tissue.mask, 2)
    # With no glass in view, some of the level may be the camera's offset.
    glow = usual - float(np.median(overview_light[glass])) if glass.any() else usual / 2

    # Glass counts as usual tissue, so that neither the tissue's edge nor a scrap of meninges stands out from it.
    step, factor = max(round(_NODE_UM / tissue.pixel_size_um), 1), round(tissue.pixel_size_um / pixel_size_um)
    coarse = cv2.medianBlur(np.where(inside, overview_light, np.float32(usual)), 3)
    coarse = np.pad(coarse, (0, step), mode="edge")[step // 2 :: step, step // 2 :: step]

    # With no background to go by, only the brightest light gives a scale.
    raw = _samples(lambda box: stain.pixels[box.slices], stain.pixels.shape, inside, factor)
    is_clipped = bool(np.mean(raw == raw.min()) > _CLIPPED_SHARE)
    floor = _LEAST_PEAK_SHARE * (float(overview_light[inside].max()) - usual) if is_clipped else 0.0

    def above(background: Array) -> Signal:
        # The brighter side wins at a border, such as that of white matter.
        signal = Signal(stain, masks.local_peak(background, 1), step * factor)
        sigma_px = _TEXTURE_UM / pixel_size_um
        values = _samples(lambda box: masks.smoothed(signal.read(box), sigma_px), stain.pixels.shape, inside, factor)
        dark, middle, light = np.percentile(values, [15.9, 50, 84.1]).tolist()
        # Lesions do not touch the darker half of the pixels, but a background cut off at zero has no such half.
        texture = light - middle if is_clipped else middle - dark
        return replace(signal, unit=max(_LEAST_TEXTURES * texture, _LEAST_GLOW_SHARE * glow, floor) or 1.0)

    # With the clear lesions set aside, a narrower median can follow uneven lighting.
    wide = ndimage.median_filter(coarse, _WIDE_NODES, mode="reflect")
    is_stained = coarse > wide + above(wide).unit
    return above(ndimage.median_filter(np.where(is_stained, wide, coarse), _NARROW_NODES, mode="reflect"))


def _samples(read: Callable[[Box], Array], shape: tuple[int, ...], inside: Array, factor: int) -> Array:
    """Pixels of the tissue, from windows spread over it."""
    boxes = [box for box in blocks(shape, _SAMPLE_PX) if inside[box.reduced(factor).slices].any()]
    samples = []
    for box in boxes[:: -(-len(boxes) // _SAMPLES)]:
        rows, columns = (np.arange(part.start, part.stop, 3) // factor for part in box.slices)
        samples.append(read(box)[::3, ::3][inside.take(rows, 0, mode="clip").take(columns, 1, mode="clip")])
    values = np.concatenate(samples)
    return values if len(values) else np.zeros(1)
