"""Figures and the page, drawn from saved results only."""
