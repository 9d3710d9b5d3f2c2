"""QuPath's GeoJSON, which Xenium Explorer also writes. Coordinates are pixels from the image's corner."""

import colorsys
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely import Geometry

from neuroplex.errors import InputError
from neuroplex.geometry import Array
from neuroplex.io.annotations import shapes
from neuroplex.io.annotations.drawing import Annotation, Drawing

_DETECTED = {"cell", "detection", "tile", "pathcellobject", "pathdetectionobject", "pathtileobject"}


def is_geojson(document: Any) -> bool:
    objects = document if isinstance(document, list) else [document]
    return all(isinstance(item, dict) and item.keys() & {"type", "features", "geometry"} for item in objects)


def read_geojson(path: Path, document: Any) -> Drawing:
    features = list(_features(document))
    found = (shape for feature in features for shape in _annotations(feature))
    return Drawing.of(path, found, frame="xenium" if _from_xenium_explorer(features) else None)


def class_or_name(class_name: str, own_name: str) -> str:
    """Xenium Explorer, and scripts that print QuPath's classes, spell out that there is none."""
    return own_name if class_name.casefold() in ("", "unclassified") else class_name


def write_qupath_points(path: Path, points_px: Array, names: Sequence[str]) -> None:
    """Write one annotation a point, so that each can be given a class by itself.

    `points_px` is (n, 2) array indices (x, y): the first pixel's centre is (0, 0). An empty name means no class.
    """
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": xy},
            "properties": {"objectType": "annotation"} | ({"classification": _classification(name)} if name else {}),
        }
        for xy, name in zip(np.round(np.asarray(points_px, dtype=float) + 0.5, 2).tolist(), names, strict=True)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}, allow_nan=False), encoding="utf-8")


def _classification(name: str) -> dict[str, Any]:
    """QuPath refuses a class without a colour. This one follows from the name, so it is the same in every file."""
    hue = zlib.crc32(name.encode()) / 2**32
    colour = [round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.8, 1.0)]
    return ({"names": name.split(": ")} if ": " in name else {"name": name}) | {"color": colour}


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif "features" in node:
        yield from _features(node["features"])
    elif "geometry" in node or node["type"] == "Feature":
        yield node
        yield from _features((node.get("properties") or {}).get("childObjects", []))
    else:
        yield {"geometry": node}


def _annotations(feature: dict[str, Any]) -> Iterator[Annotation]:
    properties = feature.get("properties") or {}
    kind = str(properties.get("objectType") or properties.get("object_type") or feature.get("id")).lower()
    if kind in ("root", "pathrootobject"):
        return
    own_name = _text(properties.get("name"))
    name = class_or_name(_class_name(properties.get("classification")), own_name)
    nucleus = next((part for part in _geometries(feature.get("nucleusGeometry")) if not part.is_empty), None)
    for geometry in _geometries(feature.get("geometry")):
        yield Annotation(geometry, name, own_name, nucleus=nucleus, detected=kind in _DETECTED)


def _class_name(classification: Any) -> str:
    if isinstance(classification, dict):
        classification = classification.get("names") or classification.get("name")
    return ": ".join(map(_text, classification)) if isinstance(classification, list) else _text(classification)


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _geometries(geometry: dict[str, Any] | None) -> list[Geometry]:
    """The parts of an area stay together. Points and lines come one by one."""
    if geometry is None:
        return [shapely.Polygon()]
    match _text(geometry["type"]).lower():
        case "point":
            return shapes.points([geometry["coordinates"]])
        case "multipoint":
            return shapes.points(geometry["coordinates"])
        case "linestring":
            return [shapes.line(geometry["coordinates"])]
        case "multilinestring":
            return [shapes.line(part) for part in geometry["coordinates"]]
        case "polygon":
            return [_polygon(geometry["coordinates"])]
        case "multipolygon":
            parts = shapely.get_parts(np.array([_polygon(part) for part in geometry["coordinates"]], dtype=object))
            whole = shapely.MultiPolygon(list(parts))
            return [whole if whole.is_valid else shapely.union_all(parts)]
        case "geometrycollection":
            return [part for member in geometry["geometries"] for part in _geometries(member)]
    raise InputError(f"{geometry['type']!r} is not a GeoJSON shape; export the objects from QuPath as GeoJSON")


def _polygon(rings: list[Any]) -> Geometry:
    return shapes.polygon(rings[0] if rings else [], rings[1:])


def _from_xenium_explorer(features: list[dict[str, Any]]) -> bool:
    """Explorer does not sign its files, so go by where its habits differ from QuPath's.

    It names every selection and gives none an id. It also sorts its keys, states a plane and does not round: two of
    these three are asked for, so that a file which has been reformatted is still known.
    """
    if not features or any(
        "id" in feature or not {"name", "objectType"} <= (feature.get("properties") or {}).keys()
        for feature in features
    ):
        return False
    first = features[0]
    xy = shapely.get_coordinates(_geometries(first.get("geometry")))
    unrounded = bool((np.abs(xy - xy.round(2)) > 1e-6).any())
    return (list(first) == sorted(first)) + ("plane" in (first.get("geometry") or {})) + unrounded >= 2
