"""What can be known to be wrong with a section's Xenium bundle before any long step."""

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


def section_bundle(study: Study, section: Section) -> Bundle:
    return open_bundle(study.path(section.xenium or ""))


def check_bundle(study: Study, section: Section) -> tuple[Scan | None, list[str]]:
    """The scan of a section that has only its bundle, and what the bundle lacks. Raises `InputError`."""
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
    if study.xenium.marker_genes:
        read_marker_genes(study.path(study.xenium.marker_genes))
    if not any(section.images):
        return bundle.morphology or nuclear_scan(bundle, segmentation), bundle.lacks

    if section.xenium_alignment:
        read_alignment(study.path(section.xenium_alignment))
    if study.xenium.refine_alignment or not section.xenium_alignment:
        nuclear_scan(bundle, segmentation)
        if not any(channel.role == "nuclear" and section.images[channel.cycle - 1] for channel in study.channels):
            raise InputError(
                f"{bundle.folder} cannot be aligned, since no scan has a nuclear stain. Name one under [roles], or "
                "give `xenium_alignment` and set `refine_alignment = false` in [xenium]."
            )
    return None, bundle.lacks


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
