from neuroplex.pipeline.stage import Inputs, Stage

STAGE = Stage("glia", 1, lambda job: Inputs(), lambda job, draft: None, skip_reason=lambda job: "it is being written")
