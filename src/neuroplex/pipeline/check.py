"""Everything that can be known to be wrong with a study from its files' headers, before any long step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from neuroplex.errors import InputError
from neuroplex.io.conventions import counted
from neuroplex.io.scan import Scan, ScanHeader
from neuroplex.io.scans import open_scan
from neuroplex.study import Section, Study

Setting = TypeVar("Setting")


@dataclass(frozen=True)
class StudyCheck:
    scans: dict[str, dict[int, Scan]]  # by section id, then by cycle from 1
    advice: list[str]
    disk_needed_bytes: dict[str, int]  # by section id: the image before compression, and scratch


def check_study(study: Study, sections: Sequence[Section]) -> StudyCheck:
    """Open these sections' scans and review the study. Raises one `InputError` that lists every problem."""
    problems: list[str] = []
    scans = {section.id: _open_cycles(study, section, problems) for section in sections}
    _refuse(problems)
    advice = [note for cycles in scans.values() for scan in cycles.values() for note in scan.header.notes]
    disk = {id_: _disk_needed_bytes([scan.header for scan in cycles.values()]) for id_, cycles in scans.items()}
    return StudyCheck(scans, advice, disk)


def open_section(study: Study, section: Section) -> dict[int, Scan]:
    """A section's scans by cycle from 1, each with a pixel size. Missed cycles are left out. Raises `InputError`."""
    problems: list[str] = []
    scans = _open_cycles(study, section, problems)
    _refuse(problems)
    return scans


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError("\n".join(problems))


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
    scan = open_scan(study.path(section.images[cycle - 1]), scene=_in_cycle(section.scene, cycle))
    header, markers = scan.header, study.cycles[cycle - 1].markers
    if header.n_channels != len(markers):
        names = f" ({', '.join(header.channel_names)})" if any(header.channel_names) else ""
        planes = f" in {header.n_planes} z planes" if header.n_planes > 1 else ""
        raise InputError(
            f"{header.path} has {counted(header.n_channels, 'channel')}{names}{planes}, but "
            f"{study.panel or 'the study file'} lists {len(markers)} for cycle {cycle} ({', '.join(markers)}). "
            "Correct the panel, or check that this is the right file."
        )
    pixel_size_um = _in_cycle(section.pixel_size_um, cycle) or header.pixel_size_um
    if pixel_size_um is None:
        raise InputError(f"{header.path} states no pixel size. Set `pixel_size_um` in the section.")
    unit_um = pixel_size_um if header.positions_in_px else header.position_unit_um
    scan.header = replace(header, pixel_size_um=pixel_size_um, position_unit_um=unit_um)
    return scan


def _in_cycle(setting: list[Setting] | Setting, cycle: int) -> Setting:
    return setting[cycle - 1] if isinstance(setting, list) else setting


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
