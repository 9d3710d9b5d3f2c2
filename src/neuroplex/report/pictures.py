"""Turn pixels into pictures. A picture in the making is (y, x) grey or (y, x, 3) RGB, from 0 to 1."""

from collections.abc import Sequence

import cv2
import numpy as np

from neuroplex.geometry import Array, Box
from neuroplex.io.pyramid import Pyramid
from neuroplex.report.blocks import Picture

JPEG_QUALITY = 82
BACKGROUND_PERCENTILE = 40
GAMMA = 0.8  # lifts faint processes
FIXED_COLOUR, MOVING_COLOUR = "FF00FF", "00FF00"


def rgb(colour: str) -> Array:
    """From six hex digits."""
    return np.frombuffer(bytes.fromhex(colour), np.uint8) / np.float32(255)


def stretch(image: Array, window: tuple[float, float] | None = None) -> Array:
    """Scale to 0..1 between the window's ends, or between those of the pixels that were scanned."""
    if window is None:
        sample = image.ravel()[:: image.size // 100_000 + 1]
        window = np.percentile(sample[sample != 0], [BACKGROUND_PERCENTILE, 99.7]).tolist() if sample.any() else (0, 1)
    low, high = window
    scaled = np.clip((image.astype(np.float32) - low) / max(high - low, 1e-12), 0, 1)
    return cv2.pow(scaled, GAMMA)


def overlay(fixed: Array, moving: Array) -> Array:
    """Magenta and green, which add up to white where the two agree."""
    magenta, green = stretch(fixed), stretch(moving)
    return cv2.merge([magenta, green, magenta])


def view(pyramid: Pyramid, channel: int | None, box: Box | None = None, *, side_px: int) -> Array:
    """A window of one channel, or of labels, no larger than `side_px`. The default window is everything."""
    box = box or Box.whole(pyramid.shape)
    factor = max(1.0, max(box.shape) / side_px)
    depth = min(int(np.log2(factor)), len(pyramid.levels) - 1)
    pixels = pyramid.levels[depth][*(() if channel is None else (channel,)), *box.reduced(2**depth).slices]
    height, width = (max(1, round(side / factor)) for side in box.shape)
    if channel is None:
        return cv2.resize(pixels.astype(np.int32), (width, height), interpolation=cv2.INTER_NEAREST)
    return cv2.resize(pixels.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)


def composite(
    image: Pyramid, channels: Sequence[int], colours: Sequence[str], box: Box | None = None, *, side_px: int
) -> Array:
    """Channels added up in their colours, each between the ends of its display window."""
    windows, layers = [each["window"] for each in image.channels], []
    for channel, colour in zip(channels, colours, strict=True):
        pixels, low, high = (
            view(image, channel, box, side_px=side_px),
            windows[channel]["start"],
            windows[channel]["end"],
        )
        if len(channels) > 1:  # several backgrounds would add up to a fog
            low = float(np.clip(np.percentile(pixels[::4, ::4], BACKGROUND_PERCENTILE), low, (low + high) / 2))
        layers.append(stretch(pixels, (low, high))[..., None] * rgb(colour))
    return np.asarray(np.minimum(np.sum(layers, axis=0), 1))


def outlines(labels: Array) -> Array:
    """The pixels at the edge of each labelled object."""
    padded = np.pad(labels, 1, mode="edge")
    around = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return np.asarray((labels > 0) & np.any([side != labels for side in around], axis=0))


def with_scale_bar(picture: Array, *, width_um: float) -> Array:
    """A copy with a bar of a round length in its lower left corner."""
    height, width = picture.shape[:2]
    lengths_um = np.outer(10.0 ** np.arange(-1, 6), [1, 2, 5]).ravel()
    length_um = float(lengths_um[max(int(np.searchsorted(lengths_um, width_um / 4)) - 1, 0)])
    marked = _eight_bit(picture)
    size = float(np.clip(width / 900, 0.42, 0.8))
    left, bottom = round(14 * size), height - round(14 * size)
    right, top = left + round(length_um / width_um * width), bottom - round(7 * size)
    text = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} um"
    (text_width, text_height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, size, 1)
    baseline, white = top - round(8 * size), (255, 255, 255)
    marked[max(baseline - text_height - left // 2, 0) :, : max(right, left + text_width) + left] //= 4
    cv2.rectangle(marked, (left, top), (right, bottom), white, cv2.FILLED)
    cv2.putText(marked, text, (left, baseline), cv2.FONT_HERSHEY_SIMPLEX, size, white, 1, cv2.LINE_AA)
    return marked


def encode(picture: Array, label: str = "", *, lossless: bool = False) -> Picture:
    pixels = np.ascontiguousarray(_eight_bit(picture)[..., ::-1] if picture.ndim == 3 else _eight_bit(picture))
    if lossless:
        return Picture(cv2.imencode(".png", pixels)[1].tobytes(), "image/png", label)
    # Full colour resolution, since thin coloured fringes are the point of an overlay.
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        JPEG_QUALITY,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return Picture(cv2.imencode(".jpg", pixels, options)[1].tobytes(), "image/jpeg", label)


def _eight_bit(picture: Array) -> Array:
    return picture.copy() if picture.dtype == np.uint8 else (255 * picture + 0.5).astype(np.uint8)
