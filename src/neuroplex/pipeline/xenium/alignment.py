"""Register a bundle's DAPI to the section's image, or refuse with the evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neuroplex.errors import AlignmentError
from neuroplex.geometry import Array, Box, Shape, full_from_reduced
from neuroplex.imaging.mosaic import Mosaic
from neuroplex.imaging.register import Reference, Registration, matrix_from_landmarks, register, warped_overview
from neuroplex.imaging.warp_fit import fit_warp
from neuroplex.io.keypoints import Keypoints
from neuroplex.io.pyramid import Pyramid
from neuroplex.io.xenium.bundle import Bundle
from neuroplex.io.xenium.cells import Segmentation
from neuroplex.io.xenium.explorer import read_alignment
from neuroplex.pipeline.image.evidence import write_evidence
from neuroplex.pipeline.image.tiles import flat_tiles, release_tiles
from neuroplex.pipeline.stage import SectionJob
from neuroplex.pipeline.xenium.check import nuclear_scan
from neuroplex.results import SectionResults
from neuroplex.transforms import TileLayout, Warp

MIN_DEFORMATION_UM = 0.1
DETAIL_SIDE_UM = 80.0
OVERVIEW_SIDE_PX = 900


@dataclass(frozen=True)
class _OneTile:
    """The registered image as a (tile, channel, y, x) raster."""

    image: Pyramid

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.image.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.image.dtype

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        return self.image[index[1:]]


def align_bundle(
    job: SectionJob, draft: SectionResults, bundle: Bundle, segmentation: Segmentation
) -> tuple[Warp, dict[str, Any]]:
    """The warp from the image's pixels to the bundle's, and what `qc.json` says of it. Raises `AlignmentError`."""
    if not any(job.section.images):
        matrix = np.eye(3)
        matrix[:2, 2] = -job.results.tile_layout(1).origins_xy[0]
        return Warp(matrix), {"aligned_on": None, "alignment_error_um": None}
    start = _start(job)
    if start is not None and not job.study.xenium.refine_alignment:
        return Warp(start), {"aligned_on": job.section.xenium_alignment, "alignment_error_um": None}

    image, scan = job.results.image(), nuclear_scan(bundle, segmentation)
    stain = job.nuclear_stain
    assert stain is not None  # the check refuses a section without one
    fixed = Mosaic(_OneTile(image), TileLayout.single(image.shape), image.pixel_size_um)
    reference = Reference(fixed, channel=job.channels.index(stain), run=job.run)
    tiles = flat_tiles(scan, draft.folder / "scratch" / "xenium", focus_channel=0, run=job.run)[0]
    moving = Mosaic(tiles, TileLayout.single(tiles.shape), bundle.pixel_size_um)
    try:
        found = register(reference, moving, start=start, deformation=job.study.xenium.deformation, run=job.run)
        if not found.trusted:
            raise _refusal(job, bundle, reference, found, stain.name)
        np.savez(draft.xenium_views_path, **_views(reference, moving, found))
    finally:
        release_tiles()
    warp = _without_idle_field(found, reference.shape, bundle.pixel_size_um)
    deformation_px = np.linalg.norm(warp.field(found.points_xy), axis=1).max()
    return warp, {
        "aligned_on": stain.name,
        "alignment_error_um": float(np.median(found.errors_um)),
        "alignment_error_p95_um": float(np.percentile(found.errors_um, 95)),
        "patches_tried": found.tried,
        "patches_matched": len(found.points_xy),
        "rotation_degrees": warp.rotation_degrees,
        "mirrored": warp.mirrored,
        "scale": warp.scale * bundle.pixel_size_um / image.pixel_size_um,
        "largest_deformation_um": float(deformation_px * bundle.pixel_size_um),
    }


def _without_idle_field(found: Registration, shape: Shape, pixel_size_um: float) -> Warp:
    """A field this small follows the two microscopes' differences, not the tissue, and strays beyond the patches."""
    warp, points = found.moving_from_fixed, found.points_xy
    if not 0 < np.linalg.norm(warp.field(points), axis=1).max() * pixel_size_um < MIN_DEFORMATION_UM:
        return warp
    return fit_warp(
        points, warp(points), np.ones(len(points)), mirrored=warp.mirrored, shape=shape, spacing_px=None
    ).warp


def _start(job: SectionJob) -> Array | None:
    if not job.section.xenium_alignment:
        return None
    stated = read_alignment(job.study.path(job.section.xenium_alignment))
    return matrix_from_landmarks(stated.moving_xy, stated.fixed_xy) if isinstance(stated, Keypoints) else stated


def _views(reference: Reference, moving: Mosaic, found: Registration) -> dict[str, Any]:
    """Pairs of the image's stain and the bundle's: the whole section, then two places far apart."""
    whole = np.stack([reference.overview.channels[0], warped_overview(reference, found)])
    step = max(whole.shape) // OVERVIEW_SIDE_PX + 1
    pixel_size_um = reference.mosaic.pixel_size_um
    views = {"view_0": whole[:, ::step, ::step], "width_um_0": reference.shape[1] * pixel_size_um}
    along = found.points_xy[np.argsort(found.points_xy.sum(axis=1))]
    for number, (x, y) in enumerate(along[[len(along) // 5, 4 * len(along) // 5]].astype(int).tolist(), start=1):
        box = Box(y, x, y, x).grown(int(DETAIL_SIDE_UM / pixel_size_um / 2) + 1)
        fixed = reference.mosaic.render([reference.channel], box, Warp(full_from_reduced(1)))
        views[f"view_{number}"] = np.stack(
            [*fixed.channels, *moving.render([0], box, found.moving_from_fixed).channels]
        )
        views[f"width_um_{number}"] = box.shape[1] * pixel_size_um
    return views


def _refusal(job: SectionJob, bundle: Bundle, reference: Reference, found: Registration, stain: str) -> AlignmentError:
    folder = job.results.failure_folder("xenium")
    overlay = write_evidence(folder, "xenium", reference, found)
    # In Explorer's keypoints, Xenium is the fixed side.
    ours, theirs = folder / "xenium_fixed.tif", folder / "xenium_alignment.tif"
    aside = ours.rename(folder / "image.tif")
    theirs.rename(ours)
    aside.rename(theirs)
    cure = (
        f"correct {job.section.xenium_alignment}, or use it unconfirmed with `refine_alignment = false` in [xenium]"
        if job.section.xenium_alignment
        else "name Explorer's alignment, or three or more places on both TIFF images there, in `xenium_alignment`"
    )
    return AlignmentError(
        f"Section {job.section.id} cannot be aligned with the Xenium bundle {bundle.folder}: only "
        f"{len(found.points_xy)} of {found.tried} patches of {stain} were found again in its DAPI. See {overlay}. "
        f"Check that the bundle is of the same section. If it is, {cure}."
    )
