"""File names that say where a tile belongs, as in `{channel}_z{z}_r{row}_c{column}.tif`."""

import glob
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from neuroplex.errors import InputError
from neuroplex.io.conventions import natural_key

_FIELDS = {"channel": r"[^/]+?", "z": r"-?\d+", "row": r"-?\d+", "column": r"-?\d+", "tile": r"[^/]+?"}
_PLACEHOLDER = re.compile(r"(\{[^{}/]*\}|\*)")

_AXIS = re.compile(r"(?<![a-z])(row|r|y|column|col|c|x)[_ -]?(\d+)", re.IGNORECASE)
_Z = re.compile(r"(?<![a-z])z[_ -]?(?P<z>\d+)", re.IGNORECASE)


class AmbiguousNamesError(InputError):
    """File names that spell a grid in more than one way."""

    patterns: tuple[str, ...] = ()


class _Axis(NamedTuple):
    """A lettered number that every file name has."""

    label: str  # in lower case
    numbers: tuple[re.Match[str], ...]  # one a name

    @property
    def is_row(self) -> bool:
        return self.label in ("row", "r", "y")

    @property
    def is_plain(self) -> bool:
        """`r` may also be a round, and `c` a channel or a cycle."""
        return self.label not in ("r", "c")

    @property
    def varies(self) -> bool:
        return len({int(number[2]) for number in self.numbers}) > 1


_Grid = tuple[_Axis, _Axis]  # row and column


def match_pattern(pattern: Path) -> dict[Path, dict[str, str]]:
    """The files that fit a pattern, in natural order, each with the values of its fields."""
    start = next(
        at for at, part in enumerate(pattern.parts) if _PLACEHOLDER.search(part) or at == len(pattern.parts) - 1
    )
    while start < len(pattern.parts) - 1 and Path(*pattern.parts[: start + 1]).is_dir():
        start += 1  # a folder that really has braces in its name
    folder = Path(*pattern.parts[:start])
    wildcards, expression = "", ""
    for at, piece in enumerate(_PLACEHOLDER.split("/".join(pattern.parts[start:]))):
        field = piece[1:-1].partition(":")[0]  # {row:02d} is {row}
        if at % 2 == 0:
            wildcards, expression = wildcards + glob.escape(piece), expression + re.escape(piece)
            continue
        if piece != "*" and field not in _FIELDS:
            known = ", ".join(f"{{{name}}}" for name in _FIELDS)
            raise InputError(f"{pattern} has the unknown field {piece}. Use {known} or *.")
        wildcards += "" if wildcards.endswith("*") else "*"
        if piece == "*":
            expression += "[^/]*?"
        else:
            expression += f"(?P={field})" if f"(?P<{field}>" in expression else f"(?P<{field}>{_FIELDS[field]})"
    # The last part is left to the expression, which takes `.TIF` for `.tif`.
    candidates = folder.glob(re.sub(r"[^/]*$", "*", wildcards, count=1))
    matches = {
        file: found.groupdict()
        for file in sorted(candidates, key=lambda file: natural_key(str(file)))
        if not file.name.startswith(".")
        and (found := re.fullmatch(expression, file.relative_to(folder).as_posix(), re.IGNORECASE))
    }
    if not matches:
        seen = sorted(entry.name for entry in folder.iterdir())[:3] if folder.is_dir() else []
        hint = f"{folder} holds names such as {', '.join(seen)}" if seen else f"{folder} is missing or empty"
        raise InputError(f"No file fits {pattern}: {hint}. Correct the pattern.")
    return matches


