"""Astrocyte and microglia profiles."""
