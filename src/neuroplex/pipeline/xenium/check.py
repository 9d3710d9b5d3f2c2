"""What can be known to be wrong with a section's Xenium bundle before any long step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from neuroplex.errors import InputError
from neuroplex.io.scan import Scan
from neuroplex.io.xenium.bundle import Bundle, open_bundle
from neuroplex.io.xenium.cells import Segmentation, read_segmentation
from neuroplex.io.xenium.columns import column_names
from neuroplex.io.xenium.drawn import DrawnMask
from neuroplex.io.xenium.explorer import read_alignment
from neuroplex.io.xenium.marker_genes import read_marker_genes
from neuroplex.io.xenium.matrix import MATRIX_QUALITY, read_matrix_ids
from neuroplex.io.xenium.transcripts import REQUIRED
from neuroplex.settings import XeniumSettings
from neuroplex.study import Section, Study


class BundleCheck(NamedTuple):
    own_scan: Scan | None  # of a section that has only its bundle
    advice: list[str]
    disk_needed_bytes: int  # beyond what the section's scans need


def section_bundle(study: Study, section: Section) -> Bundle:
    return open_bundle(study.path(section.xenium or ""))


def check_bundles(study: Study, sections: Sequence[Section]) -> dict[str, BundleCheck]:
    """By the id of each section that has a bundle. Raises one `InputError` with a line for each that is unfit."""
    if study.xenium.marker_genes:
        read_marker_genes(study.path(study.xenium.marker_genes))
    found, problems = {}, []
    for section in (section for section in sections if section.xenium):
        try:
            found[section.id] = _check_bundle(study, section)
        except InputError as error:
            problems.append(f"Section {section.id}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    return found


def _check_bundle(study: Study, section: Section) -> BundleCheck:
    bundle = section_bundle(study, section)
    segmentation = read_segmentation(bundle)
    if bundle.transcripts:
        column_names(bundle.transcripts, REQUIRED)
    if bundle.matrix and (strangers := set(read_matrix_ids(bundle.matrix)) - set(segmentation.ids)):
        raise InputError(
            f"{bundle.matrix} counts {len(strangers):,} cells that the bundle's masks lack, such as {min(strangers)}. "
            "Copy both from the same run, or remove the matrix to count from the transcripts."
        )
    _check_settings(study.xenium, bundle, segmentation)
    places = {each.id: study.path(each.xenium).resolve() for each in study.sections if each.xenium}
    first = next(id_ for id_, place in places.items() if place == places[section.id])
    advice = bundle.lacks + [f"Its bundle is that of section {first} too, so both list all its cells."] * (
        first != section.id
    )
    disk_bytes = bundle.transcripts.stat().st_size if bundle.transcripts else 0
    if not any(section.images):
        return BundleCheck(bundle.morphology or nuclear_scan(bundle, segmentation), advice, disk_bytes)

    if section.xenium_alignment:
        read_alignment(study.path(section.xenium_alignment))
    if study.xenium.refine_alignment or not section.xenium_alignment:
        header = nuclear_scan(bundle, segmentation).header
        disk_bytes += math.prod(header.tile_shape) * header.dtype.itemsize
        if not any(channel.role == "nuclear" and section.images[channel.cycle - 1] for channel in study.channels):
            raise InputError(
                f"{bundle.folder} cannot be aligned, since no scan has a nuclear stain. Name one under [roles], or "
                "give `xenium_alignment` and set `refine_alignment = false` in [xenium]."
            )
    return BundleCheck(None, advice, disk_bytes)


def nuclear_scan(bundle: Bundle, segmentation: Segmentation) -> Scan:
    """The bundle's DAPI, or else a drawing of its masks."""
    if bundle.morphology and (dapi := bundle.morphology.nuclear()):
        return dapi
    if mask := segmentation.nuclei or segmentation.cells:
        return DrawnMask(bundle, mask)
    raise InputError(f"{bundle.folder} has neither a DAPI image nor masks. Copy morphology_focus and cells.zarr.zip.")


def _check_settings(settings: XeniumSettings, bundle: Bundle, segmentation: Segmentation) -> None:
    recounts = settings.from_nuclei or settings.mask == "cell" or settings.min_quality != MATRIX_QUALITY
    needs = {
        "transcripts.parquet": recounts and not bundle.transcripts,
        "nucleus masks in cells.zarr.zip": settings.from_nuclei and not segmentation.nuclei,
        "cell masks in cells.zarr.zip": settings.mask == "cell" and not segmentation.cells,
    }
    for part in (part for part, lacking in needs.items() if lacking):
        raise InputError(
            f"[xenium] asks for a recount, but {bundle.folder} has no {part}. Copy it there, or remove the setting."
        )
