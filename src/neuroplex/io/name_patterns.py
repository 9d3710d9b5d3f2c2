"""File names that say where a tile belongs, as in `{channel}_z{z}_r{row}_c{column}.tif`."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.conventions import natural_key

_FIELDS = {"channel": r"[^/]+?", "z": r"-?\d+", "row": r"-?\d+", "column": r"-?\d+", "tile": r"[^/]+?"}
_PLACEHOLDER = re.compile(r"(\{[^{}/]*\}|\*)")

_ROW, _COLUMN = r"(?<![a-z])(?:row|r|y)[_ -]?", r"(?<![a-z])(?:column|col|c|x)[_ -]?"
_GRID = (
    re.compile(rf"{_ROW}(?P<row>\d+)[_ .-]*{_COLUMN}(?P<column>\d+)", re.IGNORECASE),
    re.compile(rf"{_COLUMN}(?P<column>\d+)[_ .-]*{_ROW}(?P<row>\d+)", re.IGNORECASE),
)
_Z = re.compile(r"(?<![a-z])z[_ -]?(?P<z>\d+)", re.IGNORECASE)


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


def infer_pattern(names: Sequence[str]) -> str | None:
    """The pattern of these file names, if each has a row and a column and they differ in one more place at most."""
    templates = {grid_template(name) for name in names}
    known = [template for template in templates if template is not None]
    if not known or len(known) < len(templates):
        return None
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


def grid_template(name: str) -> str | None:
    """A file name with its row, column and z replaced by fields, or None if it has no row and column."""
    grid = next((found for expression in _GRID if (found := expression.search(name))), None)
    if grid is None:
        return None
    spans = [(grid.span(field), field) for field in ("row", "column")]
    if z := _Z.search(name):
        spans.append((z.span("z"), "z"))
    for (start, end), field in sorted(spans, reverse=True):
        name = f"{name[:start]}{{{field}}}{name[end:]}"
    return name
