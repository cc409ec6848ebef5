"""The training loop, its objectives, fine-tuning, and the R-Blur paper's settings."""

from .._utils.distributed import TrainingError, join_ranks
from .classifiers import train_classifier
from .engine import Engine, Options
from .fine_tuning import fine_tune
from .loop import train
from .objectives import Classification, Objective
from .optimisers import Optimisation
from .settings import Settings, paper_settings

__all__ = [
    "Classification",
    "Engine",
    "Objective",
    "Optimisation",
    "Options",
    "Settings",
    "TrainingError",
    "fine_tune",
    "join_ranks",
    "paper_settings",
    "train",
    "train_classifier",
]
