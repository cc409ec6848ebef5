"""Training FALcon and GFNet, and making the boxes that FALcon learns from."""

from .falcon import BoxGrowing, FalconSettings, open_ventral, train_falcon
from .gfnet import GFNetSettings, train_gfnet
from .pseudo_boxes import RegressorSettings, ddt_boxes, regressed_boxes

__all__ = [
    "BoxGrowing",
    "FalconSettings",
    "GFNetSettings",
    "RegressorSettings",
    "ddt_boxes",
    "open_ventral",
    "regressed_boxes",
    "train_falcon",
    "train_gfnet",
]
