"""Where the tissue of a registered cycle no longer shows what the first cycle did: lost, folded or out of focus.

One stain that both cycles share is compared cell by cell on a grid about a nucleus wide. Every test is relative to the
section's own typical value, so fading and exposure do not matter.
"""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

from neuroplex.geometry import Array, Box, Raster, blocks
from neuroplex.imaging.filters import band_pass, blur, read_padded, reduce
from neuroplex.imaging.folds import excess_light, find_bands
from neuroplex.imaging.matching import DERIVATIVE
from neuroplex.tasks import TaskMap, in_turn

WORKING_PIXEL_UM = 1.3
CELL_PX = 4
BLOCK_PX = 512
MARGIN_PX = 8
# A cell of the grid is evidence where its contrast is this share of that of well-stained nuclei.
MIN_CONTRAST_SHARE = 0.15
MIN_SIGNAL_SHARE = 0.35
MIN_CORRELATION = 0.5
MIN_SHARPNESS_SHARE = 0.75
SHARPNESS_WINDOW_CELLS = 1.5
DOUBT = 0.1  # the weight of no change in focus, against 1 for a bright nucleus
TINY = 1e-20
TISSUE_REACH_UM = 40.0  # how far a verdict extends from the nucleus that it rests on


class Tissue(IntEnum):
    SOUND = 0
    LOST = 1
    FOLDED = 2
    OUT_OF_FOCUS = 3
    NOT_SCANNED = 4

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True)
class TissueChange:
    """Maps on a grid of `CELL_PX` pixels."""

    state: Array  # a `Tissue` for the later cycle
    first_out_of_focus: Array  # the first cycle is the blurred one here
    tissue: Array
    error_um: Array  # misalignment that is left; NaN far from any matching detail
    signal: float | None  # the stain's contrast in the later cycle, over that in the first


def compare_tissue(
    first: Raster, later: Raster, scanned: tuple[Raster, Raster], *, pixel_size_um: float, run: TaskMap = in_turn
) -> TissueChange:
    """Compare two registered images whose pixels are near `WORKING_PIXEL_UM`. `scanned` is 0 outside each scan."""
    boxes = blocks(first.shape, BLOCK_PX)
    grid_shape = Box.whole(first.shape).reduced(CELL_PX).shape
    sums: dict[str, Array] = {}
    parts = run(lambda box: _cell_means(first, later, scanned, box), boxes, "Checking the tissue")
    for box, part in zip(boxes, parts, strict=True):
        for name, means in part.items():
            sums.setdefault(name, np.zeros(grid_shape, np.float32))[box.reduced(CELL_PX).slices] = means
    del parts
    return _judge(sums, pixel_size_um)


def _cell_means(first: Raster, later: Raster, scanned: tuple[Raster, Raster], box: Box) -> dict[str, Array]:
    height, width = (side * CELL_PX for side in box.reduced(CELL_PX).shape)
    window = Box(0, 0, height, width).moved(box.top, box.left).grown(MARGIN_PX)
    f, g = (read_padded(image, (), window).astype(np.float32) for image in (first, later))
    in_first, in_later = (read_padded(mask, (), window) > 0 for mask in scanned)
    # The filters reach past the edge of a scan, where there is nothing to compare.
    clear = cv2.erode((in_first & in_later).view(np.uint8), np.ones((13, 13), np.uint8)).astype(np.float32)
    f_band, g_band = (band_pass(image, 0.8, 11) * clear for image in (f, g))
    f_fine, g_fine = ((image - blur(image, 1.0)) * clear for image in (f, g))
    fx, fy = (cv2.filter2D(f_band, -1, kernel) * clear for kernel in (DERIVATIVE, DERIVATIVE.T))
    factors: dict[str, tuple[Array, Array]] = {
        "f": (f, clear), "g": (g, clear), "clear": (clear, clear), "scanned": (in_later, in_later),
        "ff": (f_band, f_band), "gg": (g_band, g_band), "fg": (f_band, g_band),
        "ff_fine": (f_fine, f_fine), "gg_fine": (g_fine, g_fine), "fg_fine": (f_fine, g_fine),
        "xx": (fx, fx), "yy": (fy, fy), "xy": (fx, fy),
        "xf": (fx, f_band), "yf": (fy, f_band), "xg": (fx, g_band), "yg": (fy, g_band),
    }  # fmt: skip
    inner = Box.whole(f.shape).grown(-MARGIN_PX).slices
    return {name: reduce(one[inner] * other[inner], CELL_PX) for name, (one, other) in factors.items()}


