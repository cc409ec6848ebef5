"""Classifiers with foveated front ends, and their checkpoints."""

from .checkpoints import load, save
from .classifier import Classifier, ClassifierConfig
from .published import import_published
from .voneblock import VOneBlock

__all__ = ["Classifier", "ClassifierConfig", "VOneBlock", "import_published", "load", "save"]
