"""Simulated fields of stained nuclei with their labels, far more varied than any one tissue or microscope."""

from dataclasses import dataclass

import cv2
import numpy as np

PIXEL_UM = 0.25
FIELD_PX = 384
# Nuclei are drawn beyond the field, so that its edge cuts them as a scan's does.
_BORDER_PX = 96
_CANVAS = (FIELD_PX + 2 * _BORDER_PX,) * 2
_DEFOCUS_UM = (0.0, 0.45, 0.9, 1.5)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blurred(image, sigma_um):
    sigma_px = sigma_um / PIXEL_UM
    if sigma_px < 4:
        return cv2.GaussianBlur(image, (0, 0), sigma_px) if sigma_px else image
    small = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (0, 0), sigma_px / 4), image.shape[::-1])


def smooth_noise(rng, grain_um, stretch=1.0):
    """Noise of about unit variance over the canvas, with features `grain_um` wide."""
    side = _CANVAS[0] * PIXEL_UM / grain_um
    coarse = rng.standard_normal((int(side / stretch) + 3, int(side) + 3), dtype=np.float32)
    return cv2.resize(coarse, _CANVAS, interpolation=cv2.INTER_CUBIC)


@dataclass
class Nucleus:
    window: tuple[slice, slice]
    radial: np.ndarray
    """Over the window: 0 at the middle and 1 on the outline."""
    radius_px: float
    relative_size: float


def outline(rng, radius_px, aspect, roughness):
    """A bent, lumpy ellipse in a square of odd side, as `Nucleus.radial`."""
    long_px, short_px = radius_px * aspect**0.5, radius_px / aspect**0.5
    reach = min(int(long_px * (1.15 + 2 * roughness)) + 3, _BORDER_PX - 16)
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1].astype(np.float32)
    turn = rng.uniform(0, np.pi)
    cos, sin = float(np.cos(turn)), float(np.sin(turn))
    along, across = (cos * x + sin * y) / long_px, (cos * y - sin * x) / short_px
    across += rng.normal(0, 0.12 * min(aspect, 4)) * (along**2 - 0.3)
    angle = np.arctan2(across, along)
    edge = 1 + sum(rng.normal(0, roughness * 2 / k) * np.cos(k * angle + rng.uniform(0, 6.3)) for k in (3, 4, 5, 7))
    return np.hypot(along, across) / np.maximum(edge, 0.5)


def place_nuclei(rng):
    """Scatter nuclei, from a few apart to a sheet in which all touch."""
    median_px = log_uniform(rng, 4.8, 10.5) / 2 / PIXEL_UM
    spread, elongation, roughness = rng.uniform(0.1, 0.36), rng.uniform(0.15, 0.6), rng.uniform(0.01, 0.09)
    cover = rng.uniform(0.04, 0.25) if rng.random() < 0.35 else rng.uniform(0.25, 0.85)
    clustering, overlap = rng.uniform(0.1, 0.7), rng.uniform(0.03, 0.3)
    taken = np.zeros(_CANVAS, bool)
    nuclei, centres = [], []
    for _ in range(int(cover * (FIELD_PX + 24) ** 2 / (np.pi * median_px**2))):
        # The section cuts only a cap off some nuclei.
        size = rng.lognormal(0, spread) * (rng.uniform(0.45, 0.8) if rng.random() < 0.12 else 1)
        radius_px = float(np.clip(median_px * size, 1.3 / PIXEL_UM, 9.5 / PIXEL_UM))
        aspect = rng.uniform(2.5, 6) if rng.random() < 0.15 * elongation else np.exp(abs(rng.normal(0.15, elongation)))
        radial = outline(
            rng, radius_px, float(min(aspect, 6, (56 / radius_px) ** 2)), roughness * rng.uniform(0.4, 1.6)
        )
        body, reach = radial < 1, len(radial) // 2
        beside = bool(nuclei) and rng.random() < clustering
        for _ in range(12):
            centre = rng.uniform(-12, FIELD_PX + 12, 2)
            if beside:
                other, heading = rng.integers(len(nuclei)), rng.uniform(0, 6.3)
                distance = (radius_px + nuclei[other].radius_px) * rng.uniform(0.65, 1.1)
                centre = centres[other] + distance * np.array([np.cos(heading), np.sin(heading)])
            window = tuple(slice(at - reach, at + reach + 1) for at in centre.astype(int) + _BORDER_PX)
            in_field = centre.min() >= -12 and centre.max() <= FIELD_PX + 12
            if in_field and np.count_nonzero(taken[window] & body) <= overlap * np.count_nonzero(body):
                taken[window] |= body
                nuclei.append(Nucleus(window, radial, radius_px, radius_px / median_px))
                centres.append(centre)
                break
    return nuclei


