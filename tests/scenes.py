"""Quick synthetic tissue, and a microscope that scans it with known geometry. All lengths are in pixels."""

import json
from dataclasses import dataclass

import cv2
import numpy as np
from scan_files import write_ome_tiff

from neuroplex.geometry import apply_affine, grid_points

PIXEL_UM = 0.65


def smooth_noise(rng, shape, size_px):
    small = rng.normal(size=(shape[0] // size_px + 3, shape[1] // size_px + 3)).astype(np.float32)
    return cv2.resize(small, None, fx=size_px, fy=size_px, interpolation=cv2.INTER_CUBIC)[: shape[0], : shape[1]]


def scatter(rng, shape, spacing_px):
    """Points that keep about half of `spacing_px` apart."""
    nodes = grid_points(np.arange(0, shape[1], spacing_px), np.arange(0, shape[0], spacing_px)).reshape(-1, 2)
    return (nodes + rng.uniform(0, 0.6 * spacing_px, nodes.shape))[rng.random(len(nodes)) < 0.7]


def draw_nuclei(rng, shape, spacing_px=26, centres_xy=None):
    image = np.zeros(shape, np.float32)
    for centre in scatter(rng, shape, spacing_px) if centres_xy is None else centres_xy:
        cv2.ellipse(
            image, (tuple(centre), tuple(rng.uniform(9, 14, 2)), rng.uniform(0, 180)), rng.uniform(1500, 4000), -1
        )
    return cv2.GaussianBlur(image * (1 + 0.15 * smooth_noise(rng, shape, 3)), (0, 0), 1.0)


def draw_fibres(rng, shape, per_megapixel=900):
    image = np.zeros(shape, np.float32)
    for start in rng.uniform(0, shape[::-1], (per_megapixel * shape[0] * shape[1] // 10**6, 2)):
        path = start + np.cumsum(rng.normal(0, 9, (5, 2)) + rng.normal(0, 6, 2), axis=0)
        cv2.polylines(image, [path.astype(np.int32)], False, rng.uniform(1000, 5000), 2)
    return cv2.GaussianBlur(image, (0, 0), 1.0)


def tissue(shape=(1000, 1000), seed=0):
    """Nuclei and fibres over a glow, as (channel, y, x)."""
    rng = np.random.default_rng(seed)
    glow = 300 * (1 + 0.08 * smooth_noise(rng, shape, 30))
    return np.stack([draw_nuclei(rng, shape) + glow, draw_fibres(rng, shape) + glow])


def motion(degrees=0.0, shift_xy=(0, 0), *, mirrored=False, scale=1.0, bend_px=0.0, centre=500):
    """A function from a scan's pixels to the scene's."""
    matrix = np.vstack([cv2.getRotationMatrix2D((centre, centre), degrees, 1.0), [0, 0, 1]])
    matrix = matrix @ (np.array([[-1, 0, 2 * centre], [0, 1, 0], [0, 0, 1]]) if mirrored else np.eye(3))
    matrix = matrix @ np.diag([scale, scale, 1])
    return lambda xy: apply_affine(matrix, xy) + shift_xy + bend_px * np.sin(xy[..., ::-1] * scale / 230 + (1, 2))


@dataclass
class Scanned:
    tiles: np.ndarray  # (tile, channel, y, x)
    stage_xy: np.ndarray  # as the stage reports them
    origins_xy: np.ndarray  # as they are
    scene_from_scan: object

    def write(self, path, pixel_size_um=PIXEL_UM):
        write_ome_tiff(path, self.tiles[:, :, None], self.stage_xy * pixel_size_um, pixel_size_um=pixel_size_um)
        return path.name


def vignette(tile_shape, depth):
    y, x = (np.linspace(-1, 1, side) for side in tile_shape)
    return 1 - depth * ((x - 0.1) ** 2 + y[:, None] ** 2) / 2


def scan(
    scene,
    grid=(3, 3),
    tile_shape=(300, 300),
    *,
    corner_xy=(90, 90),
    scene_from_scan=lambda xy: xy,
    camera_degrees=0.0,
    lens_px=0.0,
    depth=0.0,
    offset=100,
    seed=0,
):
    """Tiles that overlap by 15%, with stage error, vignetting, an offset and shot noise."""
    rng = np.random.default_rng(seed)
    size = np.array(tile_shape[::-1])
    stage = grid_points(np.arange(grid[1]), np.arange(grid[0])).reshape(-1, 2) * 0.85 * size
    origins = stage @ cv2.getRotationMatrix2D((0, 0), camera_degrees, 1)[:, :2].T + corner_xy
    origins += rng.normal(0, 1.5, origins.shape) * (len(origins) > 1)
    pixels = grid_points(np.arange(size[0]), np.arange(size[1]))
    unit = (pixels - (size - 1) / 2) / (np.hypot(*size) / 2)
    pixels = pixels + lens_px * unit * (unit**2).sum(axis=-1, keepdims=True)
    tiles = []
    for origin in origins:
        where = scene_from_scan(pixels + origin).astype(np.float32)
        tiles.append([cv2.remap(plane, where, None, cv2.INTER_LINEAR) for plane in scene])
    light = np.maximum(tiles, 0) * vignette(tile_shape, depth).astype(np.float32)
    noisy = light + offset + np.sqrt(light + 9) * rng.standard_normal(light.shape, np.float32)
    return Scanned(np.clip(np.rint(noisy), 0, 65535).astype(np.uint16), stage, origins, scene_from_scan)


def write_study(folder, panel, sections, extra=""):
    """`sections` has each section's keys by its id."""
    text = "".join(f"[[cycles]]\nmarkers = {json.dumps(markers)}\n" for markers in panel)
    for id_, keys in sections.items():
        text += "[[sections]]\n" + "".join(
            f"{key} = {json.dumps(value)}\n" for key, value in ({"id": id_} | keys).items()
        )
    (folder / "study.toml").write_text(text + extra, encoding="utf-8")
    return folder / "study.toml"


def study_of(folder, scans, panel=None, extra="", **keys):
    """A study of one section, `s`. None stands for a missed cycle."""
    images = [each.write(folder / f"c{number}.ome.tif") if each else "" for number, each in enumerate(scans, start=1)]
    panel = panel or [["DAPI", f"M{number}"] for number in range(1, len(scans) + 1)]
    return write_study(folder, panel, {"s": {"images": images} | keys}, extra)


def scene_from_image(section, first, cycle=1):
    """The shift from a registered image's pixels to the scene's, given the scan of its first cycle."""
    return np.median(first.origins_xy - section.tile_layout(cycle).origins_xy, axis=0)


def misses_px(section, first, later, cycle=2, margin_px=0):
    """How far each part of the image lies from where the later cycle shows the same tissue."""
    height, width = section.image().shape[1:]
    points = grid_points(*(np.linspace(margin_px, side - 1 - margin_px, 15) for side in (width, height))).reshape(-1, 2)
    in_scan = section.mosaic_from_image(cycle)(points) + scene_from_image(section, later, cycle)
    return np.linalg.norm(later.scene_from_scan(in_scan) - points - scene_from_image(section, first), axis=1)
