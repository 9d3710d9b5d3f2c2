"""Transcripts to cells, the comparison of masks, and the embedding of a cohort. All on arrays and tables."""
