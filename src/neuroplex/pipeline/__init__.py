"""The stages of a run, and what is up to date."""