def _judge(sums: dict[str, Array], pixel_size_um: float) -> TissueChange:
    ff, gg, fg = (blur(sums[name], 0.6) + TINY for name in ("ff", "gg", "fg"))
    clear = sums["clear"] > 0.99
    state = np.where(sums["scanned"] > 0, Tissue.SOUND, Tissue.NOT_SCANNED).astype(np.uint8)
    correlation = fg / np.sqrt(ff) / np.sqrt(gg)
    alike = clear & (correlation > 0.8)
    if not alike.any():
        return TissueChange(state, np.zeros_like(clear), clear, np.full(state.shape, np.nan, np.float32), None)

    least_energy = MIN_CONTRAST_SHARE**2 * float(np.percentile(ff[alike], 95))
    stained = clear & (ff > least_energy)
    gains = (fg / ff)[stained & alike]
    # A faint ghost of lost tissue may cover most of the section.
    signal = float(np.median(gains[gains >= MIN_SIGNAL_SHARE * np.percentile(gains, 90)]))
    gg, fg = gg / signal**2, fg / signal
    # Noise and background, which a faded stain magnifies, must not pass for new nuclei or hide old ones.
    floor = np.percentile(gg[clear], 25)
    evidence = clear & (np.maximum(ff, gg) > max(least_energy, min(8 * floor, 10 * least_energy)))
    reach = TISSUE_REACH_UM / (CELL_PX * pixel_size_um)
    tissue = _distance_to(stained) < reach

    matching = evidence & (correlation > MIN_CORRELATION)
    sharpness = _relative_sharpness(sums, signal, matching, clear)
    mismatch = evidence & ((correlation < MIN_CORRELATION) | (fg < MIN_SIGNAL_SHARE * ff))
    blurred = matching & (sharpness < MIN_SHARPNESS_SHARE)
    first_blurred = matching & (sharpness > 1 / MIN_SHARPNESS_SHARE)
    kept = tissue & clear & (_distance_to(evidence & ~mismatch) <= _distance_to(mismatch))
    excess = excess_light(sums["f"], sums["g"] / signal, fg / ff, ff * (stained & alike & ~mismatch & ~blurred), kept)
    doubled = find_bands(excess * (tissue & clear))
    # The rim of a hole is new contrast too, but only a fold brings more light.
    more = (gg >= ff) & (blur(excess, 0.6) > 0)
    verdicts = {
        Tissue.OUT_OF_FOCUS: blurred,
        Tissue.LOST: mismatch & ~blurred & ~more,
        Tissue.FOLDED: mismatch & ~blurred & ~first_blurred & more,
    }
    sound = evidence & ~np.logical_or.reduce(list(verdicts.values()))
    nearest = np.minimum(_distance_to(sound), reach)
    for verdict, where in verdicts.items():
        distance = _distance_to(where)
        state[(distance < nearest) & (state != Tissue.NOT_SCANNED)] = verdict
        nearest = np.minimum(nearest, distance)
    state[doubled] = Tissue.FOLDED
    first_out_of_focus = _distance_to(first_blurred) < np.minimum(_distance_to(evidence & ~first_blurred), reach)
    error_px = _shift_left_px(sums, sound & ~doubled, least_energy)
    return TissueChange(state, first_out_of_focus, tissue, error_px * pixel_size_um, signal)


def _distance_to(cells: Array) -> Array:
    return cv2.distanceTransform((~cells).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def _relative_sharpness(sums: dict[str, Array], signal: float, matching: Array, clear: Array) -> Array:
    """The later cycle's share of fine detail over the first's, 1 being usual."""
    if not matching.any():
        return np.ones(clear.shape, np.float32)
    shares, weight = [], matching.astype(np.float32)
    common = blur(sums["fg_fine"], SHARPNESS_WINDOW_CELLS)
    for name, scale in (("ff", 1 / signal), ("gg", signal)):
        fine, coarse = (blur(sums[key], SHARPNESS_WINDOW_CELLS) + TINY for key in (f"{name}_fine", name))
        # Noise is what the two cycles do not share, and shows best where there is little else.
        plain = clear & (fine <= np.percentile(fine[clear], 25))
        noise = max(float(np.median((fine - scale * common)[plain])), 0)
        share = np.maximum(fine - noise, 0.1 * noise) / coarse
        expected = coarse * np.median(share[matching])
        weight *= expected / (expected + 2 * noise + TINY)
        shares.append(share + TINY)
    # Where noise hides the answer, it comes from further around.
    log_ratio, weight = np.clip(np.log(shares[1] / shares[0]) / 2, -1, 1), weight**2
    near, far = ([blur(values, sigma) for values in (weight * log_ratio, weight)] for sigma in (0.6, 5.0))
    ratio = np.exp((near[0] + far[0]) / (near[1] + far[1] + DOUBT))
    # Where most of a cycle is blurred, the median would take the sharp part for the odd one.
    usual = np.clip(1, *np.percentile(ratio[matching], [15, 85]))
    return np.asarray(ratio / usual)


def _shift_left_px(sums: dict[str, Array], sound: Array, least_energy: float) -> Array:
    """One gradient step between the two images around each cell."""
    names = ("ff", "fg", "xx", "yy", "xy", "xf", "yf", "xg", "yg")
    ff, fg, xx, yy, xy, xf, yf, xg, yg = (blur(sums[name] * sound, 2.0).astype(float) for name in names)
    with np.errstate(divide="ignore", invalid="ignore"):
        bx, by = xf - xg * ff / fg, yf - yg * ff / fg
        damping = 0.02 * (xx + yy)  # along a straight edge the shift cannot be seen
        xx, yy = xx + damping, yy + damping
        shift = np.hypot(yy * bx - xy * by, xx * by - xy * bx) / (xx * yy - xy * xy)
    return np.where(ff > 0.02 * least_energy, shift, np.nan).astype(np.float32)
