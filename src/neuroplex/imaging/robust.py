"""Statistics that a few wild values cannot move."""

from neuroplex.geometry import Array

SIGMA_PER_MEDIAN_DEVIATION = 1.4826


def cauchy_weights(misses: Array, scale: float | Array) -> Array:
    """Weights for reweighted least squares: near 1 well within `scale`, and fading beyond it."""
    weights: Array = 1 / (1 + (misses / scale) ** 2)
    return weights
