"""What people draw in QuPath, VIA, ImageJ and Xenium Explorer, as Shapely geometry."""

from neuroplex.io.annotations.drawing import Annotation, Drawing
from neuroplex.io.annotations.geojson import write_qupath_points
from neuroplex.io.annotations.lookup import all_names_at, names_at, smallest_holding
from neuroplex.io.annotations.reader import read_annotations

__all__ = [
    "Annotation",
    "Drawing",
    "all_names_at",
    "names_at",
    "read_annotations",
    "smallest_holding",
    "write_qupath_points",
]
