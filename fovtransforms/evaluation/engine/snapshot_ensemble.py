"""LGV's many surrogates, in the place of one model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from ...attacks import Snapshots, load_snapshots
from ...models.normalisation import with_own_normalisation

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class _Wrapped(Sequence[M]):
    models: Snapshots | nn.ModuleList
    wrap: Callable[[nn.Module], M]

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, index: Any) -> Any:
        return self.wrap(self.models[index])


class SnapshotEnsemble(nn.Module):
    """Classifies as the first of `models`: a list, or a folder of snapshots that stay on disk."""

    def __init__(self, models: object) -> None:
        super().__init__()
        if isinstance(models, str | Path):
            models = load_snapshots(models)
        if not isinstance(models, Sequence | nn.ModuleList) or not len(models):
            raise ValueError("LGV's surrogate is a folder of snapshots, or a list of models")
        held = [models.first] if isinstance(models, Snapshots) else models
        self.held = nn.ModuleList(map(with_own_normalisation, held))
        self.paths = models.paths if isinstance(models, Snapshots) else []
        # Stored work is known by what a model holds, so that must cover the files.
        self.contents = [hashlib.sha256(path.read_bytes()).digest() for path in self.paths]

    def forward(self, images: Tensor) -> Tensor:
        return self.held[0](images)

    def members(self, wrap: Callable[[nn.Module], M]) -> Sequence[M]:
        """The models, each wrapped as it is read."""
        return _Wrapped(Snapshots(self.paths, self.held[0]) if self.paths else self.held, wrap)
