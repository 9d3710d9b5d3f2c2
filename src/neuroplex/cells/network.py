"""The small U-Net that predicts foreground and flow from a standardised nuclear stain."""

import threading
from importlib.resources import files

import cv2
import numpy as np

from neuroplex.cells.flow import Prediction
from neuroplex.geometry import Array

# Added to the log odds, since doubtful outlines come out too tight. Chosen on the validation images.
_INSIDE_BIAS = 0.4
# An OpenCV network keeps its working memory with it, so threads cannot share one.
_per_thread = threading.local()


def predict(standardised: Array) -> Prediction:
    """`standardised` is float32 at working resolution, with sides that are multiples of 8."""
    if not hasattr(_per_thread, "network"):
        weights = files(__package__).joinpath("nuclei.onnx").read_bytes()
        _per_thread.network = cv2.dnn.readNetFromONNX(np.frombuffer(weights, np.uint8))
    _per_thread.network.setInput(standardised[None, None])
    height, width = standardised.shape
    # The network works at half size and predicts each of 2 x 2 pixels in a plane of its own.
    packed = _per_thread.network.forward().reshape(3, 2, 2, height // 2, width // 2)
    inside, flow_xy = np.empty((height, width), np.float32), np.empty((height, width, 2), np.float32)
    for down, right in np.ndindex(2, 2):
        inside[down::2, right::2] = packed[0, down, right] + _INSIDE_BIAS
        for axis in range(2):
            flow_xy[down::2, right::2, axis] = packed[1 + axis, down, right]
    return Prediction(inside, flow_xy)
