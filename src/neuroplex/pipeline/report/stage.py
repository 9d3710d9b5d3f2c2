"""The `report` stage: one page, drawn from the saved results."""

import hashlib

from neuroplex.pipeline.order import SECTION_STAGES, STUDY_STAGES
from neuroplex.pipeline.stage import Inputs, Stage, StudyJob, stage_key
from neuroplex.report.page import render_page
from neuroplex.results import QC, Results

_ANALYSES = tuple(stage for stage in STUDY_STAGES if stage != "report")


def _inputs(job: StudyJob) -> Inputs:
    sections = job.results.sections
    read = [job.results.manifest_path, *(place.folder / QC for place in (job.results, *sections))]
    settings = {
        "findings": hashlib.sha256(b"".join(path.read_bytes() for path in read)).hexdigest(),
        "sections": {section.id: [stage_key(section, stage) for stage in SECTION_STAGES] for section in sections},
    }
    return Inputs(settings=settings, after=_ANALYSES)


def _make(job: StudyJob, draft: Results) -> None:
    page = render_page(job.results, SECTION_STAGES, _ANALYSES, run=job.run)
    draft.report_path.write_text(page, encoding="utf-8")


STAGE: Stage[StudyJob, Results] = Stage("report", 1, _inputs, _make, outputs=("report.html",))
