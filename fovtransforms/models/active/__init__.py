"""Active vision: FALcon and GFNet, which choose where to look before they classify."""

from .box_regressor import BoxRegressor, BoxRegressorConfig
from .budget import calibrate
from .common import UntrainedWarning
from .falcon import Falcon, FalconConfig, FalconPrediction
from .gfnet import GFNet, GFNetConfig, GFNetPrediction
from .pictures import draw_prediction

__all__ = [
    "BoxRegressor",
    "BoxRegressorConfig",
    "Falcon",
    "FalconConfig",
    "FalconPrediction",
    "GFNet",
    "GFNetConfig",
    "GFNetPrediction",
    "UntrainedWarning",
    "calibrate",
    "draw_prediction",
]
