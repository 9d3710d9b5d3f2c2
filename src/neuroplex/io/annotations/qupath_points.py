"""The table that QuPath's points tool saves: x and y in pixels from the image's corner, then class and name."""

from pathlib import Path

from neuroplex.errors import InputError
from neuroplex.io.annotations import shapes
from neuroplex.io.annotations.drawing import Annotation, Drawing
from neuroplex.io.annotations.geojson import class_or_name
from neuroplex.io.annotations.rows import Rows


def is_header(names: set[str]) -> bool:
    return {"x", "y"} <= names


def read_points(path: Path, rows: Rows) -> Drawing:
    xy = rows.xy()
    if set(rows.header) - {""} == {"x", "y"} and len(xy) > 3 and (xy[0] == xy[-1]).all():
        raise InputError(
            "it could be points in pixels or, as it ends where it starts, a Xenium Explorer outline in µm; "
            'add a class column for points, or a first line "#Selection name: ..." for an outline'
        )
    found = zip(shapes.points(xy), rows.column("class"), rows.column("name"), strict=True)
    return Drawing.of(path, (Annotation(point, class_or_name(kind, name), name) for point, kind, name in found))
