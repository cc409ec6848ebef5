"""A module for each way in which labelled images are stored."""
