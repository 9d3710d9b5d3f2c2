"""Where blinded crops are taken, and what they show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from neuroplex.errors import InputError
from neuroplex.geometry import Box, px_from_um
from neuroplex.markers import spelling_key
from neuroplex.pathology.layers_grid import Grid
from neuroplex.pipeline.blind.key import Crop
from neuroplex.pipeline.drawn.box_files import KINDS, defining_channel
from neuroplex.pipeline.pathology.layers import Layers
from neuroplex.report.pictures import BACKGROUND_PERCENTILE, encode, outlines, rgb, stretch
from neuroplex.results import SectionResults
from neuroplex.rna.selection import grey_regions, white_regions
from neuroplex.study import Channel, Study

COLOURS = {"green": "00FF00", "magenta": "FF00FF", "orange": "FF9900", "cyan": "00FFFF", "blue": "2030B0"}
_ROLE_COLOURS = dict(zip(("astrocyte", "microglia", "amyloid", "tau", "nuclear"), COLOURS, strict=True))
_OUTSIDE_BRIGHTNESS = 0.45
_BORDER_GREY = 90
_LAYERS_IN_CORTEX = 5  # so that a section without layers has as many crops
_MOST_OVERLAP = 0.1  # of a crop with another of its layer


@dataclass(frozen=True)
class Sampling:
    per_layer: int
    side_um: float
    seed: int  # of the crops' places, never of their codes

    def __post_init__(self) -> None:
        if self.per_layer < 1 or self.seed < 0 or not 20 <= self.side_um <= 10_000:
            raise InputError("Give --per-layer 1 or more, --seed 0 or more, and --side-um from 20 to 10,000.")


@dataclass(frozen=True)
class Display:
    """The same for every section, so that no crop's contrast tells how much pathology its section has."""

    channels: list[Channel]
    colours: list[str]  # keys of `COLOURS`
    indices: list[int]  # in the image
    spans: Sequence[float] = ()  # from a crop's background to full brightness

    @property
    def names(self) -> str:
        return ", ".join(channel.name for channel in self.channels)

    def fitted(self, sections: Sequence[SectionResults]) -> Self:
        windows = [[channel["window"] for channel in section.image().channels] for section in sections]
        spans = []
        for channel, index in zip(self.channels, self.indices, strict=True):
            each = [window[index]["end"] - window[index]["start"] for window in windows]
            # A control's own range would show its noise as lesions.
            spans.append(float(max(each) if channel.role in ("amyloid", "tau") else np.median(each)))
        return replace(self, spans=spans)


def choose_display(study: Study, names: Sequence[str] | None) -> Display:
    """The named channels, or else the nuclear stain and the marker that defines each kind of box."""
    if names:
        by_name = {spelling_key(channel.name): channel for channel in reversed(study.channels)}
        if any(spelling_key(name) not in by_name for name in names) or len(names) > len(COLOURS):
            known = ", ".join(channel.name for channel in study.channels)
            raise InputError(f"Cannot show {', '.join(names)}. Give --channels up to {len(COLOURS)} of {known}.")
        channels = list(dict.fromkeys(by_name[spelling_key(name)] for name in names))
    else:
        channels = list(filter(None, (defining_channel(study.channels, kind) for kind in KINDS)))
        if not channels:
            raise InputError(
                "The panel has no marker of astrocytes, microglia, amyloid or tau to draw on. "
                "Say which it has under [roles], or name the channels to show with --channels."
            )
        channels += [channel for channel in study.channels if channel.role == "nuclear"][:1]
    own = {_ROLE_COLOURS[each.role]: each for each in reversed(channels) if each.role in _ROLE_COLOURS}
    spare = (colour for colour in COLOURS if colour not in own)
    colour_of = {channel: colour for colour, channel in own.items()}
    colours = [colour_of.get(channel) or next(spare) for channel in channels]
    return Display(channels, colours, [study.channels.index(channel) for channel in channels])


