"""Picture in: from a video file or a still to frames of the size that a model takes."""
