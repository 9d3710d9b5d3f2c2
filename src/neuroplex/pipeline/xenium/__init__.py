"""A Xenium bundle's cells and transcripts, on the image."""
