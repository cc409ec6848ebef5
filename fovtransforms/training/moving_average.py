"""An exponential moving average (EMA) of a model's weights and statistics."""

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class MovingAverage:
    """Keeps `weights`, the average of the floating-point entries of `model.state_dict()`."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        if not 0 < decay < 1:
            raise ValueError(f"ema must be a decay between 0 and 1, such as 0.999, not {decay}")
        self._model, self._decay = model, decay
        self.weights = {name: weight.clone() for name, weight in self.latest().items()}

    def latest(self) -> dict[str, Tensor]:
        """The model's own tensors, by name."""
        entries = self._model.state_dict().items()
        return {name: w for name, w in entries if torch.is_tensor(w) and w.is_floating_point()}

    def update(self, step: int) -> None:
        """Take in the weights after `step` steps."""
        # As in TensorFlow, the decay starts low, or a short run would keep its initial weights.
        decay = min(self._decay, (1 + step) / (10 + step))
        get_ema_multi_avg_fn(decay)(list(self.weights.values()), list(self.latest().values()), step)
