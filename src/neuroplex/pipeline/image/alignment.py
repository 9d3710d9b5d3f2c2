"""Register each cycle to the first, on whichever shared stain works, or refuse with the evidence."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from neuroplex.errors import AlignmentError
from neuroplex.imaging.register import Reference, Registration, matrix_from_landmarks, register
from neuroplex.io.keypoints import COLUMNS, Keypoints, read_keypoints
from neuroplex.pipeline.image.cycles import StitchedCycle
from neuroplex.pipeline.image.evidence import write_evidence
from neuroplex.pipeline.image.frame import Frame
from neuroplex.pipeline.stage import SectionJob
from neuroplex.study import Channel
from neuroplex.transforms import Warp

# Below this share of agreeing patches, or above this error, another shared stain is tried as well.
GOOD_SHARE = 0.7
GOOD_ERROR_UM = 0.1
MAX_LANDMARK_MISS_UM = 20.0


@dataclass(frozen=True)
class AlignedCycle:
    cycle: StitchedCycle
    stains: tuple[Channel, Channel]  # compared, in the first cycle and in this one
    registration: Registration
    by_landmarks: bool = False  # with nothing in the pixels to confirm them

    @property
    def mosaic_from_image(self) -> Warp:
        return self.registration.moving_from_fixed


def align_cycles(job: SectionJob, frame: Frame, cycles: list[StitchedCycle]) -> list[AlignedCycle]:
    """Raises one `AlignmentError` that names every cycle which cannot be trusted."""

    @cache
    def reference(stain: Channel) -> Reference:
        return Reference(frame.reference.mosaic, channel=stain.index_in_scan, shape=frame.shape, run=job.run)

    aligned, refusals = [], []
    for cycle in cycles:
        landmarks = _landmarks(job, cycle)
        start = None if landmarks is None else matrix_from_landmarks(*landmarks)
        shared = shared_stains(frame.reference, cycle)
        attempts: list[AlignedCycle] = []
        # With no stain in common only landmarks can succeed, but the pictures to place them on are needed.
        for stains in shared or [(frame.reference.channels[0], cycle.channels[0])]:
            found = register(
                reference(stains[0]),
                cycle.mosaic,
                channel=stains[1].index_in_scan,
                start=start,
                deformation=job.study.image.deformation,
                run=job.run,
            )
            attempts.append(AlignedCycle(cycle, stains, found))
            if found.trusted and found.share >= GOOD_SHARE and np.median(found.errors_um) <= GOOD_ERROR_UM:
                break
        best = max(attempts, key=_merit)
        if not best.registration.trusted and landmarks is not None and start is not None:
            best = _on_landmarks_alone(best, landmarks, Warp(start))
        if cycle.stitching.camera_from_stage is not None and (best.by_landmarks or best.registration.trusted):
            aligned.append(best)
        else:
            refusals.append(_refusal(job, best, reference(best.stains[0]), has_landmarks=landmarks is not None))
    if refusals:
        raise AlignmentError("\n".join(refusals))
    return aligned


def alignment_qc(aligned: AlignedCycle, pixel_size_um: float) -> dict[str, Any]:
    found, warp = aligned.registration, aligned.mosaic_from_image
    scale = aligned.cycle.mosaic.pixel_size_um / pixel_size_um * warp.scale
    deformation_px = np.linalg.norm(warp.field(found.points_xy), axis=1).max() / warp.scale
    return {
        "aligned_on": "landmarks" if aligned.by_landmarks else aligned.stains[1].name,
        "alignment_error_um": float(np.median(found.errors_um)),
        "alignment_error_p95_um": float(np.percentile(found.errors_um, 95)),
        "patches_tried": found.tried,
        "patches_matched": 0 if aligned.by_landmarks else len(found.points_xy),
        "rotation_degrees": warp.rotation_degrees,
        "mirrored": warp.mirrored,
        "scale": scale,
        "largest_deformation_um": float(deformation_px * pixel_size_um),
    }


def shared_stains(first: StitchedCycle, later: StitchedCycle) -> list[tuple[Channel, Channel]]:
    """Nuclear stains first, whatever their names, then markers that both cycles repeat."""
    pairs = [(fixed, moving) for fixed in first.channels for moving in later.channels]
    nuclear = [pair for pair in pairs if pair[0].role == pair[1].role == "nuclear"]
    return nuclear + [pair for pair in pairs if pair[0].marker == pair[1].marker and pair not in nuclear]


def _merit(attempt: AlignedCycle) -> tuple[bool, float]:
    """Many matches and small errors: about the precision of the fitted warp."""
    found = attempt.registration
    return found.trusted, len(found.errors_um) / (np.median(found.errors_um) + 1e-3) if len(found.errors_um) else 0.0


def _landmarks(job: SectionJob, cycle: StitchedCycle) -> Keypoints | None:
    name = job.section.landmarks[cycle.number - 1] if job.section.landmarks else ""
    return read_keypoints(job.study.path(name)) if name else None


def _on_landmarks_alone(attempt: AlignedCycle, landmarks: Keypoints, warp: Warp) -> AlignedCycle:
    misses_um = np.linalg.norm(warp(landmarks.fixed_xy) - landmarks.moving_xy, axis=1)
    misses_um *= attempt.cycle.mosaic.pixel_size_um
    if misses_um.max() > MAX_LANDMARK_MISS_UM:
        return attempt
    found = replace(attempt.registration, moving_from_fixed=warp, points_xy=landmarks.fixed_xy, errors_um=misses_um)
    return replace(attempt, registration=found, by_landmarks=True)


def _refusal(job: SectionJob, attempt: AlignedCycle, reference: Reference, *, has_landmarks: bool) -> str:
    cycle, found = attempt.cycle, attempt.registration
    folder = job.results.failure_folder("image")
    overlay = write_evidence(folder, f"cycle_{cycle.number}", reference, found)
    if cycle.stitching.camera_from_stage is None:
        cause = f"the overlaps of {cycle.header.path} show too little of the same tissue to tell how its tiles fit"
    else:
        cause = (
            f"only {len(found.points_xy)} of {found.tried} patches of {attempt.stains[0].name} were found again in "
            f"{attempt.stains[1].name} of {cycle.header.path}"
        )
    cure = (
        f"Its landmarks disagree with one another by over {MAX_LANDMARK_MISS_UM:.0f} µm; correct them."
        if has_landmarks and cycle.stitching.camera_from_stage is not None
        else f"If it is, mark three or more places on both TIFF images there, save them beside the study file as a CSV "
        f"with the columns {','.join(COLUMNS)}, and name it in `landmarks`."
    )
    return (
        f"Section {job.section.id}, cycle {cycle.number} cannot be aligned: {cause}. See {overlay}. "
        f"Check that this is a scan of the same section, with its channels in the panel's order. {cure}"
    )
