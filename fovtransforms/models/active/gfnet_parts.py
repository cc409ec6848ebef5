"""GFNet's networks, with the authors' parameter names."""

from typing import Any

import torch
from torch import Tensor, nn

from ..backbones import family, make_backbone
from ..normalisation import Normalise, imagenet_normalise
from .common import at_least_float32, is_stack, make_stack


class StackEncoder(nn.Module):
    """A small encoder, for small images, with the two methods of timm's that GFNet uses."""

    def __init__(self, layers: str, classes: int, side: int) -> None:
        super().__init__()
        self.features, channels = make_stack(layers, side, batch_norm=True)
        self.fc = nn.Linear(channels, classes)

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, maps: Tensor) -> Tensor:
        return self.fc(maps.mean((2, 3)))


def make_encoder(name: str, classes: int, side: int, pretrained: bool) -> tuple[Normalise, Any]:
    """Return a convolutional timm model or a stack such as "16,M,32", and its normalisation."""
    if is_stack(name):
        return imagenet_normalise(), StackEncoder(name, classes, side)
    if family(name) != "timm":
        raise ValueError(f"encoder must be a timm name or a list like 16,M,32, not {name!r}")
    return make_backbone(name, classes, side, pretrained=pretrained)


class Recurrence(nn.GRU):
    """One step of a GRU. Its state is an argument, and None stands for zeros.

    cuDNN's version has no gradient in evaluation mode, which attacks need.
    """

    def forward(self, inputs: Tensor, state: Tensor | None) -> Tensor:  # type: ignore[override]
        if state is None:
            state = inputs.new_zeros(len(inputs), self.hidden_size)
        return torch.gru_cell(inputs, state, *self._weights())

    def sweep(self, inputs: Tensor, state: Tensor | None) -> Tensor:
        """Return the state after each of several steps, whose `inputs` are `[T, B, C]`."""
        if inputs.is_cpu and len(inputs) > 1:  # this reads the inputs' weights once, not T times
            state = inputs.new_zeros(inputs.shape[1], self.hidden_size) if state is None else state
            options = True, 1, 0, False, False, False  # biases, one layer, and nothing else
            return torch.gru(inputs, state[None], self._weights(), *options)[0]
        states = []
        for step in inputs:
            state = self(step, state)
            states.append(state)
        return torch.stack(states)

    def _weights(self) -> list[Any]:
        # By name, since DataParallel's replicas list no parameters, and pruning reorders them.
        return [self.weight_ih_l0, self.weight_hh_l0, self.bias_ih_l0, self.bias_hh_l0]


class RecurrentClassifier(nn.Module):
    """The ventral stream: from a step's feature maps to logits for all that it has seen."""

    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.rnn = Recurrence(channels, width)
        self.fc = nn.Linear(width, classes)

    def forward(self, maps: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        state = self.rnn(maps.mean((2, 3)), state)
        return self.fc(state), state

    def read(self, features: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """From several steps' pooled maps `[T, B, C]` to each one's logits, and the last state."""
        states = self.rnn.sweep(features, state)
        return self.fc(states), states[-1]


class PatchPolicy(nn.Module):
    """The dorsal stream: from a step's feature maps to the next patch's place, `[B, 2]`.

    A place is (row, column), as fractions of the room that the patch has to move in.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.state_encoder = nn.Sequential(
            nn.Linear(inputs, 2 * width), nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU()
        )
        self.gru = Recurrence(width, width)
        self.actor = nn.Sequential(nn.Linear(width, 2))
        self.critic = nn.Sequential(nn.Linear(width, 1))

    def forward(self, maps: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        state = self.gru(self.state_encoder(maps.flatten(1)), state)
        return at_least_float32(self.actor(state)).sigmoid(), state
