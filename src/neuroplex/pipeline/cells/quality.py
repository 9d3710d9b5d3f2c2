"""The quality-control columns of the cell table."""

from collections.abc import Sequence

import cv2
import numpy as np
import pyarrow as pa
from scipy.spatial import KDTree

from neuroplex.cells.measure import CellMeasurements
from neuroplex.geometry import Array, px_from_um
from neuroplex.imaging.saturation import PLACE_PX
from neuroplex.imaging.tissue_change import Tissue
from neuroplex.io.quality_maps import QualityMaps
from neuroplex.study import Channel


def quality_columns(
    cells: CellMeasurements, maps: QualityMaps, channels: Sequence[Channel], pixel_size_um: float
) -> dict[str, pa.Array]:
    centres_xy = px_from_um(np.c_[cells.x_um, cells.y_um], pixel_size_um)
    place = maps.index_of(centres_xy)
    outside = ((centres_xy < -0.5) | (centres_xy + 0.5 >= np.array(maps.tissue.shape[::-1]) * maps.cell_px)).any(axis=1)
    names = pa.array([verdict.text for verdict in Tissue])
    columns = {}
    for cycle, (state, error_um) in enumerate(zip(maps.state, maps.error_um, strict=True), start=1):
        missing = np.isnan(cells.mean[:, [channel.cycle for channel in channels].index(cycle)])
        # A cell is missing once a tenth of it is, so the reason may lie beside its centre.
        beside = cv2.dilate(state, np.ones((5, 5), np.uint8))[place]
        reason = np.where(state[place] > 0, state[place], np.where(beside > 0, beside, Tissue.NOT_SCANNED))
        reason[outside] = Tissue.NOT_SCANNED
        columns[f"c{cycle}_tissue"] = names.take(np.where(missing, reason, Tissue.SOUND))
        if cycle > 1:
            errors = error_um[place].astype(np.float32)
            columns[f"c{cycle}_alignment_error_um"] = pa.array(errors, mask=missing | np.isnan(errors))

    radii_px = np.sqrt(np.nan_to_num(cells.cell_area_um2) / np.pi) / pixel_size_um

    def count_within(points_xy: Array, slack_px: float) -> Array:
        return np.asarray(KDTree(points_xy).query_ball_point(centres_xy, radii_px + slack_px, return_length=True), int)

    saturated: list[list[str]] = [[] for _ in centres_xy]
    for index in np.unique(maps.saturated[:, 2]).astype(int):
        for cell in np.flatnonzero(count_within(maps.saturated[maps.saturated[:, 2] == index, :2], PLACE_PX / 2)):
            saturated[cell].append(channels[index].name)
    columns["saturated_channels"] = pa.array(["; ".join(each) for each in saturated], pa.string())
    unseen = (maps.state[:, *place] != Tissue.SOUND).all(axis=0) | outside | (maps.granules_xy is None)
    granules = count_within(np.empty((0, 2)) if maps.granules_xy is None else maps.granules_xy, 0)
    columns["lipofuscin_granules"] = pa.array(granules, pa.int32(), mask=unseen)
    return columns