def infer_pattern(names: Sequence[str], folder: Path) -> str | None:
    """The pattern of these file names, if each has a row and a column and they differ in one more place at most.

    Raises `AmbiguousNamesError` where other numbers in them could as well be the row or the column.
    """
    axes = _axes(names)
    patterns = {grid: pattern for grid in _grids(axes) if (pattern := _pattern(names, grid))}
    pairs = [grid for grid in patterns if _is_pair(grid)]
    if not pairs:
        return None
    ranks = {}
    for grid in pairs:
        left = [axis for axis in axes if axis.varies and axis not in grid and not _overlaps(axis, grid)]
        if len(left) <= 1 and not any(axis.is_plain for axis in left):  # what is left must pass for a channel
            ranks[grid] = sum(axis.is_plain for axis in grid), sum(axis.varies for axis in grid)
    best = [grid for grid in ranks if ranks[grid] == max(ranks.values())]
    if len(best) == 1:
        return patterns[best[0]]
    offered = best or [grid for grid in patterns if all(axis.varies for axis in grid)] or pairs
    offers = tuple(_offer(names, grid, patterns[grid]) for grid in sorted(offered, key=_likelihood, reverse=True))
    listing = " or ".join(f'"{offer}"' for offer in offers)
    error = AmbiguousNamesError(
        f"{folder}: names such as {names[0]} do not tell which numbers are the row and the column. "
        f"In `images`, add the right pattern to the folder: {listing}."
    )
    error.patterns = offers
    raise error


def grid_template(name: str) -> str | None:
    """A file name with its likeliest row, column and z replaced by fields, or None if it has no row and column."""
    grid = max(filter(_is_pair, _grids(_axes([name]))), key=_likelihood, default=None)
    return _templates([name], grid)[0] if grid else None


def _axes(names: Sequence[str]) -> list[_Axis]:
    found = [list(_AXIS.finditer(name)) for name in names]
    axes = []
    for label in dict.fromkeys(number[1] for number in found[0]):
        alike = [[number for number in numbers if number[1] == label] for numbers in found]
        counts = set(map(len, alike))
        if min(counts):
            # A channel called c3 gives some names one more, before or after the grid's own.
            places = range(min(counts)) if len(counts) == 1 else (0, -1)
            axes += [_Axis(label.casefold(), tuple(numbers[at] for numbers in alike)) for at in places]
    return axes


def _grids(axes: list[_Axis]) -> list[_Grid]:
    return list(product([axis for axis in axes if axis.is_row], [axis for axis in axes if not axis.is_row]))


def _is_pair(grid: _Grid) -> bool:
    """x goes with y, and a row with a column."""
    return (grid[0].label == "y") == (grid[1].label == "x")


def _overlaps(axis: _Axis, grid: _Grid) -> bool:
    return any(own is other for each in grid for own, other in zip(axis.numbers, each.numbers, strict=True))


def _likelihood(grid: _Grid) -> tuple[bool, int, int, int]:
    """Plain letters first, then those that stand close together, then the later ones."""
    row, column = (axis.numbers[0] for axis in grid)
    gap = max(row.start() - column.end(), column.start() - row.end())
    return _is_pair(grid), sum(axis.is_plain for axis in grid), -gap, column.start()


def _templates(names: Sequence[str], grid: _Grid) -> list[str]:
    templates = []
    for name, row, column in zip(names, grid[0].numbers, grid[1].numbers, strict=True):
        spans = [(row.span(2), "row"), (column.span(2), "column")]
        if z := _Z.search(name):
            spans.append((z.span("z"), "z"))
        for (start, end), field in sorted(spans, reverse=True):
            name = f"{name[:start]}{{{field}}}{name[end:]}"
        templates.append(name)
    return templates


def _offer(names: Sequence[str], grid: _Grid, pattern: str) -> str:
    """Where each place has one file, whatever else differs is no channel."""
    places = {(row[2], column[2]) for row, column in zip(grid[0].numbers, grid[1].numbers, strict=True)}
    return pattern.replace("{channel}", "*") if len(places) == len(names) else pattern


def _pattern(names: Sequence[str], grid: _Grid) -> str | None:
    known = list(set(_templates(names, grid)))
    if len(known) == 1:
        return known[0]
    prefix = _common_start(known)
    suffix = _common_start([template[len(prefix) :][::-1] for template in known])[::-1]
    # A channel's name is a whole word, though its neighbours may begin or end alike.
    prefix, suffix = re.sub(r"[^\W_]*$", "", prefix, count=1), re.sub(r"^[^\W_]*", "", suffix)
    pattern = f"{prefix}{{channel}}{suffix}"
    return pattern if pattern.count("{") == known[0].count("{") + 1 else None


def _common_start(texts: list[str]) -> str:
    first, last = min(texts), max(texts)
    return first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]
