"""Recordings from eye trackers, as fixations for the transforms."""

from .gaze import Gaze
from .reading import read_frame_times, read_gaze

__all__ = ["Gaze", "read_frame_times", "read_gaze"]
