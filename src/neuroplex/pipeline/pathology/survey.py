"""Gather a section's lesions: found automatically or taken from boxes, and then corrected."""

from typing import Any

import numpy as np
import shapely

from neuroplex.geometry import Array, um_from_px
from neuroplex.pathology.corrections import correct
from neuroplex.pathology.find import find_lesions
from neuroplex.pathology.objects import Lesion, in_reading_order, outline_of
from neuroplex.pathology.tissue import TissueMap
from neuroplex.pipeline.drawn.boxes import BoxedProfile, boxed_profiles, searched_area
from neuroplex.pipeline.pathology.corrections import read_marks
from neuroplex.pipeline.pathology.distances import Survey
from neuroplex.pipeline.pathology.stains import ROLE_OF_KIND, SectionStains, lesion_channels, witness_channels


def survey_section(stains: SectionStains) -> tuple[Survey, dict[str, Any], list[str]]:
    """The survey, its summary for `qc.json`, and warnings."""
    job, settings = stains.job, stains.job.study.pathology
    marks = read_marks(job.study, job.section, job.results)
    channels, tissue = lesion_channels(job), stains.tissue()
    signals = stains.signals(tissue) if channels else {}
    lesions = find_lesions(
        signals,
        tissue,
        pixel_size_um=stains.pixel_size_um,
        min_plaque_area_um2=settings.min_plaque_area_um2,
        run=job.run,
    )
    seen = {kind: stains.overview(channels[role])[1] for kind, role in ROLE_OF_KIND.items() if role in channels}

    boxed: list[str] = []
    for kind in ("plaque", "tangle"):
        if kind in seen and (profiles := boxed_profiles(job, kind)) is not None:
            boxed.append(kind)
            least_um2 = settings.min_plaque_area_um2 if kind == "plaque" else 0
            lesions = [lesion for lesion in lesions if lesion.kind != kind]
            lesions += [_boxed(kind, one, stains.full_pixel_um) for one in profiles if one.area_um2 >= least_um2]
            seen[kind] &= _within(searched_area(job, kind), tissue)

    lesions, corrections = correct(in_reading_order(lesions), marks)
    for kind in sorted({lesion.kind for lesion in lesions} - seen.keys()):  # drawn, with no stain of its own
        seen[kind] = stains.overview(job.scanned_channels[0])[1]
    survey = Survey(lesions, tissue, seen, list(seen) if settings.distance == "centre" else boxed)
    summary = settings.model_dump() | {
        "counts": {kind: len(survey.of_kind(kind)) for kind in seen},
        "channels": {role: channel.name for role, channel in channels.items()},
        "least_contrast": {channel.name: signals[role].unit for role, channel in channels.items()},
        "boxed": boxed,
        "corrections": corrections if job.section.corrections else None,
    }
    warnings = []
    is_lone = len(channels.keys() & {"amyloid", "tau"}) == 1 and len(witness_channels(job)) < 2
    if is_lone and any(lesion.source == "automatic" and lesion.kind != "vessel" for lesion in lesions):
        warnings.append("The panel has too few markers to tell lipofuscin by, so check the smallest lesions by eye.")
    if missed := corrections["missed"]:
        warnings.append(f"{missed} of the {len(marks)} marks in `corrections` hit no object, and changed nothing.")
    return survey, summary, warnings


def _boxed(kind: str, profile: BoxedProfile, pixel_size_um: float) -> Lesion:
    x_um, y_um = profile.centre_um.tolist()
    outline = outline_of(profile.mask, profile.box, pixel_size_um)
    return Lesion(kind, profile.subtype, outline, "boxed", np.nan, (x_um, y_um), profile.area_um2)


def _within(area: shapely.Geometry | None, tissue: TissueMap) -> Array:
    if area is None:
        return np.ones_like(tissue.mask)
    y_um, x_um = (um_from_px(np.arange(side), tissue.pixel_size_um) for side in tissue.mask.shape)
    return np.asarray(shapely.intersects_xy(area, x_um, y_um[:, None]))
