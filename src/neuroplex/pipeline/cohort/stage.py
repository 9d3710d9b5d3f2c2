"""The `cohort` stage: all sections' cells in one file, and what their RNA shows."""

from neuroplex.pipeline.order import SECTION_STAGES
from neuroplex.pipeline.stage import Inputs, Stage, StudyJob, stage_key
from neuroplex.results import CELLS, COHORT_CELLS, Results


def _skip_reason(job: StudyJob) -> str | None:
    return None if any((section.folder / CELLS).exists() for section in job.sections) else "no section has cells"


def _inputs(job: StudyJob) -> Inputs:
    study = job.study
    named = [study.donors, study.xenium.marker_genes, *(file.path for each in study.sections for file in each.outlines)]
    settings = study.cohort.model_dump() | {
        "sections": [each.model_dump(include={"id", "donor", "outlines"}) for each in study.sections],
        "stages": {section.id: [stage_key(section, stage) for stage in SECTION_STAGES] for section in job.sections},
    }
    return Inputs([study.path(name) for name in named if name], settings)


def _make(job: StudyJob, draft: Results) -> None:
    from neuroplex.pipeline.cohort.cells import make_cohort  # slow to import, and often up to date

    make_cohort(job, draft)


STAGE: Stage[StudyJob, Results] = Stage("cohort", 1, _inputs, _make, (COHORT_CELLS,), _skip_reason)
