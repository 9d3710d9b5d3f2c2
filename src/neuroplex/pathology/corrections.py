"""Apply what a user marked: objects to drop, to call something else, or to outline anew."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from neuroplex.markers import spelling_key
from neuroplex.pathology.objects import SUBTYPES, Lesion, centres_um, in_reading_order, outlines_of

_CLICK_REACH_UM = 2.0
_DROP_WORDS = {"drop", "delete", "remove", "ignore", "exclude", "reject", "artefact", "artifact", "not", "false"}
_SYNONYMS = {"nft": "tangle", "cored": "compact", "leptomeningeal": "meningeal"}
_FILLERS = {"a", "amyloid", "blood", "lesion", "neurofibrillary", "positive"}


class Verdict(NamedTuple):
    kind: str | None  # None only where any kind of lesion is to be dropped
    subtype: str | None = None
    drop: bool = False


class Corrected(NamedTuple):
    lesions: list[Lesion]
    counts: dict[str, int]  # objects dropped, changed and drawn, and marks that missed


def verdict_named(name: str) -> Verdict | None:
    """What a class asks for, such as `drop`, `not a tangle`, `CAA` or `plaque: neuritic`. None if it is unclear."""
    words = {spelling_key(word) for word in re.split(r"[\W_]+", name)} - {""} - _FILLERS
    drop, words = bool(words & _DROP_WORDS), words - _DROP_WORDS
    words = {_SYNONYMS.get(word.removesuffix("s"), word.removesuffix("s")) for word in words}
    if not words:
        return Verdict(None, drop=True) if drop else None
    for kind, subtypes in SUBTYPES.items():
        if words <= {kind, *subtypes} and len(named := words - {kind}) <= 1:
            return Verdict(kind, next(iter(named), None), drop)
    return None


def correct(lesions: Sequence[Lesion], marks: Sequence[tuple[Verdict, shapely.Geometry]]) -> Corrected:
    """Marks act on the objects as they were found, so one never undoes another's drawing. Dropping wins."""
    outlines = outlines_of(lesions)
    tree, centres = shapely.STRtree(outlines), shapely.points(centres_um(lesions))
    changed: dict[int, Lesion] = {}
    dropped: set[int] = set()
    replaced: set[int] = set()
    drawn, missed = [], 0
    for verdict, shape in marks:
        near = sorted(tree.query(shape, "dwithin", _CLICK_REACH_UM).tolist())
        if verdict.drop:
            near = [index for index in near if _is_named(lesions[index], verdict)]
        if shape.area == 0:
            # A click on a tangle within a plaque means the tangle; a vessel is meant only if nothing else is there.
            ranks = {i: (lesions[i].kind == "vessel", outlines[i].distance(shape), outlines[i].area) for i in near}
            hit = sorted(near, key=ranks.__getitem__)[:1]
        elif verdict.drop:
            hit = [index for index in near if shape.intersects(centres[index])]
        else:
            assert verdict.kind is not None
            hit = [index for index in near if _is_redrawn(lesions[index], verdict.kind, shape)]
            replaced.update(hit)
            same = next((lesions[index].subtype for index in hit if lesions[index].kind == verdict.kind), None)
            drawn.append(Lesion(verdict.kind, verdict.subtype or same, shape, "corrected"))
            continue
        missed += not hit
        if verdict.drop:
            dropped.update(hit)
        else:
            changed |= {index: _renamed(lesions[index], verdict) for index in hit}
    gone = dropped | replaced
    kept = [changed.get(index, lesion) for index, lesion in enumerate(lesions) if index not in gone]
    counts = {"dropped": len(dropped), "changed": len(changed.keys() - dropped), "drawn": len(drawn), "missed": missed}
    return Corrected(in_reading_order(kept + drawn), counts)


def _is_named(lesion: Lesion, verdict: Verdict) -> bool:
    return verdict.kind in (None, lesion.kind) and verdict.subtype in (None, lesion.subtype)


def _renamed(lesion: Lesion, verdict: Verdict) -> Lesion:
    subtype = verdict.subtype or (lesion.subtype if verdict.kind == lesion.kind else None)
    return lesion._replace(kind=verdict.kind or lesion.kind, subtype=subtype, source="corrected")


def _is_redrawn(lesion: Lesion, kind: str, shape: shapely.Geometry) -> bool:
    """A drawing replaces objects of its kind that it mostly covers or lies in, and any lesion of like outline."""
    areas = np.array([lesion.outline.area, shape.area])
    shared = lesion.outline.intersection(shape).area
    if lesion.kind == kind:
        return bool(shared > 0.5 * areas.min())
    return bool(lesion.kind != "vessel" and shared > 0.5 * (areas.sum() - shared))
