"""The report's part on a section's astrocytes and microglia."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from neuroplex.geometry import Array, Box
from neuroplex.report.blocks import Block, Figure, Picture, Table
from neuroplex.report.cells import typical_fields
from neuroplex.report.pictures import encode, outlines, rgb, stretch, view, with_scale_bar
from neuroplex.results import SectionResults

if TYPE_CHECKING:
    import pandas as pd

_PLURAL = {"astrocyte": "Astrocytes", "microglia": "Microglia"}
_FIELD_PX, _PORTRAIT_PX, _PORTRAIT_UM, _PORTRAITS = 300, 120, 70.0, 6
_COLOURS = ("FFC800", "00E5FF", "FF5AD9", "6BFF5A", "FF7A45")
_NO_SOMA_COLOUR = "7C8CFF"
_GFAP_NOTE = (
    "Astrocytes defined by GFAP are a reactive-leaning subset: many resting cortical astrocytes show too little."
)
_SHAPES = {
    "soma_area_um2": "Soma, µm²",
    "process_length_um": "Processes, µm",
    "branch_points": "Branch points",
    "ramification": "Ramification",
    "territory_um2": "Territory, µm²",
}


def blocks(section: SectionResults) -> Iterator[Block]:
    profiles, qc = section.glia(), section.qc()
    kinds, names = qc["glia"]["kinds"], [channel["name"] for channel in qc["channels"]]
    groups = {kind: profiles[profiles["cell_type"] == kind] for kind in kinds}
    yield _counts(groups, kinds)
    for kind, own in groups.items():
        if len(own):
            yield from _figures(section, kind, own, kinds[kind], names.index(kinds[kind]["channel"]))
    if len(profiles):
        yield _markers(groups, qc["glia"])


def methods(section: SectionResults) -> Iterator[str]:
    summary = section.qc()["glia"]
    for kind, found in summary["kinds"].items():
        how = "by Otsu's threshold inside drawn boxes"
        if not found["boxed"]:
            over = "the soma and the stumps of its processes" if kind == "astrocyte" else "the whole profile"
            how = f"automatically, each process going to the soma nearest along the stain, and measured over {over}"
        yield f"{_PLURAL[kind]} were outlined in {found['channel']} {how}."
        if found["marker"] == "GFAP":
            yield _GFAP_NOTE
    yield (
        f"Glial markers were averaged after subtracting a rolling-ball background of radius "
        f"{summary['background_radius_um']:g} µm, as in ImageJ; a repeated marker was measured in its first cycle. "
        f"Profiles in layer I were {'kept in' if summary['include_layer_1'] else 'left out of'} the analysis."
    )


def _counts(groups: dict[str, "pd.DataFrame"], kinds: dict[str, Any]) -> Table:
    rows = []
    for kind, own in groups.items():
        found, whole = kinds[kind], own[own["has_soma"] & own["in_analysis"] & ~own["at_edge"]]
        source = found["channel"] + (", in boxes" if found["boxed"] else "")
        counts = [found["with_soma"], found["with_nucleus"], found["count"] - found["with_soma"], found["left_out"]]
        rows.append([kind, source, *counts, *(float(whole[name].astype(float).median()) for name in _SHAPES)])
    headings = ["Kind", "Defined by", "With a soma", "With a nucleus", "Processes only", "Left out, in layer I"]
    caption = "Shapes are medians over the analysed profiles that have a soma and are not cut by the scan's edge."
    return Table("Glial profiles", caption, [*headings, *_SHAPES.values()], rows)


def _markers(groups: dict[str, "pd.DataFrame"], summary: dict[str, Any]) -> Table:
    analysed = [own[own["in_analysis"]] for own in groups.values()]
    rows = [
        [
            name,
            *(value for own in analysed for value in (*own[name].quantile([0.5, 0.95]), int(own[name].isna().sum()))),
        ]
        for name in summary["markers"]
    ]
    headings = [heading for kind in groups for heading in (f"{_PLURAL[kind]}: median", "95th percentile", "Missing")]
    caption = "Each analysed profile's mean above the rolling-ball background, in the camera's counts."
    return Table("Intensity per glial profile", caption, ["Marker", *headings], rows)


def _figures(
    section: SectionResults, kind: str, own: "pd.DataFrame", found: dict[str, Any], channel: int
) -> Iterator[Figure]:
    image, labels = section.image(), section.glia_labels(kind)
    somata, loose = own[own["has_soma"]], own["label"][~own["has_soma"]].to_numpy()

    def picture(box: Box, side_px: int, label: str, only: int | None = None) -> Picture:
        grey = stretch(view(image, channel, box, side_px=side_px))
        shape = [max(round(side * side_px / max(box.shape)), 1) for side in box.shape[::-1]]
        shown = cv2.resize(view(labels, None, box, side_px=side_px), shape, interpolation=cv2.INTER_NEAREST_EXACT)
        drawn = outlined(cv2.resize(grey, shape), shown if only is None else shown * (shown == only), loose)
        return encode(with_scale_bar(drawn, width_um=box.shape[1] * image.pixel_size_um), label)

    fields = [
        picture(
            box, _FIELD_PX, f"x {box.left * image.pixel_size_um:,.0f} µm, y {box.top * image.pixel_size_um:,.0f} µm"
        )
        for box in typical_fields(section, somata if len(somata) else own)
    ]
    caption = f"Outlines over {found['channel']}. Each should hold one cell body and follow its processes."
    caption += f" {_GFAP_NOTE}" if found["marker"] == "GFAP" else ""
    legend = [("processes with no soma", _NO_SOMA_COLOUR)] if len(loose) else []
    yield Figure(_PLURAL[kind], caption, fields, columns=3, legend=legend)

    if len(somata):
        ranks = np.unique(((np.arange(_PORTRAITS) + 0.5) / _PORTRAITS * len(somata)).astype(int))
        portraits = []
        for row in somata.sort_values(["ramification", "label"]).iloc[ranks].itertuples():
            x, y = (int(um / image.pixel_size_um) for um in (row.x_um, row.y_um))
            box = Box(y, x, y + 1, x + 1).grown(round(_PORTRAIT_UM / 2 / image.pixel_size_um))
            portraits.append(picture(box.clipped(Box.whole(image.shape)), _PORTRAIT_PX, row.profile_id, row.label))
        caption = "Evenly spaced from the least to the most ramified, each with its profile_id."
        yield Figure(f"{_PLURAL[kind]}, one by one", caption, portraits, columns=_PORTRAITS)


def outlined(grey: Array, labels: Array, loose: Array) -> Array:
    """Outlines lie just outside each profile, since they would hide a thin process."""
    grown = np.where(labels > 0, labels, cv2.dilate(labels.astype(np.float32), np.ones((3, 3), np.uint8)).astype(int))
    edge, picture = outlines(grown), cv2.merge([grey] * 3)
    colours = np.array([rgb(colour) for colour in (*_COLOURS, _NO_SOMA_COLOUR)])
    picture[edge] = colours[np.where(np.isin(grown[edge], loose), len(_COLOURS), grown[edge] % len(_COLOURS))]
    return picture
