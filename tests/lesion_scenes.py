"""Lesions drawn without the simulator, and in other forms than it draws, and the scoring of what was found."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from scipy.optimize import linear_sum_assignment
from shapely import affinity

SIDE_UM, SPACING_UM, DRAWN_UM = 600.0, 75.0, 0.4
FORMS = {
    "plaque": ("soft", "flecked", "cored", "haloed", "holed"),
    "tangle": ("oval", "crescent", "tailed"),
    "caa": ("ring", "thick ring", "broken ring", "tube", "tracks"),
    "vessel": ("capillary",),
    "lipofuscin": ("lump", "granules"),
}
ROLES = ("nuclear", "amyloid", "tau", "vascular", "IBA1", "GFAP")


@dataclass(frozen=True)
class Look:
    pixel_size_um: float = 0.65
    signal: float = 1000.0
    background: float = 200.0
    noise: float = 20.0
    carry_over: float = 0.3  # of tau into the vessel stain
    dtype: type = np.uint16


def rough_scene(seed, look=Look(), *, diseased=True):
    """Images by role, and the truth as (kind, form, outline in µm)."""
    rng, side = np.random.default_rng(seed), round(SIDE_UM / DRAWN_UM)
    light = {role: np.zeros((side, side), np.float32) for role in ROLES}

    def paint(role, shape, level, blur_um=0.0):
        left, top, right, bottom = np.clip(np.array(shape.buffer(3 * blur_um + 1).bounds) / DRAWN_UM, 0, side).astype(
            int
        )
        x_um, y_um = (np.arange(left, right) + 0.5) * DRAWN_UM, (np.arange(top, bottom) + 0.5) * DRAWN_UM
        patch = shapely.contains_xy(shape, x_um, y_um[:, None]).astype(np.float32)
        light[role][top:bottom, left:right] += level * (
            cv2.GaussianBlur(patch, (0, 0), blur_um / DRAWN_UM) if blur_um else patch
        )

    forms = [(kind, form) for kind in FORMS for form in FORMS[kind] if diseased or kind in ("vessel", "lipofuscin")]
    places_um = np.arange(SPACING_UM / 2, SIDE_UM, SPACING_UM)
    truth = []
    for x_um, y_um in ((x, y) for x in places_um for y in places_um):
        kind, form = forms[rng.integers(len(forms))]
        angle, centre_um, level = (
            rng.uniform(0, 360),
            rng.uniform(-6, 6, 2) + np.array([x_um, y_um]),
            rng.uniform(0.6, 1.5),
        )
        outline, strokes = _form(rng, form)
        outline, *shapes = (
            affinity.translate(affinity.rotate(shape, angle, (0, 0)), *centre_um)
            for shape in (outline, *(stroke[1] for stroke in strokes))
        )
        for (role, _, share, *blur_um), shape in zip(strokes, shapes, strict=True):
            paint(role, shape, level * share, *blur_um)
        truth.append((kind, form, outline))

    def strew(role, count, length_um, widths_um, level):
        canvas = np.zeros((side, side), np.uint8)
        for start_um in rng.uniform(0, SIDE_UM, (count, 2)):
            angles = rng.uniform(0, 7) + rng.normal(0, 0.3, 6).cumsum()
            path_px = (start_um + np.c_[np.cos(angles), np.sin(angles)].cumsum(0) * length_um / 6) / DRAWN_UM
            thickness = max(round(rng.uniform(*widths_um) / DRAWN_UM) - 1, 1)
            cv2.polylines(canvas, [path_px.astype(np.int32)], False, int(rng.uniform(100, 255)), thickness)
        light[role] += canvas * np.float32(level / 255)

    strew("nuclear", 400, 2, (6, 9), 1)
    strew("IBA1", 500, 25, (0.5, 2), 1)
    strew("GFAP", 700, 30, (0.5, 2), 1)
    strew("tau", 500 if diseased else 0, 35, (0.6, 1.7), 1)
    light["vascular"] += look.carry_over * light["tau"]

    size, images = round(SIDE_UM / look.pixel_size_um), {}
    for role, image in light.items():
        image = cv2.resize(cv2.GaussianBlur(image, (0, 0), 1), (size, size), interpolation=cv2.INTER_AREA)
        uneven = 1 + 0.06 * cv2.resize(rng.standard_normal((5, 5)), image.shape, interpolation=cv2.INTER_CUBIC)
        counts = look.signal * image + look.background * uneven + look.noise * rng.standard_normal(image.shape)
        whole = np.issubdtype(look.dtype, np.integer)
        images[role] = (np.clip(counts.round(), 0, np.iinfo(look.dtype).max) if whole else counts).astype(look.dtype)
    return images, truth


def _form(rng, form):
    """The true outline, and strokes of (role, shape, level[, blur in µm]), around the origin."""

    def disc(radius_um, x_um=0.0, y_um=0.0):
        return shapely.Point(x_um, y_um).buffer(radius_um)

    def flecks(count, spread_um, radius_um):
        reach_um, angles = spread_um * np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
        return shapely.multipoints(reach_um[:, None] * np.c_[np.cos(angles), np.sin(angles)]).buffer(radius_um)

    if form in FORMS["plaque"]:
        r = rng.uniform(10 if form in ("haloed", "holed") else 6, 22)
        body = affinity.scale(disc(r), 1.15, 0.87)
        return body, {
            "soft": [("amyloid", body, 0.35, 2.5)],
            "flecked": [("amyloid", flecks(int(r * r / 3), r, 1.1) & body, 0.4), ("amyloid", body, 0.15, 1)],
            "cored": [("amyloid", body, 0.3, 1), ("amyloid", disc(r / 3), 1.5, 1)],
            "haloed": [("amyloid", body - disc(0.55 * r), 0.4, 1), ("amyloid", disc(0.3 * r), 1.5, 0.5)],
            "holed": [("amyloid", body - disc(3, r / 4), 0.5, 1), ("tau", flecks(8, r, 1.5), 1)],
        }[form]
    if form in FORMS["tangle"]:
        r = rng.uniform(3.5, 6)
        body = {
            "oval": affinity.scale(disc(r), 1.3, 0.77),
            "crescent": disc(r + 3) - disc(r + 1, 3),
            "tailed": disc(r).union(shapely.Point(4 * r, 0)).convex_hull,
        }[form]
        return body, [("tau", body, 1)]
    if form in FORMS["lipofuscin"]:
        body = disc(rng.uniform(3, 6)) if form == "lump" else flecks(25, 6, 0.9)
        return body, [(role, body, rng.uniform(0.3, 0.8)) for role in ROLES[1:]]
    r, course = rng.uniform(7, 16), shapely.LineString([(-24, 0), (0, rng.uniform(-5, 5)), (24, 0)])
    body = disc(r) if "ring" in form else course.buffer(3 if form == "capillary" else r / 2 + 2)
    if form == "capillary":
        return body, [("vascular", body, 0.8)]
    lumen = body.buffer(-0.5 * r if form == "thick ring" else -2.5)
    wall = body - lumen
    wall -= {"broken ring": disc(0.6 * r, r), "tracks": disc(11, 28) | disc(11, -28)}.get(form, shapely.Polygon())
    return body, [("amyloid", wall, 1), ("vascular", lumen - lumen.buffer(-1.5), 0.8)]


def matches(found, true, least_overlap=0.3):
    """Pairs of indices into two lists of outlines, one to one, whose intersection over union is at least that."""
    found, true = np.array(found, object)[:, None], np.array(true, object)
    shared = shapely.area(shapely.intersection(found, true))
    overlap = shared / (shapely.area(found) + shapely.area(true) - shared)
    return [pair for pair in zip(*linear_sum_assignment(-overlap), strict=True) if overlap[pair] >= least_overlap]


def f1(found, true):
    return 2 * len(matches(found, true)) / (len(found) + len(true))
