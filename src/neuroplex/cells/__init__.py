"""Nuclei and what is measured around them."""
