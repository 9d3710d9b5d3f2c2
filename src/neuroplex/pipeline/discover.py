"""Finds the scans in a folder, and which section and cycle each one's name says it is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.conventions import any_within, natural_key
from neuroplex.io.name_patterns import grid_template, infer_pattern
from neuroplex.io.scans import is_zarr, open_scan
from neuroplex.io.tile_files import image_files, tile_configuration

_MAX_DEPTH = 4
# The plainer spelling wins, so `C3_round2` is cycle 2 of section C3.
_CYCLE_SPELLINGS = (
    re.compile(r"(?:cycle|cyc|(?<!g)round|rnd)[_ -]?(\d{1,3})(?!\d)", re.IGNORECASE),
    re.compile(r"(?<![a-z])[cr][_-]?(\d{1,2})(?![\da-z])", re.IGNORECASE),
)
_NOT_A_NAME = re.compile(r"(\.ome)?\.(tiff?|btf|tf8|nd2|vsi|czi|lif|zarr)$|[a-z]*\{\w+\}", re.IGNORECASE)


@dataclass
class Discovery:
    """Paths are relative to the folder, as the study file wants them."""

    sections: dict[str, dict[int, str]] = field(default_factory=dict)  # by name, then by the cycle's own number
    bundles: list[str] = field(default_factory=list)  # Xenium's
    unplaced: list[str] = field(default_factory=list)


def discover(folder: Path) -> Discovery:
    found = Discovery()
    scans: list[str] = []
    for path in _scans(folder, _MAX_DEPTH):
        name = path.relative_to(folder).as_posix()
        (found.bundles if _is_bundle(path) else scans).append(name)
    numbered = {scan: cycle for scan in scans if (cycle := _cycle_and_words(scan))}
    # Without cycle numbers, each scan is a section of one cycle.
    numbered = numbered or {scan: (1, _words(scan)) for scan in scans}
    found.unplaced = [scan for scan in scans if scan not in numbered]
    for scan, name in _section_names(numbered, folder.resolve().name).items():
        if found.sections.setdefault(name, {}).setdefault(numbered[scan][0], scan) != scan:
            found.unplaced.append(scan)
    return found


def _is_bundle(path: Path) -> bool:
    return (path / "experiment.xenium").exists()


def _scans(folder: Path, depth: int) -> Iterator[Path]:
    if _is_bundle(folder) or is_zarr(folder) or tile_configuration(folder):
        yield folder
        return
    yield from _scans_among(folder, image_files(folder))
    for child in sorted(folder.iterdir(), key=lambda child: natural_key(child.name)):
        is_ours = child.name == "results" or (child / "report.html").exists()
        if depth and child.is_dir() and not is_ours and not re.fullmatch(r"\..*|_.*_", child.name):
            yield from _scans(child, depth - 1)


def _scans_among(folder: Path, files: list[Path]) -> Iterator[Path]:
    """The folder if its files are the tiles of one scan; else patterns for sets of tiles, and the other files."""
    tile_sets: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        template = grid_template(file.name)
        name = template or file.name
        cycle = _cycle_in(name)
        if template:
            tile_sets[f"{{}}{name[: cycle.end() if cycle else 0]}"].append(file)
        else:
            # Tiles that carry their own positions differ only in their last number.
            start = cycle.end() if cycle else 0
            suffix_at = name.rindex(".")
            stem = re.sub(r"\d+(?=\D*$)", "*", name[start:suffix_at])
            tile_sets[name[:start] + stem + name[suffix_at:]].append(file)
    for key, members in tile_sets.items():
        pattern = infer_pattern([file.name for file in members]) if key.startswith("{}") else key
        if len(members) > 1 and pattern and (pattern != key or _are_neighbours(folder / pattern, len(members))):
            yield folder if len(members) == len(files) and not _cycle_in(pattern) else folder / pattern
        else:
            yield from members


def _are_neighbours(pattern: Path, n_files: int) -> bool:
    try:
        header = open_scan(pattern).header
    except InputError:
        return False
    if header.n_tiles == 1:  # one image that is spread over files
        return True
    reach = 1.05 * max(header.tile_shape) * (header.pixel_size_um or float("inf")) / (header.position_unit_um or 1)
    return header.n_tiles == n_files and any_within(header.positions_xy, reach)


def _cycle_in(name: str) -> re.Match[str] | None:
    return next((found[-1] for spelling in _CYCLE_SPELLINGS if (found := list(spelling.finditer(name)))), None)


def _cycle_and_words(scan: str) -> tuple[int, list[str]] | None:
    cycle = _cycle_in(scan)
    if cycle is None:
        return None
    return int(cycle[1]), _words(cycle.re.sub(lambda other: " " if other[1] == cycle[1] else other[0], scan))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _NOT_A_NAME.sub(" ", name))


def _section_names(numbered: dict[str, tuple[int, list[str]]], fallback: str) -> dict[str, str]:
    """What is left of each name without the words that belong to one cycle (a date, its markers) or to every scan."""
    cycles_of_word = defaultdict(set)
    for cycle, words in numbered.values():
        for word in words:
            cycles_of_word[word.casefold()].add(cycle)
    names = {scan: [w for w in words if len(cycles_of_word[w.casefold()]) > 1] for scan, (_, words) in numbered.items()}
    distinct = {(numbered[scan][0], *words) for scan, words in names.items()}
    if len(distinct) < len(names) or len({cycle for cycle, _ in numbered.values()}) == 1:
        names = {scan: words for scan, (_, words) in numbered.items()}

    common = set.intersection(*({word.casefold() for word in words} for words in names.values())) if names else set()
    spellings: dict[str, str] = {}
    result = {}
    for scan, words in names.items():
        # A word with a digit is likely part of the id, even if every section has it.
        own = [word for word in words if word.casefold() not in common or re.search(r"\d", word)]
        name = "_".join(dict.fromkeys(own or words[-1:] or _words(fallback) or ["section"]))[-50:]
        result[scan] = spellings.setdefault(name.casefold(), name)
    return result
