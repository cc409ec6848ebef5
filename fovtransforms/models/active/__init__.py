"""Active vision: FALcon and GFNet, which choose where to look before they classify."""

from .box_regressor import BoxRegressor, BoxRegressorConfig
from .budget import calibrate
from .common import UntrainedWarning
from .falcon import Falcon, FalconPrediction
from .falcon_config import FalconConfig
from .gfnet import GFNet, GFNetPrediction
from .gfnet_config import GFNetConfig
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
