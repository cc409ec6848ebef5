"""The active-vision paper's experiments."""
