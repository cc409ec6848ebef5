"""The R-Blur paper's experiments."""
