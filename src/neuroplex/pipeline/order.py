"""The stages in the order in which they run. Each is the `STAGE` of the module of its name, imported when reached."""

SECTION_STAGES = ("image", "cells")
STUDY_STAGES = ("report",)
STAGES = SECTION_STAGES + STUDY_STAGES
