"""Finds the scans in a folder, and which section and cycle each one's name says it is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.conventions import any_within, natural_key
from neuroplex.io.name_patterns import AmbiguousNamesError, grid_template, infer_pattern
from neuroplex.io.scans import is_zarr, open_scan
from neuroplex.io.tile_files import image_files, tile_configuration
from neuroplex.pipeline.channel_files import join_channels

_MAX_DEPTH = 4
_PLAIN_CYCLE = re.compile(r"(?:cycle|cyc|(?<!g)round|rnd)[_ -]?(\d{1,3})(?!\d)", re.IGNORECASE)
_BARE_CYCLE = re.compile(r"(?<![a-z])[cr][_-]?(\d{1,2})(?![\da-z])", re.IGNORECASE)
# The plainer spelling wins, so `C3_round2` is cycle 2 of section C3.
_CYCLE_SPELLINGS = (_PLAIN_CYCLE, _BARE_CYCLE)
_NOT_A_NAME = re.compile(r"(\.ome)?\.(tiff?|btf|tf8|nd2|vsi|czi|lif|zarr)$|[a-z]*\{\w+\}", re.IGNORECASE)


@dataclass
class Discovery:
    """Paths are relative to the folder, as the study file wants them."""

    sections: dict[str, dict[int, str]] = field(default_factory=dict)  # by name, then by the cycle's own number
    bundles: list[str] = field(default_factory=list)  # Xenium's
    unplaced: list[str] = field(default_factory=list)
    doubts: dict[str, str] = field(default_factory=dict)  # by scan: what else its name could mean


def discover(folder: Path) -> Discovery:
    found = Discovery()
    scans: list[str] = []
    for path, doubt in _scans(folder, folder, _MAX_DEPTH):
        name = path.relative_to(folder).as_posix()
        (found.bundles if _is_bundle(path) else scans).append(name)
        found.doubts |= {name: doubt} if doubt else {}
    joined = join_channels(folder, {scan: _cycle_in(scan) for scan in scans})
    found.doubts = {joined.get(scan, scan): doubt for scan, doubt in found.doubts.items()}
    scans = list(dict.fromkeys(joined.get(scan, scan) for scan in scans))
    numbered = {scan: cycle for scan in scans if (cycle := _cycle_and_words(scan))}
    if not numbered and len(scans) > 1:
        found.doubts.setdefault(scans[0], "no name has a cycle's number, so each scan was taken as a section")
    found.doubts = _rival_cycles(list(numbered)) | found.doubts
    numbered = numbered or {scan: (1, _words(scan)) for scan in scans}
    found.unplaced = [scan for scan in scans if scan not in numbered]
    for scan, name in _section_names(numbered, folder.resolve().name).items():
        if (taken := found.sections.setdefault(name, {}).setdefault(numbered[scan][0], scan)) != scan:
            found.unplaced.append(scan)
            found.doubts.setdefault(taken, f"{scan} could as well be the scan of its cycle")
    return found


def _is_bundle(path: Path) -> bool:
    return (path / "experiment.xenium").exists()


def _scans(root: Path, folder: Path, depth: int) -> Iterator[tuple[Path, str]]:
    """Each scan or bundle, with any doubt about it."""
    if _is_bundle(folder) or is_zarr(folder) or tile_configuration(folder):
        yield folder, ""
        return
    yield from _scans_among(folder, image_files(folder), bool(_cycle_in(folder.relative_to(root).as_posix())))
    for child in sorted(folder.iterdir(), key=lambda child: natural_key(child.name)):
        is_ours = child.name == "results" or (child / "report.html").exists()
        if depth and child.is_dir() and not is_ours and not re.fullmatch(r"\..*|_.*_", child.name):
            yield from _scans(root, child, depth - 1)


def _scans_among(folder: Path, files: list[Path], in_cycle: bool) -> Iterator[tuple[Path, str]]:
    """The folder if its files are the tiles of one scan; else patterns for sets of tiles, and the other files."""
    tile_sets: dict[str, list[Path]] = defaultdict(list)
    for file in files:
        if template := grid_template(file.name):
            cycle = _cycle_of_tile(template, in_cycle)
            tile_sets[f"{{}}{template[: cycle.end() if cycle else 0]}"].append(file)
        else:
            # Tiles that carry their own positions differ only in their last number.
            name, cycle = file.name, _cycle_in(file.name)
            start = cycle.end() if cycle else 0
            suffix_at = name.rindex(".")
            stem = re.sub(r"\d+(?=\D*$)", "*", name[start:suffix_at])
            tile_sets[name[:start] + stem + name[suffix_at:]].append(file)
    for key, members in tile_sets.items():
        pattern, doubt = None, ""
        if len(members) > 1 and key.startswith("{}"):
            pattern, doubt = _grid_pattern(folder, members, in_cycle or key != "{}")
        elif len(members) > 1 and _are_neighbours(folder / key, len(members)):
            pattern = key
        if pattern:
            is_whole = len(members) == len(files) and not _cycle_in(pattern) and not doubt
            yield folder if is_whole else folder / pattern, doubt
        else:
            yield from ((member, "") for member in members)


def _cycle_of_tile(template: str, in_cycle: bool) -> re.Match[str] | None:
    """A bare `c1` is a channel if it follows the row or column, or if the folder has the cycle."""
    cycle = _cycle_in(template)
    if cycle and cycle.re is _BARE_CYCLE:
        return None if in_cycle else _cycle_in(re.split(r"\{(?:row|column)\}", template)[0])
    return cycle


def _grid_pattern(folder: Path, files: list[Path], has_cycle: bool) -> tuple[str | None, str]:
    try:
        if open_scan(files[0]).header.n_tiles > 1:  # a whole scan, whatever its name looks like
            return None, ""
    except InputError:
        pass  # the draft reports it
    try:
        pattern = infer_pattern([file.name for file in files], folder)
    except AmbiguousNamesError as error:
        return error.patterns[0], f"the tiles' names could also mean {' or '.join(error.patterns[1:]) or 'more'}"
    # Rounds and cycles count from 1.
    could_be_cycles = not has_cycle and all(int(number) for number in _BARE_CYCLE.findall(files[0].name))
    if pattern and could_be_cycles and re.search(r"(?<![a-z])c[_-]?\{column\}", pattern, re.IGNORECASE):
        return pattern, "r and c were taken as the row and column of a tile, and not as a section or a cycle"
    return pattern, ""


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
    if cycle.re is _BARE_CYCLE:  # another one like it may be the section, as in `C1_c1`
        return int(cycle[1]), _words(f"{scan[: cycle.start()]} {scan[cycle.end() :]}")
    return int(cycle[1]), _words(cycle.re.sub(lambda other: " " if other[1] == cycle[1] else other[0], scan))


def _rival_cycles(scans: list[str]) -> dict[str, str]:
    """A doubt, where names have a second number that is spelt like a cycle and also changes from scan to scan."""
    numbers = {scan: list(cycle.re.finditer(scan)) for scan in scans if (cycle := _cycle_in(scan))}
    if len({int(rival[1]) for each in numbers.values() for rival in each[:-1]}) > 1:
        for scan, (*rivals, cycle) in numbers.items():
            for rival in rivals:
                if int(rival[1]) != int(cycle[1]):
                    return {scan: f"the cycle of {scan} was taken to be {cycle[0]}, but could be {rival[0]}"}
    return {}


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
