"""What defines a classifier's training, and the R-Blur paper's settings."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from .._utils.checks import check_amount, check_choice
from ..models import ClassifierConfig
from ..models.backbones import family
from ..models.checkpoints import without_numpy
from ..models.front_ends import FRONT_ENDS
from .objectives import check_options
from .optimisers import Optimisation, Schedule


@dataclass(frozen=True)
class Settings:
    """Everything that defines a classifier's training. `paper_settings` makes one.

    Attributes:
        dataset: Whose splits to use, as in `datasets.load_splits`.
        method: A name for the record. It is the other fields that act.
        model: The classifier to build. The data supplies its classes.
        optimisation: How its weights are updated.
        eps: The L∞ bound of adversarial training, where white is 1; 0 for none.
        augmentation: As in `datasets.make_loader`. By default, the data set's own.
        pretrained: Whether to start from timm's weights. `fine_tune` has better settings for that.
        seed: Fixes the initial weights, the order of the images and all other draws.
        label_smoothing: The share of each label that is spread over all classes.
        mixup: The parameter of mixup's Beta distribution, as in `Classification`; 0 for none.
        ema: The decay of a moving average of the weights, such as 0.999; 0 for none.
        keep_best: Whether to keep the epoch that validates best. By default it is kept if the data
            has a test part, or `dataset` is one of the paper's.
        cutmix: As `mixup`, for CutMix. Only one of the two may be set.
        attack_steps: The steps of adversarial training: 1 is fast FGSM, and more are PGD.

    Raises:
        ValueError: Unless `eps`, `label_smoothing` and `ema` are at least 0 and below 1; for a
            negative seed; or as `Classification` does.
    """

    dataset: str
    method: str
    model: ClassifierConfig
    optimisation: Optimisation
    eps: float = 0.0
    augmentation: str | None = None
    pretrained: bool = False
    seed: int = 0
    label_smoothing: float = 0.0
    mixup: float = 0.0
    ema: float = 0.0
    keep_best: bool | None = None
    cutmix: float = 0.0
    attack_steps: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.eps < 1:
            raise ValueError(f"eps is in units of [0, 1] pixels, such as 8/255, not {self.eps}")
        for name in ("label_smoothing", "ema"):
            if not 0 <= (share := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {share}")
        check_options(self.eps, self.mixup, self.cutmix, self.attack_steps)
        check_amount("seed", self.seed)


class Method(NamedTuple):
    trained_like: str  # whose row of TABLE it takes
    noisy: bool  # adds the data set's noise
    changes: dict[str, Any]


METHODS = {
    "plain": Method("plain", False, {}),
    "adversarial": Method("plain", False, {"eps": 0.008}),
    "grey": Method("plain", False, {"front_end": "grey"}),
    "rwarp": Method("rwarp", False, {"front_end": "rwarp"}),
    "voneblock": Method("voneblock", False, {"front_end": "voneblock"}),
    "gnoise": Method("gnoise", True, {}),
    "rblur": Method("rblur", True, {"front_end": "rblur"}),
    "rblur-no-noise": Method("rblur", False, {"front_end": "rblur"}),
    "rblur-no-blur": Method("rblur", True, {"front_end": "rblur", "beta": 0.0}),
    "rblur-no-desaturation": Method("rblur", True, {"front_end": "rblur", "desaturate": False}),
    "gblur": Method("rblur", False, {"front_end": "blur"}),
    "noise-blur": Method("rblur", True, {"front_end": "blur"}),
}

# The paper scores its CIFAR-10 models, Mixers and ViTs up close and without noise.
_PLAIN_TEST: dict[str, Any] = {"viewing_distance": 0, "test_noise": False}

MODELS = {
    "cifar10": ClassifierConfig(
        backbone="wideresnet-22-4", size=32, noise_std=0.0625, blur_sigma=1.5, **_PLAIN_TEST
    ),
    "ecoset10": ClassifierConfig(noise_std=0.25),
    "ecoset": ClassifierConfig(noise_std=0.125),
    "imagenet": ClassifierConfig(noise_std=0.125),
    "folder": ClassifierConfig(noise_std=0.125),  # any class folder, trained as ImageNet is
}

_LARGE = "ecoset imagenet folder"
# fmt: off
TABLE: tuple[tuple[str, str, tuple[int, int, float, Schedule, float, float]], ...] = (
    # data sets, methods, then for SGD: batch size, epochs, peak rate, schedule, warm-up, decay
    ("cifar10",  "plain rwarp gnoise rblur", (128, 60, 0.4, "linear", 0.2, 5e-5)),
    ("ecoset10", "plain rwarp gnoise",       (128, 60, 0.4, "linear", 0.2, 5e-4)),
    ("ecoset10", "rblur voneblock",          (128, 60, 0.1, "linear", 0.1, 5e-4)),
    (_LARGE,     "plain",                    (256, 25, 0.2, "linear", 0.2, 5e-4)),
    (_LARGE,     "rwarp",                    (256, 25, 0.1, "linear", 0.2, 5e-4)),
    (_LARGE,     "rblur voneblock gnoise",   (256, 25, 0.1, "cosine", 0.1, 5e-4)),
)
# fmt: on
MIXER_AND_VIT = Optimisation("adam", 128, 60, 0.001, "linear", 0.2, 5e-5)

_OPTIMISATIONS = {
    (dataset, method): Optimisation("sgd", *row)
    for datasets, methods, row in TABLE
    for dataset in datasets.split()
    for method in methods.split()
}
_NEEDS_FRONT_END = {"beta": "rblur", "desaturate": "rblur", "blur_sigma": "blur"}


def find_method(name: str) -> Method:
    """One of `METHODS`, or any registered front end, which is trained as R-Blur is."""
    if name not in METHODS and name not in FRONT_ENDS:
        raise ValueError(
            f"method must be one of {', '.join(method_names())}, not {name!r}. For a front end of "
            "your own, import the module that registers it; for a command, with --import MODULE"
        )
    return METHODS.get(name, Method("rblur", False, {"front_end": name}))


def method_names() -> list[str]:
    return list(dict.fromkeys([*METHODS, *(n for n in FRONT_ENDS if n not in ("none", "blur"))]))


def paper_settings(dataset: str, method: str, **changes: Any) -> Settings:
    """Look up how the R-Blur paper trains a model, for `train_classifier`.

    Args:
        dataset: "cifar10", "ecoset10", "ecoset" or "imagenet"; or "folder" for any other data, with
            ImageNet's settings.
        method: "plain", "rblur", "rblur-no-noise", "rblur-no-blur", "rblur-no-desaturation",
            "rwarp", "voneblock", "gnoise", "gblur", "noise-blur", "grey" or "adversarial"; or a
            registered front end, which is trained as R-Blur is, but without noise.
        **changes: Replace fields of `Settings`, `Optimisation` or `ClassifierConfig`, by their bare
            names, as in `paper_settings("ecoset10", "gblur", blur_sigma=3, epochs=5)`.

    Returns:
        The settings. Their model has no classes yet.

    Raises:
        TypeError: For a change that names no field.
        ValueError: For a pair that the paper lacks, a value that is out of range, or a change that
            has no effect on the method.
    """
    check_choice("dataset", dataset, MODELS)
    trained_like, noisy, preset = find_method(method)
    if (dataset, trained_like) not in _OPTIMISATIONS:
        raise ValueError(f"The paper has no {method} model for {dataset}")
    model, optimisation = MODELS[dataset], _OPTIMISATIONS[dataset, trained_like]
    if not noisy:
        model = replace(model, noise_std=0.0)
    if family(changes.get("backbone", model.backbone)) in ("mixer", "vit"):
        model, optimisation = replace(model, **_PLAIN_TEST), MIXER_AND_VIT
    if method == "voneblock" and dataset in _LARGE.split():
        preset = preset | {"augmentation": "crop-flip"}

    left = preset | without_numpy(changes)
    model, optimisation = take_changes(model, left), take_changes(optimisation, left)
    require_effect(changes, model, method)
    return Settings(dataset, method, model, optimisation, **left)


def require_effect(changes: dict[str, Any], model: ClassifierConfig, method: str) -> None:
    """Refuse a change to a front end that the model lacks."""
    for name, front_end in _NEEDS_FRONT_END.items():
        if name in changes and model.front_end != front_end:
            raise ValueError(f"{name} has no effect on the method {method!r}")


def take_changes(record: Any, changes: dict[str, Any]) -> Any:
    """Move the changes that name fields of `record` out of `changes` and into a copy of it."""
    names = [field.name for field in fields(record) if field.name in changes]
    return replace(record, **{name: changes.pop(name) for name in names})


def settings_from(defaults: Any, **changes: Any) -> Any:
    """Return `defaults` with `changes`, which name its fields or those of its `model`."""
    model = take_changes(defaults.model, changes)
    return replace(defaults, model=model, **changes)
