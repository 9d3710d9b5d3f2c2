"""Astrocyte and microglia profiles, from the one marker that defines each kind.

Start at `profiles`. `stain` tells cells from tissue, `somata` finds their bodies, `arbors` gives each body its
processes, and `shape` describes the result.
"""
