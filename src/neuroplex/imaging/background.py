"""Rolling-ball background (Sternberg 1983), with the shortcuts of ImageJ's Subtract Background.

ImageJ smooths over 3 x 3 pixels, shrinks the image by taking minima, rolls a trimmed ball under the small copy and
enlarges the result. The same steps here give its numbers, for a dark background with smoothing on.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster
from neuroplex.imaging.filters import read_padded

# Up to each radius in pixels: how much the image is shrunk, and the percentage trimmed off the ball's rim.
_SHORTCUTS = ((10, 1, 24), (30, 2, 24), (100, 4, 32), (math.inf, 8, 40))
# Strips of about this many pixels stay in the processor's cache from one operation to the next.
_STRIP_PX = 2**16


class _Ball(NamedTuple):
    shrink: int
    heights: Array  # one quadrant, from the ball's top outwards

    @classmethod
    def of(cls, radius_px: float) -> "_Ball":
        if not 0 < radius_px < math.inf:
            raise ValueError(f"the ball's radius must be positive, not {radius_px}")
        shrink, trim = next(each[1:] for each in _SHORTCUTS if radius_px <= each[0])
        radius = max(radius_px / shrink, 1)
        steps = np.arange(int(radius - int(trim * radius) // 100 + 0.5) + 1)
        return cls(shrink, np.sqrt(np.maximum(radius**2 - steps**2 - steps[:, None] ** 2, 0)).astype(np.float32))

    @property
    def reach(self) -> int:
        return len(self.heights) - 1


class Levelled(NamedTuple):
    pixels: Array  # as they were read
    background: Array  # float32


def subtract_background(image: Raster, box: Box, *, radius_px: float) -> Array:
    """A window of a (y, x) image less its rolling-ball background: float32, and never below 0.

    Any window gives the values that the whole image would. Pixels that are not a number stay so, and do not hold the
    ball down. Anything wider than the ball counts as background, so a large plaque comes out hollow.
    """
    pixels, background = rolling_ball(image, box, radius_px=radius_px)
    np.subtract(pixels, background, out=background, casting="unsafe")
    return np.maximum(background, 0, out=background)


def rolling_ball(image: Raster, box: Box, *, radius_px: float) -> Levelled:
    """A window's pixels and the background under them. It reads at most twice the radius around the window."""
    ball, whole = _Ball.of(radius_px), Box.whole(image.shape)
    if len(image.shape) != 2 or box.empty or box.clipped(whole) != box:
        raise ValueError(f"{box} is no window of a (y, x) image of shape {image.shape}")
    small = whole.reduced(ball.shrink)
    nodes = box.reduced(ball.shrink).grown(1)  # those that the window is interpolated from
    rolled = nodes.clipped(small)
    touched = rolled.grown(2 * ball.reach)
    known = touched.clipped(small)

    window = Box(*(edge * ball.shrink for edge in known)).clipped(whole).grown(1)
    pixels = read_padded(image, (), window)
    surface = np.full(touched.shape, np.nan, np.float32)
    _shrink(pixels, ball.shrink, out=surface[known.within(touched).slices])
    background = -_lowest(-_lowest(surface, ball.heights), ball.heights)

    # Beyond the outermost nodes, ImageJ carries the slope on.
    beyond = (
        (rolled.top - nodes.top, nodes.bottom - rolled.bottom),
        (rolled.left - nodes.left, nodes.right - rolled.right),
    )
    background = np.pad(background, beyond, mode="reflect", reflect_type="odd")
    if ball.shrink > 1:
        background = cv2.resize(background, None, fx=ball.shrink, fy=ball.shrink, interpolation=cv2.INTER_LINEAR)
    enlarged = Box(*(edge * ball.shrink for edge in nodes))
    return Levelled(pixels[box.within(window).slices], background[box.within(enlarged).slices])


def _shrink(padded: Array, factor: int, *, out: Array) -> None:
    """The least 3 x 3 mean in each square of `factor`, from pixels with a border of one."""
    rows = max(_STRIP_PX // (padded.shape[1] * factor), 1)
    for top in range(0, len(out), rows):
        strip = padded[top * factor : (top + rows) * factor + 2].astype(np.float32)
        sums = strip[:-2] + strip[1:-1]
        sums += strip[2:]
        across = sums[:, :-2] + sums[:, 1:-1]
        across += sums[:, 2:]
        out[top : top + rows] = _least_of_rows(_least_of_rows(across, factor).T, factor).T
    out /= 9


def _least_of_rows(values: Array, count: int) -> Array:
    least = values[::count].copy(order="K")
    for first in range(1, count):
        rows = values[first::count]
        np.fmin(least[: len(rows)], rows, out=least[: len(rows)])
    return least


def _lowest(surface: Array, heights: Array) -> Array:
    """How high the ball's centre can rise under each point that lies the ball's reach inside `surface`.

    Four points share each height of the ball, so rows are paired before it is subtracted and columns after.
    """
    reach, width = len(heights) - 1, surface.shape[1]
    lowest = np.empty((len(surface) - 2 * reach, width), np.float32)
    rows = max(_STRIP_PX // (4 * width), 1)
    for top in range(0, len(lowest), rows):
        # Flat strips make each step one long loop. What wraps round lands in the columns that are cut off.
        out, flat = lowest[top : top + rows].ravel(), surface[top:].ravel()
        size = len(out)
        lines = [flat[row * width : row * width + size] for row in range(2 * reach + 1)]
        pairs = [np.fmin(lines[reach - down], lines[reach + down]) for down in range(reach + 1)]
        column, lowered, inner = np.empty_like(out), np.empty_like(out), out[reach : size - reach]
        inner[:] = np.nan
        for across, profile in enumerate(heights):
            np.subtract(pairs[0], profile[0], out=column)
            for pair, height in zip(pairs[1:], profile[1:], strict=True):
                np.fmin(column, np.subtract(pair, height, out=lowered), out=column)
            for start in {reach - across, reach + across}:
                np.fmin(inner, column[start : start + len(inner)], out=inner)
    return lowest[:, reach : width - reach].copy()
