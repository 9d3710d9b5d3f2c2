"""Predict foreground and flow from a standardised nuclear stain."""

import cv2
import numpy as np

from neuroplex.cells.flow import Prediction
from neuroplex.geometry import Array


def predict(standardised: Array) -> Prediction:
    smooth = cv2.GaussianBlur(standardised, (0, 0), 1.2)
    near = np.ones((15, 15), np.uint8)
    inside = smooth - np.maximum(0.45 * cv2.erode(smooth, near) + 0.55 * cv2.dilate(smooth, near), 0.45)
    depth = cv2.GaussianBlur(cv2.distanceTransform((inside > 0).view(np.uint8), cv2.DIST_L2, 5), (0, 0), 2)
    slope = np.dstack([cv2.Sobel(depth, cv2.CV_32F, 1, 0) / 8, cv2.Sobel(depth, cv2.CV_32F, 0, 1) / 8])
    return Prediction(inside, slope / (cv2.magnitude(slope[..., 0], slope[..., 1]) + 0.15)[..., None])
