"""How good a classifier's answers are."""

from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from neuroplex.geometry import Array

N_CALIBRATION_BINS = 10
# Keeps a few validation cells, all of them right, from making the model sure of everything.
_LOG_TEMPERATURE_SPREAD = 0.35


def probabilities(scores: Array, temperature: float) -> Array:
    return np.asarray(softmax(scores / temperature, axis=1))


def weighted_loss(scores: Array, targets: Array, class_weights: Array) -> float:
    return float(np.average(_surprise(scores, targets), weights=class_weights[targets]))


def _surprise(scores: Array, targets: Array) -> Array:
    return np.asarray(-log_softmax(scores.astype(np.float64), axis=1)[np.arange(len(targets)), targets])


def fit_temperature(scores: Array, targets: Array) -> float:
    """What to divide scores by for probabilities that match how often they are right (Guo et al. 2017)."""
    logs = np.linspace(-1.5, 1.5, 61)
    costs = [_surprise(scores / np.exp(log), targets).sum() + (log / _LOG_TEMPERATURE_SPREAD) ** 2 / 2 for log in logs]
    return float(np.exp(logs[np.argmin(costs)]))


def confusion_matrix(targets: Array, called: Array, n_classes: int) -> Array:
    """Counts, with a row for each true class."""
    return np.bincount(targets * n_classes + called, minlength=n_classes**2).reshape(n_classes, n_classes)


def f1_by_class(confusion: Array) -> Array:
    """NaN for a class with no true cell."""
    n_true = confusion.sum(axis=1)
    return np.where(n_true > 0, 2 * np.diag(confusion) / np.maximum(n_true + confusion.sum(axis=0), 1), np.nan)


def evaluate(probability: Array, targets: Array, *, min_probability: float) -> dict[str, Any]:
    """The figures of the training report, as JSON can hold them. Each cell is called its likeliest class."""
    called, confidence = probability.argmax(axis=1), probability.max(axis=1)
    right, sure = called == targets, confidence >= min_probability
    confusion = confusion_matrix(targets, called, probability.shape[1])
    f1 = f1_by_class(confusion)
    bin_of = np.minimum((confidence * N_CALIBRATION_BINS).astype(int), N_CALIBRATION_BINS - 1)
    bins = [
        {"cells": int(own.sum()), "confidence": float(confidence[own].mean()), "accuracy": float(right[own].mean())}
        for own in (bin_of == number for number in np.unique(bin_of))
    ]
    return {
        "cells": len(targets),
        "accuracy": float(right.mean()),
        "macro_f1": float(np.nanmean(f1)),
        "f1": [None if np.isnan(value) else value for value in f1.tolist()],
        "confusion": confusion.tolist(),
        "calibration": bins,
        "calibration_error": sum(b["cells"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(targets),
        "min_probability": min_probability,
        "share_sure": float(sure.mean()),
        "accuracy_when_sure": float(right[sure].mean()) if sure.any() else None,
    }
