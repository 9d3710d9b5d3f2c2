"""Each marker's mean over glial profiles, after the rolling ball."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from neuroplex.cells.glia.profiles import Profiles
from neuroplex.cells.measure import MAX_UNMEASURED_FRACTION
from neuroplex.cells.runs import Runs
from neuroplex.geometry import Array, Box, Raster
from neuroplex.imaging.background import rolling_ball
from neuroplex.io.zarr_array import Plane
from neuroplex.pipeline.stage import SectionJob
from neuroplex.study import Channel


def marker_channels(job: SectionJob) -> list[Channel]:
    """Each marker once. Repeats serve alignment, and have been through more rounds of stripping."""
    first_cycle = {channel.marker: channel.cycle for channel in reversed(job.channels)}
    return [channel for channel in job.channels if channel.cycle == first_cycle[channel.marker]]


def bounds(runs: Runs) -> Box:
    right = int((runs.column + runs.length).max())
    return Box(int(runs.row.min()), int(runs.column.min()), int(runs.row.max()) + 1, right)


def marker_means(job: SectionJob, groups: Sequence[Profiles]) -> list[Array]:
    """For groups of profiles that lie close together: (profiles, `marker_channels`), NaN where not measured."""
    channels, firsts = marker_channels(job), np.cumsum([0, *(group.size for group in groups)])
    means = np.full((firsts[-1], len(channels)), np.nan)
    if not len(means):
        return np.split(means, firsts[1:-1])
    runs = Runs.joined([each.core._replace(label=each.core.label + firsts[i] - 1) for i, each in enumerate(groups)])
    runs = runs.taken(np.argsort(runs.label, kind="stable"))
    image, box = job.results.image(), bounds(runs)
    area_px = np.bincount(runs.label, runs.length).astype(np.intp)
    places, starts = np.divmod(runs.within(box).flat_index(box.shape[1]), box.shape[1]), np.cumsum(area_px) - area_px
    radius_px = job.study.glia.background_radius_um / image.pixel_size_um

    for cycle, members in groupby(channels, lambda channel: channel.cycle):
        gaps = _Gaps(job.results.measured(cycle))
        for channel in members:
            plane = _WithGaps(Plane(image.levels[0], job.channels.index(channel)), gaps)
            pixels, background = rolling_ball(plane, box, radius_px=radius_px)
            values = np.maximum(pixels[places] - background[places], 0)
            missing = ~np.isfinite(values)
            values[missing] = 0
            measured_px = area_px - np.add.reduceat(missing, starts, dtype=np.intp)
            trusted = measured_px >= (1 - MAX_UNMEASURED_FRACTION) * area_px
            total = np.add.reduceat(values, starts, dtype=np.float64)
            np.divide(total, measured_px, out=means[:, channels.index(channel)], where=trusted)
    return np.split(means, firsts[1:-1])


@dataclass
class _Gaps:
    """Where a cycle was not measured. Its channels all ask for the same window."""

    measured: Raster
    last: tuple[Any, Array | None] = field(default=(None, None))

    def within(self, index: Any) -> Array | None:
        if index != self.last[0]:
            window = self.measured[index]
            self.last = index, None if window.all() else window == 0
        return self.last[1]


@dataclass(frozen=True)
class _WithGaps:
    """A plane that reads as NaN where it was not measured, so that the ball does not sink there."""

    plane: Raster
    gaps: _Gaps

    @property
    def shape(self) -> tuple[int, ...]:
        return self.plane.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def __getitem__(self, index: Any) -> Array:
        pixels, gaps = self.plane[index], self.gaps.within(index)
        if gaps is not None:
            pixels = pixels.astype(np.float32)
            np.copyto(pixels, np.nan, where=gaps)
        return pixels
