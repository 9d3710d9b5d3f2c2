"""The training loop. Every random draw follows from the seed and the step, so a resumed run ends as an unbroken one."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from neuroplex.deep.augment import augmented
from neuroplex.deep.networks import as_arrays, as_input, as_tensors, build, device
from neuroplex.deep.predict import class_scores
from neuroplex.deep.recipes import Recipe, class_weights, learning_rate
from neuroplex.deep.scores import weighted_loss
from neuroplex.errors import NeuroplexError
from neuroplex.geometry import Array

SAVE_EVERY_S = 30.0


@dataclass(frozen=True)
class Examples:
    crops: Array  # as `cells.crops` makes them
    targets: Array  # each crop's index in `classes`
    classes: list[str]
    n_channels: int
    local_channel: int | None


@dataclass
class Progress:
    """How far training is, as JSON can hold it."""

    n_steps: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)  # the losses and accuracies of the finished ones
    batches: list[tuple[float, float]] = field(default_factory=list)  # loss and accuracy in the epoch under way


@dataclass(frozen=True)
class Checkpoint:
    progress: Progress
    arrays: dict[str, Array]  # the network's and the optimiser's


class Fit:
    """A network in training on the rows `training` of the examples, and watched on the rows `validation`."""

    def __init__(
        self,
        examples: Examples,
        recipe: Recipe,
        *,
        training: Array,
        validation: Array,
        seed: int,
        resume: Checkpoint | None = None,
    ) -> None:
        self._examples, self._recipe, self._seed = examples, recipe, seed
        self._training, self._validation = training, validation
        self._weights = class_weights(examples.targets[training], examples.classes)
        self._steps_an_epoch = -(-max(len(training), recipe.min_epoch_crops) // recipe.batch_size)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            sizes = {"n_planes": examples.crops.shape[1], "n_classes": len(examples.classes)}
            self.model = build(recipe.network, **sizes, pretrained=resume is None)
        # Without decay, this is Adam.
        self._optimiser = torch.optim.AdamW(self.model.parameters(), weight_decay=recipe.weight_decay)
        self.progress = Progress() if resume is None else self._restored(resume)

    @property
    def n_steps_left(self) -> int:
        return self._recipe.epochs * self._steps_an_epoch - self.progress.n_steps

    def run(self, *, save: Callable[[Checkpoint], None], on_step: Callable[[], None]) -> None:
        """Train to the end, with a checkpoint to `save` after every epoch, and within long ones."""
        saved_s = time.monotonic()
        while self.n_steps_left:
            self._step()
            if epoch_ended := self.progress.n_steps % self._steps_an_epoch == 0:
                self._end_epoch()
            if epoch_ended or time.monotonic() - saved_s > SAVE_EVERY_S:
                save(self._checkpoint())
                saved_s = time.monotonic()
            on_step()

    def validation_scores(self) -> Array:
        return class_scores(self.model.eval(), self._recipe.network, self._examples.crops[self._validation])

    def _step(self) -> None:
        examples, progress = self._examples, self.progress
        rows = self._batch()
        rng = np.random.default_rng([self._seed, 1, progress.n_steps])
        crops = as_input(examples.crops[rows])
        crops = augmented(
            crops, self._recipe, rng, n_channels=examples.n_channels, local_channel=examples.local_channel
        )
        targets = torch.from_numpy(examples.targets[rows]).to(device())
        self._optimiser.param_groups[0]["lr"] = learning_rate(
            self._recipe,
            share_done=progress.n_steps / (progress.n_steps + self.n_steps_left),
            validation_losses=[epoch["validation_loss"] for epoch in progress.epochs],
        )
        scores = self.model.train()(crops)
        loss = nn.functional.cross_entropy(scores, targets, torch.from_numpy(self._weights).to(scores))
        if not loss.isfinite():
            raise NeuroplexError("Training broke down: the loss is no longer a number. Train with another --seed.")
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        self._optimiser.step()
        progress.batches.append((loss.item(), (scores.argmax(dim=1) == targets).float().mean().item()))
        progress.n_steps += 1

    def _batch(self) -> Array:
        epoch, step = divmod(self.progress.n_steps, self._steps_an_epoch)
        order = np.random.default_rng([self._seed, 0, epoch]).permutation(self._training)
        # The last batch is filled up from the start, since batch normalisation does badly on a few crops.
        return order.take(step * self._recipe.batch_size + np.arange(self._recipe.batch_size), mode="wrap")

    def _end_epoch(self) -> None:
        scores, targets = self.validation_scores(), self._examples.targets[self._validation]
        loss, accuracy = np.mean(self.progress.batches, axis=0).tolist()
        self.progress.batches = []
        self.progress.epochs.append(
            {
                "training_loss": loss,
                "training_accuracy": accuracy,
                "validation_loss": weighted_loss(scores, targets, self._weights),
                "validation_accuracy": float(np.mean(scores.argmax(axis=1) == targets)),
                "learning_rate": self._optimiser.param_groups[0]["lr"],
            }
        )

    def _checkpoint(self) -> Checkpoint:
        tensors = {f"network/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": tensor for name, tensor in moments.items()}
        return Checkpoint(self.progress, as_arrays(tensors))

    def _restored(self, checkpoint: Checkpoint) -> Progress:
        owners: dict[str, dict[str, Any]] = {}
        for path, tensor in as_tensors(checkpoint.arrays).items():
            owner, name = path.split("/")
            owners.setdefault(owner, {})[name] = tensor
        self.model.load_state_dict(owners.pop("network"))
        moments = {int(index): tensors for index, tensors in owners.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        return checkpoint.progress
