"""The stages in the order in which they run. Each is the `STAGE` of `<name>/stage.py`, imported when reached."""

SECTION_STAGES = ("image", "xenium", "cells", "types", "pathology", "glia")
STUDY_STAGES = ("cohort", "report")
STAGES = SECTION_STAGES + STUDY_STAGES
