"""Run a trained network on crops."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from neuroplex.deep.networks import as_input, as_tensors, build
from neuroplex.geometry import Array

# ResNet-18 enlarges its crops, and is fastest while a batch of them fits the processor's cache.
_CPU_BATCH = {"compact": 128, "resnet18": 4}
_GPU_BATCH = 256


def load_network(network: str, weights: Mapping[str, Array], *, n_planes: int, n_classes: int) -> nn.Module:
    """A network for `class_scores`. Raises `ValueError` if the weights are not its own."""
    with torch.random.fork_rng(devices=[]):
        model = build(network, n_planes=n_planes, n_classes=n_classes)
    try:
        model.load_state_dict(as_tensors(weights))
    except RuntimeError:
        raise ValueError(f"its weights are not those of the network `{network}`") from None
    return model.eval()


def class_scores(model: nn.Module, network: str, crops: Array) -> Array:
    """The logits, (crop, class), of a model in evaluation mode. Several threads may call this at once."""
    size = _GPU_BATCH if torch.cuda.is_available() else _CPU_BATCH[network]
    with torch.inference_mode():
        batches = [model(as_input(crops[start : start + size])).cpu().numpy() for start in range(0, len(crops), size)]
    return np.concatenate(batches)