class Chromatin:
    """One field's way of staining: smooth or grainy, domed or rimmed, with or without bright and dark bodies."""

    def __init__(self, rng):
        self.rng = rng
        self.grains = [smooth_noise(rng, log_uniform(rng, *grain_um)) for grain_um in [(0.45, 1.0), (1.0, 2.5)]]
        self.graininess = log_uniform(rng, 0.07, 0.5)
        self.rim = rng.uniform(0.1, 1.0) * (rng.random() < 0.55)
        self.dome = rng.uniform(0, 1) * (rng.random() < 0.6)
        self.chromocentres = rng.uniform(0.3, 2.8) * (rng.random() < 0.42)
        self.chromocentre_px = rng.uniform(2.2, 4.2)  # a rodent's are few and large
        self.nucleoli = rng.uniform(0.2, 0.9) * (rng.random() < 0.55)

    def stain(self, body, nucleus):
        rng = self.rng
        depth_px = cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3)
        top, left = rng.integers(0, _CANVAS[0] - len(body), 2)
        fine, coarse = (grain[top : top + len(body), left : left + len(body)] for grain in self.grains)
        light = np.exp(self.graininess * rng.uniform(0.4, 1.4) * (fine + rng.uniform(0.2, 0.9) * coarse))
        rim = self.rim * rng.uniform(0, 1.5)
        light *= (1 + rim * np.exp(-((depth_px / rng.uniform(2.5, 4.5)) ** 2)) * (1 + 0.4 * coarse)) / (1 + rim / 3)
        inward = np.minimum(depth_px / max(depth_px.max(), 1), 1)
        light *= 1 - self.dome * (1 - np.sqrt(inward * (2 - inward)))
        bodies = np.zeros_like(light)
        area_um2 = np.pi * (nucleus.radius_px * PIXEL_UM) ** 2
        for level, count, radius_px in [
            (self.chromocentres, area_um2 / 1.5 / self.chromocentre_px**2, self.chromocentre_px),
            (-self.nucleoli, 1.3, 0.3 * depth_px.max()),
        ]:
            for _ in range(rng.poisson(count) if level else 0):
                centre = (len(body) / 2 + rng.normal(0, 0.45 * nucleus.radius_px, 2)).astype(int).tolist()
                cv2.circle(bodies, centre, round(radius_px * rng.uniform(0.5, 1.4)), level * rng.uniform(0.5, 1.1), -1)
        return np.maximum(light * (1 + cv2.GaussianBlur(bodies, (0, 0), 1)), 0) * body


def draw_nuclei(rng, nuclei):
    """Their light and their labels. Neighbours either press each other flat or lie over one another."""
    labels, nearest = np.zeros(_CANVAS, np.uint16), np.ones(_CANVAS, np.float32)
    for label, nucleus in enumerate(nuclei, start=1):
        labels[nucleus.window][nucleus.radial < nearest[nucleus.window]] = label
        np.minimum(nearest[nucleus.window], nucleus.radial, out=nearest[nucleus.window])

    chromatin = Chromatin(rng)
    pressed, gap, opacity = rng.uniform(-0.2, 1.5), rng.uniform(0, 1), rng.uniform(0.2, 1.3)
    unevenness, large_are_pale = rng.uniform(0.1, 0.55), rng.uniform(0, 1.3) * (rng.random() < 0.5)
    defocused = rng.uniform(0.1, 0.8) if rng.random() < 0.4 else 0.04
    planes = np.zeros((len(_DEFOCUS_UM), *_CANVAS), np.float32)
    for label, nucleus in enumerate(nuclei, start=1):
        window, body = nucleus.window, nucleus.radial < 1
        level = rng.lognormal(0, unevenness) / max(nucleus.relative_size, 0.9) ** large_are_pale
        if rng.random() < (0.5 if nucleus.relative_size < 0.7 else 0.08):
            level *= rng.uniform(0.25, 0.7)
        plane = rng.integers(1, len(_DEFOCUS_UM)) if rng.random() < defocused else 0
        plane = min(plane, int(nucleus.radius_px / 4))
        if rng.random() < pressed:
            if rng.random() < gap:
                others = ((labels[window] > 0) & (labels[window] != label)).view(np.uint8)
                body &= cv2.dilate(others, np.ones((3, 3), np.uint8)) == 0
            body &= labels[window] == label
        elif not plane and level > 0.8:
            labels[window][body] = label
            planes[0][window][body] *= max(1 - opacity, 0)
        planes[plane][window] += max(level, 0.15) * 0.85**plane * chromatin.stain(body, nucleus)
    return sum(blurred(plane, sigma_um) for plane, sigma_um in zip(planes, _DEFOCUS_UM, strict=True)), labels


