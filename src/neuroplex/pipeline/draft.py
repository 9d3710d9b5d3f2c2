"""Drafts a study file from a folder of scans."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.conventions import SeveralScenesError
from neuroplex.io.scan import ScanHeader
from neuroplex.io.scans import open_scan
from neuroplex.markers import known_marker
from neuroplex.pipeline.channel_order import is_filter_name
from neuroplex.pipeline.discover import Discovery, discover
from neuroplex.study import FILL_IN


@dataclass
class _Section:
    id: str
    images: list[str] = field(default_factory=list)
    scene: int | None = None
    xenium: str | None = None
    headers: dict[int, ScanHeader] = field(default_factory=dict)  # by the cycle's index
    problems: list[str] = field(default_factory=list)


def draft_study(folder: Path) -> Path:
    """Write `study.toml` in a folder of scans, and return its path. Raises `InputError` if it has one already."""
    path = folder / "study.toml"
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the scans.")
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} exists already. Edit it, or move it away to draft a new one.")
    try:
        found = discover(folder)
        if not found.sections and not found.bundles:
            raise InputError(f"{folder} holds no TIFF, ND2, VSI, CZI, LIF, OME-Zarr or Xenium data. Name its folder.")
        text = _study_text(folder, found)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}. Check the folder's permissions.") from None
    return path


def _study_text(folder: Path, found: Discovery) -> str:
    numbers = sorted({number for cycles in found.sections.values() for number in cycles})
    sections = [
        section
        for name, cycles in found.sections.items()
        for section in _sections(folder, name, [cycles.get(number, "") for number in numbers])
    ]
    unplaced = found.unplaced + _attach_bundles(sections, found.bundles, folder)
    lines = [
        f'# A draft. Replace every "{FILL_IN}", check the rest, then run `neuroplex check study.toml`.',
        f"name = {_toml(folder.resolve().name)}",
        '# donors = "donors.csv"  # to compare groups: a `donor` column, then others such as diagnosis and batch',
        *(_comment(f"Not used, since its name does not tell its section and cycle: {name}") for name in unplaced),
    ]
    for markers in _markers([_channel_names(sections, index) for index in range(len(numbers))]):
        lines += ["", "[[cycles]]", f"markers = {_toml(markers)}", f"# hosts = {_toml([''] * len(markers))}"]
    raised: set[str] = set()  # one mark stops the study, so a doubt about many sections is given once
    for section in sections:
        doubts = [doubt for doubt in dict.fromkeys(_doubts(section, sections, found)) if doubt not in raised]
        raised.update(doubts)
        id_ = f"{FILL_IN}: {section.id}, once you have checked `images`: {'; '.join(doubts)}" if doubts else section.id
        lines += ["", "[[sections]]", f"id = {_toml(id_)}", f"donor = {_toml(section.id)}"]
        keys = {"images": section.images, "scene": section.scene, "xenium": section.xenium}
        if any(header.pixel_size_um is None for header in section.headers.values()):
            keys["pixel_size_um"] = f"{FILL_IN}: a number without quotes; the files state none"
        lines += [f"{key} = {_toml(value)}" for key, value in keys.items() if value]
        lines += map(_comment, section.problems)
    return "\n".join(lines) + "\n"


def _doubts(section: _Section, sections: list[_Section], found: Discovery) -> Iterator[str]:
    yield from (found.doubts[image] for image in section.images if image in found.doubts)
    headers = section.headers.values()
    if len(section.images) > 1 and sum(map(bool, section.images)) == 1:
        yield f"it has only {max(section.images)}, which may belong to another section"
    if any(header.n_channels == 1 for header in headers) and sum(len(each.headers) for each in sections) > 1:
        yield "scans of one channel may be the channels of one scan, which a {channel} pattern would join"
    for header in headers:
        names = _plain_names(header) if len(header.files) >= header.n_tiles * header.n_channels else ()
        if len(names) > 1 and not any(known_marker(name) or is_filter_name(name) for name in names):
            yield f"{', '.join(names)} were taken as channels, but may be sections or cycles"
        if sum(known.role == "nuclear" for name in names if (known := known_marker(name))) > 1:
            yield f"{', '.join(names)} were taken as one scan's channels, though several are nuclear stains"


def _sections(folder: Path, name: str, images: list[str], scene: int | None = None) -> list[_Section]:
    """One section, or one for each scene of its files."""
    section = _Section(name if scene is None else f"{name}_scene{scene}", images, scene)
    for index, image in enumerate(images):
        try:
            if image:
                section.headers[index] = open_scan(folder / image, scene=scene).header
        except SeveralScenesError as error:
            return [each for number in range(error.n_scenes) for each in _sections(folder, name, images, number + 1)]
        except InputError as error:
            section.problems.append(str(error))
    return [section]


def _attach_bundles(sections: list[_Section], bundles: list[str], folder: Path) -> list[str]:
    """Gives a section the one bundle that has its id in its path. Returns the bundles that are left."""
    if not sections:
        for bundle in bundles:
            name = "_".join(re.findall(r"[^\W_]+", folder.resolve().name if bundle == "." else bundle))[-50:]
            sections.append(_Section(name or "section", xenium=bundle))
        return []
    for section in sections:
        word = re.compile(rf"(?<![^\W_]){section.id.replace('_', '.')}(?![^\W_])", re.IGNORECASE)
        fitting = [bundle for bundle in bundles if word.search(bundle) or len(sections) == 1]
        section.xenium = fitting[0] if len(fitting) == 1 else None
    return [bundle for bundle in bundles if all(section.xenium != bundle for section in sections)]


def _channel_names(sections: list[_Section], index: int) -> tuple[str, ...]:
    """What most of a cycle's scans call their channels."""
    headers = [section.headers[index] for section in sections if index in section.headers]
    names = Counter((_plain_names(header) + ("",) * header.n_channels)[: header.n_channels] for header in headers)
    return names.most_common(1)[0][0] if names else ("",)


def _plain_names(header: ScanHeader) -> tuple[str, ...]:
    """Without a channel's number, which would hide the marker in `ch0_DAPI`."""
    return tuple(re.sub(r"(?i)^(ch|channel|w)\d+[_ -]+(?=\w)", "", name) for name in header.channel_names)


def _markers(cycles: list[tuple[str, ...]]) -> list[list[str]]:
    def marker(name: str) -> str:
        in_every_cycle = len(cycles) > 1 and all(name in names for names in cycles)
        if known_marker(name) or not (in_every_cycle or is_filter_name(name)):
            return name
        return f"{FILL_IN}: the marker in {name}" if name else FILL_IN

    return [[marker(name) for name in names] for names in cycles]


def _toml(value: object) -> str:
    """JSON's strings and lists are TOML's too, except for this one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)
