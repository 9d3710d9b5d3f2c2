"""From raw tiles to registered pixels: focus, flat field, stitching, registration, resampling, quality."""
