"""Make one cycle's scan readable as a single image: focused, stitched and evenly lit."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Raster
from neuroplex.imaging.mosaic import Mosaic
from neuroplex.imaging.shading import ShadingFit, estimate_scan_shading, measured_shading
from neuroplex.imaging.stitch import Stitching, stitch
from neuroplex.io.conventions import counted
from neuroplex.io.scan import ScanHeader
from neuroplex.pipeline.image.fields import read_field
from neuroplex.pipeline.image.tiles import flat_tiles
from neuroplex.pipeline.stage import SectionJob
from neuroplex.study import Channel

# A stage's unit and the pixel size are both stated to better than this, unless one of them is wrong.
PIXEL_SIZE_TOLERANCE = 0.05


@dataclass(frozen=True)
class StitchedCycle:
    number: int
    header: ScanHeader
    channels: list[Channel]
    mosaic: Mosaic
    stitching: Stitching
    shading: list[ShadingFit]
    unfocused_tiles: list[int]  # counted from 1, without empty ones


def stitch_cycle(job: SectionJob, number: int, scratch: Path) -> StitchedCycle:
    scan = job.scans[number]
    header = scan.header
    assert header.pixel_size_um is not None  # the check refuses a scan without one
    channels = [channel for channel in job.channels if channel.cycle == number]
    elsewhere = {channel.marker for channel in job.channels if channel.cycle != number}
    guides = [channel.index_in_scan for channel in channels if channel.role == "nuclear"]
    guides += [c.index_in_scan for c in channels if c.marker in elsewhere and c.role != "nuclear"]
    others = [index for index in range(len(channels)) if index not in guides]

    tiles, unfocused = flat_tiles(scan, scratch / f"c{number}", focus_channel=[*guides, *others][0], run=job.run)
    scale = header.position_unit_um and header.position_unit_um / header.pixel_size_um
    place = partial(stitch, tiles, header.positions_xy, stated_scale=scale, run=job.run)
    stitching = place(channels=guides or others)
    if stitching.camera_from_stage is None and guides and others:
        stitching = place(channels=[*others, *guides])
    if stitching.camera_from_stage is None and header.positions_in_px:  # such positions are in the camera's axes
        stitching = place(channels=[*guides, *others], camera_from_stage=np.eye(2))
    shading = _shading(job, number, tiles, stitching)
    mosaic = Mosaic(tiles, stitching.layout, header.pixel_size_um, [fit.shading for fit in shading])
    unfocused = [tile + 1 for tile in unfocused if stitching.matched[tile]]
    return StitchedCycle(number, header, channels, mosaic, stitching, shading, unfocused)


def _shading(job: SectionJob, number: int, tiles: Raster, stitching: Stitching) -> list[ShadingFit]:
    study, header = job.study, job.scans[number].header
    indices = range(header.n_channels)
    if not study.image.correct_illumination:
        return [ShadingFit(None, "turned off in the study file") for _ in indices]
    cycle = study.cycles[number - 1] if any(job.section.images) else None
    if cycle and (cycle.flat_field or cycle.dark_field):
        flat, dark = (
            read_field(study.path(name), header) if name else [None] * len(indices)
            for name in (cycle.flat_field, cycle.dark_field)
        )
        if cycle.flat_field and any(image is not None and image.mean() <= 0 for image in flat):
            raise InputError(f"{study.path(cycle.flat_field)} holds no light. Give an image of an even slide.")
        return [ShadingFit(measured_shading(flat[index], dark[index]), "measured fields") for index in indices]
    if header.n_tiles == 1 or stitching.camera_from_stage is None:
        return [ShadingFit(None, "one image holds too little evidence for a flat field") for _ in indices]
    return estimate_scan_shading(tiles, stitching.layout, run=job.run)


def stitching_qc(cycle: StitchedCycle) -> dict[str, Any]:
    stitching = cycle.stitching
    seam_px = stitching.seam_error_px
    return {
        "tiles": cycle.header.n_tiles,
        "z_planes": cycle.header.n_planes,
        "pixel_size_um": cycle.mosaic.pixel_size_um,
        "tiles_placed_by_stage": (np.flatnonzero(~stitching.matched) + 1).tolist(),
        "tiles_never_in_focus": cycle.unfocused_tiles,
        "seam_error_um": None if seam_px is None else seam_px * cycle.mosaic.pixel_size_um,
        "lens_distortion_corrected": stitching.layout.lens_px is not None,
        "illumination": [
            {
                "channel": channel.name,
                "corrected": fit.shading is not None,
                "note": fit.note,
                "camera_offset": fit.offset,
                "overlap_mismatch_before": fit.mismatch_before,
                "overlap_mismatch_after": fit.mismatch_after,
            }
            for channel, fit in zip(cycle.channels, cycle.shading, strict=True)
        ],
    }


def stitching_warnings(cycle: StitchedCycle) -> list[str]:
    header, warnings = cycle.header, []
    if all(fit.shading is None for fit in cycle.shading) and "too little evidence" in cycle.shading[0].note:
        what = "is one image, so it was not stitched," if header.n_tiles == 1 else f"has {header.n_tiles} tiles"
        warnings.append(
            f"Cycle {cycle.number} {what} and gives too little evidence for a flat field. Its illumination and camera "
            "offset were left alone; `flat_field` and `dark_field` can supply them."
        )
    if not cycle.stitching.matched.any():
        warnings.append(f"Cycle {cycle.number}: no overlaps could be matched, so every tile lies where the stage says.")
    if unfocused := cycle.unfocused_tiles:
        warnings.append(
            f"Cycle {cycle.number} has {counted(len(unfocused), 'tile')} whose z-stack may miss the focus: "
            f"{', '.join(map(str, unfocused[:20]))}."
        )
    if (
        cycle.stitching.seam_error_px is not None
        and header.position_unit_um
        and cycle.stitching.camera_from_stage is not None
    ):
        implied_um = header.position_unit_um / np.sqrt(abs(np.linalg.det(cycle.stitching.camera_from_stage)))
        if abs(implied_um / cycle.mosaic.pixel_size_um - 1) > PIXEL_SIZE_TOLERANCE:
            warnings.append(
                f"Cycle {cycle.number}: the stage's steps imply pixels of {implied_um:.4g} µm, but "
                f"{cycle.mosaic.pixel_size_um:.4g} µm is stated and was used. If that is wrong, set `pixel_size_um`."
            )
    return warnings
