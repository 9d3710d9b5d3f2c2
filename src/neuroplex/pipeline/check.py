"""Everything that can be known to be wrong with a study from its files' headers, before any long step."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from neuroplex.errors import InputError
from neuroplex.io.conventions import counted
from neuroplex.io.keypoints import read_keypoints
from neuroplex.io.label_image import open_label_image
from neuroplex.io.scan import Scan, ScanHeader
from neuroplex.io.scans import open_scan
from neuroplex.pipeline.advice import antibody_order_advice, batch_advice, exposure_advice
from neuroplex.pipeline.channel_order import check_channel_order
from neuroplex.pipeline.image.fields import open_field
from neuroplex.study import MAX_PIXEL_UM, MIN_PIXEL_UM, Channel, Cycle, Section, Study

if TYPE_CHECKING:
    from neuroplex.pipeline.xenium.check import BundleCheck

Setting = TypeVar("Setting")

_MODEL_KEY = "`model` in [types]"
_ANNOTATION_KEYS = ("regions", "labels", "boxes", "outlines", "corrections")


@dataclass(frozen=True)
class StudyCheck:
    scans: dict[str, dict[int, Scan]]  # by section id, then by cycle from 1
    channels: dict[str, list[Channel]]  # by section id
    inputs: list[Path]  # every file and folder that results must keep clear of
    advice: list[str]
    disk_needed_bytes: dict[str, int]  # by section id: the image before compression, and scratch


def check_study(study: Study, sections: Sequence[Section]) -> StudyCheck:
    """Open these sections' scans and review the study. Raises one `InputError` that lists every problem."""
    problems: list[str] = []
    scans = {section.id: _open_cycles(study, section, problems) for section in sections}
    named = _named_files(study, sections)
    problems += [*_missing_files(named), *_donor_problems(study, sections)]
    _refuse(problems)
    _refuse([problem for section in sections for problem in _unfit_files(study, section, scans[section.id])])
    channels = {section.id: study.channels for section in sections}
    bundles = _check_bundles(study, sections)
    for id_, bundle in bundles.items():
        if bundle.own_scan is not None:
            scans[id_] = {1: bundle.own_scan}
            channels[id_] = study.channels_of([Cycle(markers=list(bundle.own_scan.header.channel_names))])
    headers = {id_: {cycle: scan.header for cycle, scan in cycles.items()} for id_, cycles in scans.items()}
    advice = [
        *antibody_order_advice(study),
        *exposure_advice(study, {section.id: headers[section.id] for section in sections if any(section.images)}),
        *batch_advice(study),
        *_reuse_advice(sections, headers),
        *(f"Section {id_}: {note}" for id_, bundle in bundles.items() for note in bundle.advice),
        *_checked_boxes(study, sections),
        *dict.fromkeys(note for cycles in headers.values() for header in cycles.values() for note in header.notes),
    ]
    inputs = [path for cycles in headers.values() for each in cycles.values() for path in (each.path, *each.files)]
    # `train` puts its models among the results.
    inputs += [path for key, path in named if key != _MODEL_KEY]
    disk_needed_bytes = {id_: _disk_needed_bytes([*cycles.values()]) for id_, cycles in headers.items()}
    disk_needed_bytes |= {id_: disk_needed_bytes[id_] + bundle.disk_needed_bytes for id_, bundle in bundles.items()}
    return StudyCheck(scans, channels, inputs, advice, disk_needed_bytes)


def open_section(study: Study, section: Section) -> dict[int, Scan]:
    """A section's scans by cycle from 1, each with a pixel size. Missed cycles are left out. Raises `InputError`."""
    problems: list[str] = []
    scans = _open_cycles(study, section, problems)
    _refuse(problems)
    return scans


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError("\n".join(problems))


def _check_bundles(study: Study, sections: Sequence[Section]) -> dict[str, "BundleCheck"]:
    if not any(section.xenium for section in sections):
        return {}
    from neuroplex.pipeline.xenium.check import check_bundles  # slow to import

    return check_bundles(study, sections)


def _open_cycles(study: Study, section: Section, problems: list[str]) -> dict[int, Scan]:
    scans = {}
    for cycle, image in enumerate(section.images, start=1):
        if image:
            try:
                scans[cycle] = _open_cycle(study, section, cycle)
            except InputError as error:
                problems.append(f"Section {section.id}, cycle {cycle}: {error}")
    return scans


def _open_cycle(study: Study, section: Section, cycle: int) -> Scan:
    scene = section.scene[cycle - 1] if isinstance(section.scene, list) else section.scene
    scan = open_scan(study.path(section.images[cycle - 1]), scene=scene)
    header, markers = scan.header, study.cycles[cycle - 1].markers
    if header.n_channels != len(markers):
        names = f" ({', '.join(header.channel_names)})" if any(header.channel_names) else ""
        planes = f" in {header.n_planes} z planes" if header.n_planes > 1 else ""
        raise InputError(
            f"{header.path} has {counted(header.n_channels, 'channel')}{names}{planes}, but "
            f"{study.panel or 'the study file'} lists {len(markers)} for cycle {cycle} ({', '.join(markers)}). "
            "Correct the panel, or check that this is the right file."
        )
    if not section.ignore_channel_names:
        check_channel_order(study, cycle, header)
    pixel_size_um = _in_cycle(section.pixel_size_um, cycle) or header.pixel_size_um
    if pixel_size_um is None:
        raise InputError(f"{header.path} states no pixel size. Set `pixel_size_um` in the section.")
    if not MIN_PIXEL_UM <= pixel_size_um <= MAX_PIXEL_UM:
        raise InputError(
            f"{header.path} states pixels of {pixel_size_um:.4g} µm, which no microscope has. "
            "Set `pixel_size_um` in the section."
        )
    unit_um = pixel_size_um if header.positions_in_px else header.position_unit_um
    scan.header = replace(header, pixel_size_um=pixel_size_um, position_unit_um=unit_um)
    return scan


