"""The base of every transform: samples in eager code, plain tensors under TorchScript."""

import copy
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torchvision.transforms import v2

from ..functional._checks import check_images, point_out_range
from ..functional._types import is_plain, is_untyped, on_pixels
from ._samples import ANNOTATIONS, refuse_ambiguous, shape_to_draw_for


class Transform(v2.Transform):
    """The base of every transform here. It is one of torchvision's v2 transforms, and it scripts.

    Call it on images `[..., C, H, W]` of 1 to 4 channels, float in [0, 1] or uint8, on a PIL image,
    or on a whole sample. A subclass writes two scriptable methods on plain tensors, `draw` and
    `run`.

    Raises:
        ValueError: For images of another shape, or a sample whose images differ in size.
        TypeError: For a sample with no image, or with a NumPy image, which torchvision would skip.
    """

    def draw(self, shape: list[int], device: torch.device) -> dict[str, Tensor]:
        """Draw the random parameters for a batch, from torch's generator.

        Args:
            shape: Of the images, `[..., C, H, W]`.
            device: Where the images are.

        Returns:
            Named tensors that start with the images' leading dimensions. By default there are none.
        """
        return {}

    def run(self, images: Tensor, params: dict[str, Tensor]) -> Tensor:
        """Transform images. The same parameters always give the same result.

        Args:
            images: `[..., C, H, W]`, as a plain tensor.
            params: What `draw` made for images of that shape.

        Raises:
            TypeError: Unless the subclass writes this method.
        """
        raise TypeError(f"{type(self).__name__} must define run")

    def forward(self, *inputs: Any) -> Any:
        # A lone image needs none of torchvision's walk over the sample, which outlasts a small one.
        if len(inputs) == 1 and is_plain(inputs[0]):
            return self._forward_tensor(inputs[0])
        if len(inputs) == 1 and (isinstance(inputs[0], PIL.Image.Image) or is_untyped(inputs[0])):
            return on_pixels(self._forward_tensor, inputs[0])
        return super().forward(*inputs)

    def _forward_tensor(self, images: Tensor) -> Tensor:
        check_images(images)
        return self.run(images, self.draw(list(images.shape), images.device))

    def _follow(self, device: torch.device) -> None:
        """Move any buffers to the images, once: `Compose` does not pass `.to` on."""
        for name, buffer in self._buffers.items():
            if buffer is None or buffer.device == device or torch.compiler.is_compiling():
                continue
            if device.type != "meta":  # which would lose its values
                with torch.inference_mode(False):  # or a later backward could not use it
                    self._buffers[name] = buffer.to(device)

    def _check_range_once(self, images: Tensor) -> None:
        """For results that depend on where white is. A pipeline that is wrong is so at once."""
        if not torch.compiler.is_compiling() and not self.__dict__.get("_range_checked"):
            self.__dict__["_range_checked"] = point_out_range(images)

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        refuse_ambiguous(flat_inputs)

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        return self.draw(*shape_to_draw_for(flat_inputs))

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        if isinstance(inpt, ANNOTATIONS):
            return inpt
        return on_pixels(self.run, inpt, params)

    def __prepare_scriptable__(self) -> "Transform":
        # TorchScript compiles only what `forward` reaches, so the rest of the class may stay.
        scriptable = copy.copy(self)
        scriptable.__dict__["forward"] = scriptable._forward_tensor
        return scriptable
