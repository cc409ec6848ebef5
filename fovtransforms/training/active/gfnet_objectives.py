"""The losses of GFNet's stages of training."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import cross_entropy

from ...models.active import GFNet
from ..objectives import Objective

EXPLORATION = 0.1  # the standard deviation of a sampled place
_DISCOUNT, _CLIP, _VALUE_WEIGHT, _ENTROPY_WEIGHT = 0.7, 0.2, 0.5, 0.01


class Step(NamedTuple):
    """One look. The glance has no `place`; only the policy's patches have a `mean` and `plan`."""

    maps: Tensor
    logits: Tensor
    place: Tensor | None = None
    mean: Tensor | None = None
    plan: Tensor | None = None


class Stage(Objective):
    """Trains `parts` of a GFNet on `(images, labels)`, and keeps the rest frozen."""

    model: GFNet

    def __init__(self, model: GFNet, parts: list[nn.Module], random_patches: bool = False) -> None:
        super().__init__(model)
        self.parts, self.random_patches = parts, random_patches
        model.requires_grad_(False)
        for part in parts:
            part.requires_grad_(True)

    def train(self, mode: bool = True) -> "Stage":
        super().train(False)
        self.training = mode
        for part in self.parts:
            part.train(mode)
        return self

    def unroll(self, images: Tensor) -> Iterator[Step]:
        """Yield every step, with patches that are uniform or are sampled from the policy."""
        model, images = self.model, self.model.prepare(images)
        maps, mean, plan = model.glance(images), None, None
        logits, belief = model.classifier(maps, None)
        yield Step(maps, logits)
        for _ in range(model.config.steps - 1):
            if self.random_patches:
                place = torch.rand(len(images), 2, device=images.device)
            else:
                mean, plan = model.policy(maps.detach(), plan)
                place = (mean.detach() + EXPLORATION * torch.randn_like(mean)).clamp(0, 1)
            maps, _ = model.focus(images, place)
            logits, belief = model.classifier(maps, belief)
            yield Step(maps, logits, place, mean, plan)

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        images, labels = batch
        shape = len(images), self.model.config.steps - 1, 2
        places = torch.rand(shape, device=images.device) if self.random_patches else None
        right = self.model.predict(images, (), places).labels == labels[:, None]
        *earlier, last = right.unbind(1)
        return {"accuracy": last} | {f"step_{t}": hits for t, hits in enumerate(earlier, start=1)}


class Glance(Stage):
    """Fits the global encoder, through its own head, to whole images at the size of a patch."""

    def __init__(self, model: GFNet) -> None:
        super().__init__(model, [model.global_encoder])

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self._logits(images), labels)

    def measure(self, *batch: Tensor) -> dict[str, Tensor]:
        images, labels = batch
        return {"accuracy": self._logits(images).argmax(1) == labels}

    def _logits(self, images: Tensor) -> Tensor:
        model = self.model
        return model.global_encoder.forward_head(model.glance(model.prepare(images)))


class Recognition(Stage):
    """Fits the encoders and the classifier, by the mean over steps of both heads' losses."""

    def __init__(self, model: GFNet, random_patches: bool) -> None:
        parts = [model.global_encoder, model.local_encoder, model.classifier]
        super().__init__(model, parts, random_patches)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        losses = []
        for step in self.unroll(images):
            encoder = self.model.global_encoder if step.place is None else self.model.local_encoder
            auxiliary = encoder.forward_head(step.maps)
            losses.append(cross_entropy(step.logits, labels) + cross_entropy(auxiliary, labels))
        return torch.stack(losses).mean()


class PatchChoice(Stage):
    """Fits the policy by PPO. A patch's reward is the gain in the true class's probability."""

    def __init__(self, model: GFNet) -> None:
        super().__init__(model, [model.policy])

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        self.model.trained.fill_(True)
        _, logits, *choices = zip(*self.unroll(images), strict=True)
        places, means, plans = (torch.stack(column[1:]) for column in choices)
        truth = labels.expand(len(logits), -1)[..., None]
        rewards = torch.stack(logits).float().softmax(2).gather(2, truth)[..., 0].diff(dim=0)
        values = self.model.policy.critic(plans)[..., 0].float()
        return ppo_loss(means, places, values, standardised_returns(rewards))


def standardised_returns(rewards: Tensor) -> Tensor:
    """Discount `rewards` `[steps, B]` backwards in time, and standardise them all together."""
    returns = rewards.clone()
    for step in reversed(range(len(returns) - 1)):
        returns[step] += _DISCOUNT * returns[step + 1]
    spread = returns.std() if returns.numel() > 1 else 0
    return (returns - returns.mean()) / (spread + 1e-5)


def ppo_loss(means: Tensor, places: Tensor, values: Tensor, returns: Tensor) -> Tensor:
    """PPO's clipped loss. A batch gives one update, so its old policy is this one, detached."""
    policy = Normal(means, torch.full_like(means, EXPLORATION), validate_args=False)
    log_density = policy.log_prob(places).sum(-1)
    ratio, advantage = (log_density - log_density.detach()).exp(), returns - values.detach()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantage)
    bonus = _ENTROPY_WEIGHT * policy.entropy().sum(-1)
    return (_VALUE_WEIGHT * (values - returns).square() - gain - bonus).mean()