def choose_squares(
    results: SectionResults,
    layers: Layers,
    display: Display,
    sampling: Sampling,
    *,
    width_px: int,
    with_layer_1: bool,
) -> list[tuple[str, Box]]:
    """Squares at random in each layer, with its name. Without layers, in grey matter or any tissue, with none."""
    image, grid = results.image(), layers.estimate.grid
    centres_um = grid.centres_um()
    names = layers.names(centres_um)
    centres_px = px_from_um(centres_um, image.pixel_size_um).round().astype(int)
    # One order for all squares, so that other channels, with other gaps, mostly get the same places.
    order = np.random.default_rng([sampling.seed, *results.id.encode()]).permutation(len(centres_um))
    usable = layers.estimate.tissue.ravel().copy()
    for cycle in {channel.cycle for channel in display.channels}:
        mask = results.measured(cycle)
        depth = mask.level_near(grid.step_um)
        small = mask.levels[depth][:, :]
        x, y = np.minimum(centres_px >> depth, np.array(small.shape[::-1]) - 1).T
        usable &= small[y, x] > 0

    wanted = [name for name in names["layer"].dropna().unique() if with_layer_1 or name != "I"]
    parts = [(name, names["layer"] == name, sampling.per_layer) for name in wanted]
    if not parts:
        regions = names["region"].dropna().unique()
        grey = grey_regions(regions)
        inside = names["region"].isin(grey) if grey else ~names["region"].isin(white_regions(regions))
        parts = [("", inside, sampling.per_layer * _LAYERS_IN_CORTEX)]

    squares = []
    for name, inside, count in parts:
        corners = np.clip(centres_px[order[(usable & inside.to_numpy())[order]]] - width_px // 2, 0, None)
        corners = np.minimum(corners, np.array(image.shape[:0:-1]) - width_px)
        while len(corners) and (count := count - 1) >= 0:
            left, top = corner = corners[0].tolist()
            squares.append((name, Box(top, left, top + width_px, left + width_px)))
            overlaps = np.clip(1 - np.abs(corners - corner) / width_px, 0, 1).prod(axis=1)
            corners = corners[overlaps <= _MOST_OVERLAP]
    return squares


def render_crop(results: SectionResults, layers: Layers, display: Display, crop: Crop) -> bytes:
    """A PNG of pixels alone, dimmed outside the crop's layer."""
    image, size = results.image(), (crop.side_px, crop.side_px)
    picture = np.zeros((*size, 3), np.uint8)
    for channel, index, colour, span in zip(
        display.channels, display.indices, display.colours, display.spans, strict=True
    ):
        pixels = np.nan_to_num(image[index, *crop.box.slices].astype(np.float32), copy=False)
        measured = results.measured(channel.cycle)[crop.box.slices] > 0
        sample = pixels[::4, ::4][measured[::4, ::4]]
        low = float(np.percentile(sample, BACKGROUND_PERCENTILE)) if len(sample) else 0.0
        shown = stretch(pixels, (low, low + span)) * measured
        grey = cv2.convertScaleAbs(cv2.resize(shown, size, interpolation=cv2.INTER_AREA), alpha=255)
        cv2.add(picture, cv2.merge([cv2.convertScaleAbs(grey, alpha=part) for part in rgb(COLOURS[colour])]), picture)
    if crop.layer:
        samples = Grid((256, 256), crop.width_px * image.pixel_size_um / 256)
        points_um = samples.centres_um() + np.array([crop.left_px, crop.top_px]) * image.pixel_size_um
        elsewhere = (layers.names(points_um)["layer"] != crop.layer).to_numpy(np.float32).reshape(samples.shape)
        dimmed = cv2.resize(elsewhere, size) > 0.5
        np.copyto(picture, cv2.convertScaleAbs(picture, alpha=_OUTSIDE_BRIGHTNESS), where=dimmed[..., None])
        picture[outlines(dimmed)] = _BORDER_GREY
    return encode(picture, lossless=True).content
