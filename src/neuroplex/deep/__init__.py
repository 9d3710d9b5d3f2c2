"""Trained networks. This is the only package that imports torch; `recipes`, `split` and `scores` do without it."""
