"""Nuclei, and every channel in each cell."""