def draw_background(rng, labels):
    """What is not a nucleus: tissue with holes and fibres, cytoplasm, far-off nuclei and specks."""
    tissue = np.exp(rng.uniform(0.03, 0.3) * smooth_noise(rng, log_uniform(rng, 8, 40)))
    tissue *= np.exp(rng.uniform(0, 0.22) * smooth_noise(rng, log_uniform(rng, 0.8, 4), log_uniform(rng, 1, 6)))
    cells = blurred((labels > 0).astype(np.float32), rng.uniform(1, 3))
    if rng.random() < 0.5:
        solid = smooth_noise(rng, log_uniform(rng, 12, 90)) + 4 * cells > rng.uniform(-1, 0.6)
        tissue *= blurred(solid.astype(np.float32), rng.uniform(0.2, 1.5))
    light = log_uniform(rng, 0.015, 0.35) * tissue + rng.uniform(0, 0.25) * (rng.random() < 0.4) * cells

    ghosts, specks = np.zeros((2, *_CANVAS), np.float32)
    for _ in range(rng.poisson(25) * (rng.random() < 0.4)):
        cv2.circle(ghosts, rng.integers(0, _CANVAS).tolist(), int(rng.integers(8, 22)), rng.uniform(0.05, 0.3), -1)
    for _ in range(rng.poisson(log_uniform(rng, 5, 100)) * (rng.random() < 0.5)):
        cv2.circle(specks, rng.integers(0, _CANVAS).tolist(), int(rng.integers(0, 4)), log_uniform(rng, 0.15, 1.5), -1)
    return light + blurred(ghosts, rng.uniform(3, 5)) + specks


def photograph(rng, light):
    """Through optics and a camera. Returns the field's pixels and their size in µm."""
    light = blurred(light, log_uniform(rng, 0.13, 0.5))
    optics = rng.random()
    if optics < 0.5:
        light += log_uniform(rng, 0.15, 1.5) * blurred(light, rng.uniform(1.5, 5))
    elif optics < 0.75:  # deconvolved
        light = np.maximum(light - rng.uniform(0.2, 0.7) * blurred(light, rng.uniform(0.8, 3)), 0)
    side_px = int(rng.choice([288, 192, 144, 96, 72], p=[0.5, 0.15, 0.25, 0.05, 0.05]))
    field = cv2.resize(_field(light), (side_px, side_px), interpolation=cv2.INTER_AREA)
    noise = log_uniform(rng, 0.006, 0.14) * np.sqrt(rng.uniform(0.1, 1) + field)
    field += noise * cv2.GaussianBlur(rng.standard_normal(field.shape, np.float32), (3, 3), rng.uniform(0.1, 0.7))
    if rng.random() < 0.12:
        field = np.minimum(field, rng.uniform(0.8, 1.6))
    return field, FIELD_PX * PIXEL_UM / side_px


def _field(canvas):
    return canvas[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]


def empty_glass(rng):
    """Camera noise alone, as it looks raw or resampled. Returns the pixels and their size in µm."""
    side_px = int(rng.choice([288, 192, 144, 96, 72]))
    counts = rng.poisson(log_uniform(rng, 0.02, 200), (side_px, side_px)).astype(np.float32)
    counts *= _field(1 + rng.uniform(0, 0.02) * smooth_noise(rng, 60))[:side_px, :side_px]
    return cv2.GaussianBlur(counts, (5, 5), rng.uniform(0.1, 1)), FIELD_PX * PIXEL_UM / side_px


def simulate_field(rng):
    """An image, its pixel size in µm, and labels of the same field at `PIXEL_UM`."""
    if rng.random() < 0.04:
        return *empty_glass(rng), np.zeros((FIELD_PX, FIELD_PX), np.uint16)
    light, labels = draw_nuclei(rng, place_nuclei(rng) if rng.random() > 0.04 else [])
    return *photograph(rng, light + draw_background(rng, labels)), _field(labels)
