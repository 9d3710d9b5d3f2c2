"""Random changes to training crops that leave the cell's type as it was."""

import numpy as np
import torch
from torch import Tensor

from neuroplex.cells.crops_contrast import BACKGROUND_LEVEL
from neuroplex.deep.recipes import Recipe
from neuroplex.geometry import Array

_PUBLISHED_TURN_DEGREES = 20
_LOG_GAIN_SPREAD = 0.25
_OFFSET_SPREAD = 0.06  # of a range of 2
_BACKGROUND = BACKGROUND_LEVEL / 127.5 - 1


def augmented(
    crops: Tensor, recipe: Recipe, rng: np.random.Generator, *, n_channels: int, local_channel: int | None
) -> Tensor:
    """`crops` as `networks.as_input` gives them, with the planes of `cells.crops`."""
    crops = _turned(crops, recipe, rng)
    if recipe.vary_staining:
        shape = (len(crops), n_channels, 1, 1)
        gain = _like(crops, rng.lognormal(0, _LOG_GAIN_SPREAD, shape))
        offset = _like(crops, rng.normal(_BACKGROUND, _OFFSET_SPREAD, shape))
        crops[:, :n_channels].sub_(_BACKGROUND).mul_(gain).add_(offset).clamp_(-1, 1)
        if local_channel is not None:
            crops[:, -1] = (crops[:, local_channel] + 1) * (crops[:, n_channels] + 1) / 2 - 1
    return crops.contiguous(memory_format=torch.channels_last)


def _turned(crops: Tensor, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    n = len(crops)
    if recipe.all_rotations:
        # Half of them turn by right angles only, and so stay as sharp as the crops that the network will meet.
        degrees = 90 * rng.integers(4, size=n) + rng.uniform(-45, 45, n) * rng.integers(2, size=n)
    else:
        degrees = rng.uniform(-_PUBLISHED_TURN_DEGREES, _PUBLISHED_TURN_DEGREES, n)
    cos, sin, zero = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.zeros(n)
    matrices = np.array([[cos, -sin, zero], [sin, cos, zero]]).transpose(2, 0, 1) * rng.choice([-1, 1], (n, 2, 1))
    grid = torch.nn.functional.affine_grid(_like(crops, matrices), list(crops.shape), align_corners=False)
    return torch.nn.functional.grid_sample(crops, grid, padding_mode="reflection", align_corners=False)


def _like(crops: Tensor, values: Array) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(crops.device)
