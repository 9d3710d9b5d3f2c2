"""The `xenium` stage: align a section's bundle, count its transcripts, and carry both onto the image."""

from neuroplex.pipeline.stage import Inputs, SectionJob, Stage
from neuroplex.results import CELL_MASKS, TRANSCRIPTS, SectionResults


def _inputs(job: SectionJob) -> Inputs:
    from neuroplex.pipeline.xenium.check import section_bundle

    files = section_bundle(job.study, job.section).files
    files += [job.study.path(job.section.xenium_alignment)] if job.section.xenium_alignment else []
    return Inputs(files, job.study.xenium.model_dump(exclude={"marker_genes"}), after=("image",))


def _make(job: SectionJob, draft: SectionResults) -> None:
    # A study without Xenium reaches this stage too, and must not wait for these imports.
    from neuroplex.pipeline.xenium.section import make_section

    make_section(job, draft)


def _skip_reason(job: SectionJob) -> str | None:
    return None if job.section.xenium else "the section has no `xenium` bundle"


STAGE: Stage[SectionJob, SectionResults] = Stage("xenium", 1, _inputs, _make, (CELL_MASKS, TRANSCRIPTS), _skip_reason)
