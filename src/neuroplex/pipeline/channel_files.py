"""Joins scans that are one file, or one folder, a channel into a `{channel}` pattern."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.name_patterns import infer_pattern
from neuroplex.io.scans import is_zarr, open_scan
from neuroplex.io.tile_files import image_files, tile_configuration
from neuroplex.markers import known_marker

# Narrower than the names of filters, since a section may well be called 405.
_CHANNEL_WORD = re.compile(r"(ch|channel|w|cy|af|alexa|atto|opal)\d+|fitc|tritc|txred|[gryc]fp|mcherry", re.IGNORECASE)
_WORD = re.compile(r"\{\w+\}|[^\W_]+")


def join_channels(folder: Path, cycles: Mapping[str, re.Match[str] | None]) -> dict[str, str]:
    """The pattern of each scan that is one channel of several. `cycles` has every scan, and its name's cycle."""
    spelt_out = {scan: _spelt_out(folder, scan) for scan in cycles}
    numbers = {scan: cycle and int(cycle[1]) for scan, cycle in cycles.items()}
    joined: dict[str, str] = {}
    tried: set[str] = set()
    for scan, name in spelt_out.items():
        for word in _channel_words(scan, cycles[scan]):
            whole_word = re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])")
            pattern = whole_word.sub("{channel}", name)
            if scan in joined or "{channel}" in name or pattern in tried:
                continue
            tried.add(pattern)
            first, *rest = map(re.escape, pattern.split("{channel}"))
            fits = re.compile(first + "([^/]+)" + r"(?:\1)".join(rest))
            channels = {other: found[1] for other in cycles if (found := fits.fullmatch(spelt_out[other]))}
            if (
                len(channels) > 1
                and all(numbers[other] == numbers[scan] and other not in joined for other in channels)
                and sum(bool(whole_word.search(channel)) for channel in channels.values()) == 1
                and _n_channels(folder / pattern) == len(channels)
            ):
                joined |= dict.fromkeys(channels, pattern)
    return joined


def _spelt_out(folder: Path, scan: str) -> str:
    """A scan as a pattern of its files, to which a field can be added."""
    path = folder / scan
    if path.is_dir() and not is_zarr(path) and not tile_configuration(path):
        files = image_files(path)
        return f"{scan}/{infer_pattern([file.name for file in files], path) or '{tile}' + files[0].suffix}"
    return scan.replace("*", "{tile}")


def _channel_words(scan: str, cycle: re.Match[str] | None) -> Iterator[str]:
    """The parts of a name that are surely a channel's, such as `DAPI`, `ch0_DAPI`, or a `c0` after the cycle."""

    def is_channel(word: re.Match[str]) -> bool:
        follows_cycle = cycle is not None and word.start() >= cycle.end() and re.fullmatch(r"[cC]\d+", word[0])
        return bool(follows_cycle or known_marker(word[0]) or _CHANNEL_WORD.fullmatch(word[0]))

    for found, group in groupby(_WORD.finditer(scan), is_channel):
        if found:
            words = list(group)
            # Single words go first, since the `W1` of `W1_DAPI` may be a section.
            yield from (word[0] for word in sorted(words, key=lambda word: not known_marker(word[0])))
            yield scan[words[0].start() : words[-1].end()]


def _n_channels(pattern: Path) -> int:
    try:
        return open_scan(pattern).header.n_channels
    except InputError:
        return 0
