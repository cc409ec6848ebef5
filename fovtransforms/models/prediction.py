"""Classifying photographs, through the reader, resize and crop that evaluation uses."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
import torch
from torch import Tensor, nn

from .._utils.checks import check_count
from ..datasets.loading.crops import Crop
from ..io.decoding import decode, pixels_of
from .attributes import attribute, crop_of
from .normalisation import with_own_normalisation
from .state import evaluating

Image = str | os.PathLike | PIL.Image.Image | Tensor

_CPU_PIXELS = 2**17  # Each image costs a CPU more in a larger batch.
_GPU_PIXELS = 2**21


class Predictions(NamedTuple):
    """What a model makes of N images, on the CPU.

    Attributes:
        names: Each image's likeliest class. Classes that have no names go by their numbers.
        labels: int64 `[N]`, the index of that class.
        probabilities: float32 `[N, classes]`.
    """

    names: list[str]
    labels: Tensor
    probabilities: Tensor


def prepare_images(model: nn.Module, images: Image | Iterable[Image]) -> Tensor:
    """Turn photographs into the batch that a model expects.

    Each image is turned upright, resized and cropped exactly as evaluation does for this model.

    Args:
        model: Any classifier. One that states no crop gets the central 224 of a short side of 224.
        images: One or several, of any sizes: files, PIL images, or RGB tensors `[3, H, W]`, which
            are uint8 or float in [0, 1].

    Returns:
        Float `[N, 3, size, size]` in [0, 1], on the model's device.

    Raises:
        TypeError: For any other kind of image.
        ValueError: Naming a file that cannot be read, or for a tensor outside the above.
    """
    crop = loader_crop(model)
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        crops = list(threads.map(lambda image: read_crop(image, crop), _several(images)))
    return _to_model(model, np.stack(crops) if crops else np.empty((0, 3, *crop.size), np.uint8))


def predict(
    model: nn.Module, images: Image | Iterable[Image], batch_size: int | None = None
) -> Predictions:
    """Classify photographs, in evaluation mode and on the model's device.

    Args:
        model: From [0, 1] images to logits; or a bare timm or torchvision classifier, which gets
            the normalisation that its weights expect. It is left as it was.
        images: Files, PIL images or tensors, as for `prepare_images`. They are read as needed.
        batch_size: By default, one that suits the device and the model's size.

    Returns:
        Each image's class and probabilities, in the order of `images`.

    Raises:
        TypeError: For any other kind of image.
        ValueError: If an image cannot be read, there are none, or the model gives NaN.
    """
    if batch_size is None:
        batch_size = batch_size_for(model)
    check_count("batch_size", batch_size)
    left, batches = iter(_several(images)), []
    while batch := list(islice(left, batch_size)):
        batches.append(_probabilities(model, prepare_images(model, batch)))
    if not batches:
        raise ValueError("There are no images to classify")
    probabilities = torch.cat(batches)
    labels, names = probabilities.argmax(1), class_names(model, probabilities.shape[1])
    return Predictions([names[label] for label in labels.tolist()], labels, probabilities)


def classify_crops(model: nn.Module, crops: list[np.ndarray]) -> Tensor:
    """Return the `[N, classes]` probabilities of what `read_crop` gave."""
    return _probabilities(model, _to_model(model, np.stack(crops)))


def class_names(model: nn.Module, count: int) -> list[str]:
    return [str(name) for name in attribute(model, "classes", range(count))]


def batch_size_for(model: nn.Module) -> int:
    crop = loader_crop(model)
    pixels = _CPU_PIXELS if _like(model).is_cpu else _GPU_PIXELS
    return max(pixels // (crop.height * crop.width), 1)


def loader_crop(model: nn.Module) -> Crop:
    stated = crop_of(model)
    return Crop.of(stated.size or 224, stated.preset, stated.interpolation, stated.crop_ratio)


def read_crop(image: Image, crop: Crop) -> np.ndarray:
    """One image's crop, as uint8 `[3, height, width]`."""
    if isinstance(image, Tensor):
        return crop.central(_from_tensor(image))
    if isinstance(image, PIL.Image.Image):
        image.load()
        return crop.central(pixels_of(image))
    if not isinstance(image, str | os.PathLike):
        raise TypeError(
            f"An image is a file, a PIL image or a tensor [3, H, W], not a {type(image).__name__}. "
            "For an RGB array, pass PIL.Image.fromarray(array)"
        )
    try:
        return crop.central(decode(Path(image).expanduser().read_bytes(), str(image)))
    except (OSError, ValueError, ImportError) as error:
        raise ValueError(f"{image}: {getattr(error, 'strerror', None) or error}") from error


def _several(images: Image | Iterable[Image]) -> Iterable[Image]:
    if isinstance(images, Tensor):
        return images if images.ndim == 4 else [images]
    return images if isinstance(images, Iterable) and not isinstance(images, str) else [images]


def _from_tensor(image: Tensor) -> np.ndarray:
    if image.ndim != 3 or len(image) != 3 or not image.numel():
        raise ValueError(f"An image's tensor must be [3, H, W], not {list(image.shape)}")
    image = image.detach().cpu()
    if image.dtype != torch.uint8:
        levels = (image.float() * 255).round()
        if not image.is_floating_point() or not 0 <= levels.min() <= levels.max() <= 255:
            raise ValueError(
                f"An image's tensor must be uint8 or float in [0, 1], not {image.dtype} from "
                f"{image.min():g} to {image.max():g}. The model normalises for itself"
            )
        image = levels.to(torch.uint8)
    return image.permute(1, 2, 0).contiguous().numpy()


def _like(model: nn.Module) -> Tensor:
    """A tensor of the model's device and floating-point type."""
    floats = (t for t in chain(model.parameters(), model.buffers()) if t.is_floating_point())
    return next(floats, torch.empty(0))


def _to_model(model: nn.Module, crops: np.ndarray) -> Tensor:
    like = _like(model)
    return (torch.from_numpy(crops).to(like.device) / 255).to(like.dtype)


@torch.no_grad()
def _probabilities(model: nn.Module, images: Tensor) -> Tensor:
    with evaluating(model):
        logits = with_own_normalisation(model)(images)
    probabilities = logits.reshape(len(images), -1).float().softmax(1).cpu()
    if probabilities.isnan().any():
        raise ValueError("The model's logits are not finite, so it predicts nothing")
    return probabilities
