"""Read a section's `corrections`."""

import shapely

from neuroplex.errors import InputError
from neuroplex.io.annotations import read_annotations
from neuroplex.pathology.corrections import Verdict, verdict_named
from neuroplex.pipeline.drawn.annotations import drawings_in_image_um
from neuroplex.results import SectionResults
from neuroplex.study import Section, Study


def check_corrections(study: Study, section: Section) -> None:
    """Raise `InputError` for a mark whose class does not say what to do."""
    for file in section.corrections:
        drawing = read_annotations(study.path(file.path))
        if unclear := sorted({shape.name for shape in drawing.shapes if verdict_named(shape.name) is None}):
            what = f"of class {unclear[-1]!r}" if unclear[-1] else "with no class"
            raise InputError(
                f"{drawing.path} has a mark {what}. Give each mark of `corrections` the class drop, plaque, tangle, "
                "CAA or vessel, with a subtype if you wish, as in `plaque: neuritic`."
            )


def read_marks(study: Study, section: Section, results: SectionResults) -> list[tuple[Verdict, shapely.Geometry]]:
    """In µm in the frame of the image. What is drawn past its edge is cut off there."""
    check_corrections(study, section)
    image = results.image()
    frame = shapely.box(0, 0, *(side * image.pixel_size_um for side in image.shape[:0:-1]))
    marks = []
    for shape in drawings_in_image_um(study, section, section.corrections, results):
        inside = shape.geometry.intersection(frame).buffer(0) if shape.geometry.area else shape.geometry
        if verdict := verdict_named(shape.name):
            marks.append((verdict, shape.geometry.centroid if inside.is_empty else inside))
    return marks
