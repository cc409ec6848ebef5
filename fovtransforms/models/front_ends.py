"""What a classifier does to its images before its backbone sees them, chosen by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..transforms import CorticalWarp, Foveate, Grey, LogPolar, RBlur, RWarp, UniformBlur
from .config import ClassifierConfig
from .registry import Builder, Registry

FRONT_ENDS = Registry("front_end")


def register_front_end(name: str) -> Callable[[Builder], Builder]:
    """Register a front end of your own, so that a config, a checkpoint or a command can name it.

    Decorate a module's class, which is called with the config's `front_end_options` as keywords; or
    a function, which is called as `build(config, **options)`.

    The module maps float `[B, 3, H, W]` images, in [0, 1] plus any noise, to `[B, 3, H', W']`. Its
    weights are trained and saved. If it has a method `at(images, fixations)`, from
    `[B, 1, 3, H, W]` and `[B or 1, K, 2]` points (x, y) to `[B, K, 3, H', W']`, evaluation calls
    that with the classifier's fixations.

    A function may return a pair instead: that module, and another for training alone, which adds
    the config's noise itself.

    Args:
        name: What to give as `ClassifierConfig.front_end`, or as `--method`.

    Returns:
        A decorator, which returns the class or function unchanged.

    Raises:
        TypeError: If `name` is not a string, as when the decorator is used without one.
        ValueError: If another Python module has registered `name`.
    """
    return FRONT_ENDS.register(name)


def make_front_end(config: ClassifierConfig) -> tuple[nn.Module, nn.Module | None]:
    """Return the front end that `config` names, and any other that stands in for it in training."""
    built = FRONT_ENDS.build(config)
    return built if isinstance(built, tuple) else (built, None)


@register_front_end("none")
@register_front_end("voneblock")  # which comes after the normalisation, as the backbone's stem
def _nothing(config: ClassifierConfig) -> nn.Module:
    return nn.Identity()


@register_front_end("rblur")
def _rblur(
    config: ClassifierConfig, training_distance: int | str = "random", **options: Any
) -> tuple[nn.Module, nn.Module]:
    if fields := sorted(options.keys() & vars(config).keys()):
        raise ValueError(f"Set {fields[0]} in the config itself, not in front_end_options")
    options |= {"beta": config.beta, "desaturate": config.desaturate}
    return (
        RBlur(viewing_distance=config.viewing_distance, noise_std=0, **options),
        RBlur(viewing_distance=training_distance, noise_std=config.noise_std, **options),
    )


@register_front_end("rwarp")
def _rwarp(config: ClassifierConfig, **options: Any) -> nn.Module:
    return RWarp(**{"sampling": "published"} | options)


@register_front_end("foveate")
def _foveate(config: ClassifierConfig, **options: Any) -> nn.Module:
    if options.get("acuity_map") is not None:  # which a config holds as lists
        options["acuity_map"] = torch.tensor(options["acuity_map"], dtype=torch.float32)
    return Foveate(**options)


@register_front_end("log-polar")
def _log_polar(config: ClassifierConfig, **options: Any) -> nn.Module:
    return LogPolar(options.pop("size", config.size), **options)


@register_front_end("cortical-warp")
def _cortical_warp(config: ClassifierConfig, **options: Any) -> nn.Module:
    return CorticalWarp(options.pop("size", config.size), **options)


@register_front_end("blur")
def _blur(config: ClassifierConfig) -> nn.Module:
    return UniformBlur(config.blur_sigma)


@register_front_end("grey")
def _grey(config: ClassifierConfig) -> nn.Module:
    return Grey()
