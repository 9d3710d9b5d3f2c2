"""Labelled pixels as horizontal runs, which take a small part of the memory and time that a label image does."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neuroplex.geometry import Array, Box, Shape


class Runs(NamedTuple):
    """Run `i` covers `length[i]` pixels of `row[i]`, from `column[i]` rightwards."""

    label: Array
    row: Array
    column: Array
    length: Array

    @classmethod
    def of(cls, labels: Array) -> "Runs":
        """The runs of a label image's non-zero pixels, row by row."""
        flat, width = labels.ravel(), max(labels.shape[1], 1)
        begins = np.empty(flat.size + 1, bool)
        np.not_equal(flat[1:], flat[:-1], out=begins[1:-1])
        begins[::width] = True
        edges = np.flatnonzero(begins)
        values = flat.take(edges[:-1])
        kept = np.flatnonzero(values != 0)
        start, end = (edges.take(which).astype(np.int32) for which in (kept, kept + 1))
        row = start // np.int32(width)
        return cls(values.take(kept), row, start - row * np.int32(width), end - start)

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(*(np.concatenate(field) for field in zip(*parts, strict=True)))

    def taken(self, which: Array) -> "Runs":
        return Runs(*(field[which] for field in self))

    def moved(self, down_px: int, right_px: int) -> "Runs":
        return self._replace(row=self.row + down_px, column=self.column + right_px)

    def within(self, box: Box) -> "Runs":
        """The parts that lie in `box`, in its coordinates."""
        left, right = np.maximum(self.column, box.left), np.minimum(self.column + self.length, box.right)
        inside = (self.row >= box.top) & (self.row < box.bottom) & (right > left)
        return Runs(self.label, self.row, left, right - left).taken(inside).moved(-box.top, -box.left)

    def flat_index(self, width_px: int) -> Array:
        """Where each pixel lies in a flattened image of that width, run after run."""
        start = self.row.astype(np.intp) * width_px + self.column
        steps = np.ones(self.length.sum(), np.intp)
        steps[:1] = start[:1]
        steps[np.cumsum(self.length[:-1])] = start[1:] - (start + self.length - 1)[:-1]
        return np.cumsum(steps, out=steps)

    def painted(self, shape: Shape, background: int = 0) -> Array:
        """The label image of these runs."""
        labels = np.full(shape, background, self.label.dtype)
        labels.ravel()[self.flat_index(shape[1])] = np.repeat(self.label, self.length)
        return labels
