"""VGG Image Annotator 1 and 2. Coordinates are pixels from the image's corner."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from shapely import Geometry

from neuroplex.errors import InputError
from neuroplex.io.annotations import shapes
from neuroplex.io.annotations.drawing import Annotation, Drawing
from neuroplex.io.annotations.rows import Rows

_CLASS_ATTRIBUTES = ("class", "cell_type", "type", "label", "category", "kind", "name")


def is_header(names: set[str]) -> bool:
    return {"filename", "region_shape_attributes"} <= names


def is_project(document: dict[str, Any]) -> bool:
    return all(isinstance(image, dict) and "regions" in image for image in _images(document))


def read_json(path: Path, document: dict[str, Any]) -> Drawing:
    found = (
        _annotation(image["filename"], region["shape_attributes"], region.get("region_attributes") or {})
        for image in _images(document)
        for region in (image["regions"].values() if isinstance(image["regions"], dict) else image["regions"])
    )
    return Drawing.of(path, found)


def read_csv(path: Path, rows: Rows) -> Drawing:
    return Drawing.of(path, _csv_annotations(rows))


def name_from(attributes: dict[str, Any]) -> str:
    """Annotators name their own attributes. Take the one that sounds like a class, or else all of them."""
    values = {key.strip().casefold().replace(" ", "_"): _text(value) for key, value in attributes.items()}
    classes = (values[key] for key in _CLASS_ATTRIBUTES if values.get(key))
    return next(classes, ": ".join(filter(None, values.values())))


def json_cell(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError:
        raise InputError(
            f"line {line} has {text[:40]!r} where VIA writes JSON; export it again and do not save it in a spreadsheet"
        ) from None


def _images(document: dict[str, Any]) -> list[Any]:
    return list(document.get("_via_img_metadata", document).values())


def _text(value: Any) -> str:
    if isinstance(value, dict):  # checkboxes
        return ": ".join(sorted(option for option, ticked in value.items() if ticked))
    return "" if value is None else str(value).strip()


def _csv_annotations(rows: Rows) -> Iterator[Annotation]:
    first = rows.header.index("filename")
    for line, row in zip(rows.lines, rows.cells, strict=True):
        # File names are not quoted, so each comma in one makes a cell too many.
        end = first + 1 + max(len(row) - len(rows.header), 0)
        cells = dict(zip(rows.header, [*row[:first], ",".join(row[first:end]), *row[end:]], strict=False))
        shape = json_cell(cells.get("region_shape_attributes", ""), line)
        if shape:  # an image with no regions still has a row
            yield _annotation(
                cells["filename"], shape, json_cell(cells.get("region_attributes", "").strip() or "{}", line)
            )


def _annotation(image: str, shape: dict[str, Any], attributes: dict[str, Any]) -> Annotation:
    return Annotation(_geometry(shape), name_from(attributes), image=str(image).strip())


def _geometry(shape: dict[str, Any]) -> Geometry:
    def numbers(*keys: str) -> list[float]:
        return [float(shape[key]) for key in keys]

    match kind := str(shape["name"]).strip().lower():
        case "point":
            return shapes.points([numbers("cx", "cy")])[0]
        case "rect":
            return shapes.rectangle(*numbers("x", "y", "width", "height"))
        case "circle":
            return shapes.ellipse(*numbers("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, radius_x, radius_y = numbers("cx", "cy", "rx", "ry")
            return shapes.ellipse(x, y, radius_x, radius_y, float(shape.get("theta") or 0))
        case "polygon" | "polyline":
            xy = np.column_stack([shape["all_points_x"], shape["all_points_y"]])
            return shapes.polygon(xy) if kind == "polygon" else shapes.line(xy)
    raise InputError(f"{kind!r} is not a VIA shape; export from VIA again")