def _in_cycle(setting: list[Setting] | Setting | None, cycle: int) -> Setting | None:
    return setting[cycle - 1] if isinstance(setting, list) else setting


def _named_files(study: Study, sections: Sequence[Section]) -> list[tuple[str, Path]]:
    named = [(_MODEL_KEY, study.types.model), *(("`boxes`", each.path) for each in study.boxes)]
    named.append(("`marker_genes` in [xenium]", study.xenium.marker_genes))
    for number, cycle in enumerate(study.cycles, start=1):
        named += [(f"`{key}` of cycle {number}", getattr(cycle, key)) for key in ("flat_field", "dark_field")]
    for section in sections:
        own = [(key, getattr(section, key)) for key in ("xenium", "xenium_alignment", "nuclei")]
        own += [("landmarks", name) for name in section.landmarks]
        own += [(key, each.path) for key in _ANNOTATION_KEYS for each in getattr(section, key)]
        named += [(f"`{key}` of section {section.id}", name) for key, name in own]
    return [(key, study.path(name)) for key, name in named if name]


def _missing_files(named: list[tuple[str, Path]]) -> Iterator[str]:
    for key, path in named:
        if not os.access(path, os.R_OK):
            yield (
                f"{path}, the {key}, does not exist or cannot be read. "
                "Correct the path, which is relative to the study file."
            )


def _unfit_files(study: Study, section: Section, scans: dict[int, Scan]) -> Iterator[str]:
    """Open the small files that go with a section's scans."""
    openers: list[Callable[[], object]] = [
        partial(read_keypoints, study.path(name)) for name in section.landmarks if name
    ]
    openers += [partial(open_label_image, study.path(section.nuclei))] if section.nuclei else []
    if any(getattr(section, key) for key in _ANNOTATION_KEYS):
        from neuroplex.pipeline.drawn.annotations import check_annotations  # slow to import

        openers.append(partial(check_annotations, study, section))
    if section.corrections:
        from neuroplex.pipeline.pathology.corrections import check_corrections  # slow to import

        openers.append(partial(check_corrections, study, section))
    for number, scan in scans.items() if section.images else ():
        names = study.cycles[number - 1].flat_field, study.cycles[number - 1].dark_field
        openers += [partial(open_field, study.path(name), scan.header) for name in names if name]
    for opener in openers:
        try:
            opener()
        except InputError as error:
            yield f"Section {section.id}: {error}"


def _checked_boxes(study: Study, sections: Sequence[Section]) -> list[str]:
    if not study.boxes and not any(section.boxes for section in sections):
        return []
    from neuroplex.pipeline.drawn.box_files import check_boxes  # slow to import

    return check_boxes(study, sections)


def _donor_problems(study: Study, sections: Sequence[Section]) -> Iterator[str]:
    if study.donors is None:
        if study.compare:
            yield '[[compare]] needs a table that gives each donor\'s group. Add `donors = "donors.csv"` at the top.'
        return
    try:
        table, path = study.donor_table, study.path(study.donors)
    except InputError as error:
        yield str(error)
        return
    for section in sections:
        if section.donor not in table:
            yield f"{path} has no row for donor {section.donor} of section {section.id}. Add it, or set `donor`."
    columns = list(next(iter(table.values())))
    for comparison in study.compare:
        for name in (comparison.by, *comparison.covariates):
            if name not in columns:
                yield f"{path} has no column `{name}`, which [[compare]] uses. Its columns are {', '.join(columns)}."
        levels = sorted({row[comparison.by] for row in table.values() if row.get(comparison.by)})
        if comparison.by in columns and comparison.reference is not None and comparison.reference not in levels:
            yield (
                f"{path} has no donor whose {comparison.by} is {comparison.reference!r}. "
                f"Set `reference` to one of {', '.join(levels)}."
            )


def _reuse_advice(sections: Sequence[Section], headers: dict[str, dict[int, ScanHeader]]) -> Iterator[str]:
    """A path that was pasted and not changed aligns perfectly, so nothing later would notice it."""
    first_uses: dict[tuple[Path, object, int | None], str] = {}
    for section in sections:
        for cycle, header in headers[section.id].items():
            use = f"section {section.id}, cycle {cycle}"
            first = first_uses.setdefault((header.path, _in_cycle(section.scene, cycle), section.island), use)
            if first != use:
                yield f"{header.path} is the scan of both {first} and {use}. Check `images`, `scene` and `island`."


def _disk_needed_bytes(headers: list[ScanHeader]) -> int:
    if not headers:
        return 0
    areas_px = [header.n_tiles * header.tile_shape[0] * header.tile_shape[1] for header in headers]
    pixel_bytes = np.result_type(*(header.dtype for header in headers)).itemsize * sum(h.n_channels for h in headers)
    label_and_mask_bytes = 4 + len(headers)
    pyramid = areas_px[0] * (pixel_bytes + label_and_mask_bytes) * 4 // 3
    scratch = sum(
        area_px * header.n_channels * header.dtype.itemsize
        for area_px, header in zip(areas_px, headers, strict=True)
        if header.n_planes > 1 or not header.mapped
    )
    return pyramid + scratch
