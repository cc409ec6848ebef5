"""Classifiers with foveated front ends: building, extending, saving, opening and predicting."""

from .active import Falcon, FalconConfig, GFNet, GFNetConfig
from .backbones import register_backbone
from .checkpoints import load, save
from .classifier import Classifier
from .config import ClassifierConfig
from .exporting import export
from .front_ends import register_front_end
from .gaze import GazeConfig, GazeModel
from .prediction import Predictions, predict, prepare_images
from .scanpaths import Scanpaths, use_scanpaths
from .voneblock import VOneBlock
from .weights.active_authors import import_falcon, import_gfnet
from .weights.opening import open_model
from .weights.rblur_authors import import_published

__all__ = [
    "Classifier",
    "ClassifierConfig",
    "Falcon",
    "FalconConfig",
    "GFNet",
    "GFNetConfig",
    "GazeConfig",
    "GazeModel",
    "Predictions",
    "Scanpaths",
    "VOneBlock",
    "export",
    "import_falcon",
    "import_gfnet",
    "import_published",
    "load",
    "open_model",
    "predict",
    "prepare_images",
    "register_backbone",
    "register_front_end",
    "save",
    "use_scanpaths",
]
