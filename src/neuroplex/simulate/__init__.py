"""The demo cohort and its truth."""
