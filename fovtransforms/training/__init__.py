"""The training loop, its objectives, and the R-Blur paper's settings."""

from .._utils.distributed import TrainingError, join_ranks
from .classifiers import train_classifier
from .engine import Engine, Options
from .loop import train
from .objectives import Classification, Objective
from .optimisers import Optimisation
from .settings import Settings, paper_rows, paper_settings

__all__ = [
    "Classification",
    "Engine",
    "Objective",
    "Optimisation",
    "Options",
    "Settings",
    "TrainingError",
    "join_ranks",
    "paper_rows",
    "paper_settings",
    "train",
    "train_classifier",
]
