"""A study's models: where each one is kept, and how it is trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from .._utils.distributed import from_rank_zero
from ..models.checkpoints import LAST
from ..training import train_classifier
from ..training.active import train_falcon, train_gfnet
from ..training.gaze import train_gaze
from ..training.run_folder import RESULTS
from ..training.snapshots import collect_lgv
from .inputs import source_of
from .jobs import RESNET_50, Dorsal, Gaze, GlanceFocus, Model, Network, Published, Snapshots
from .scales import Scale

Status = Literal["supplied", "published", "done", "resume", "train"]


class Networks:
    """Keeps run folders in `folder`. `job` holds the keywords of every training function."""

    def __init__(self, paths: Mapping[str, Path], scale: Scale, folder: Path, **job: Any) -> None:
        self.paths, self.scale, self.folder, self.job = paths, scale, folder, job
        self._trained: dict[Network, Path | str] = {}

    def status(self, model: Network) -> Status:
        if self.is_supplied(model):
            return "supplied"
        if isinstance(model, Published) and model.name not in self.scale.stand_ins:
            return "published"
        if (self.folder / model.name / RESULTS).exists():
            return "done"
        return "resume" if (self.folder / model.name / LAST).exists() else "train"

    def is_supplied(self, model: Network) -> bool:
        if isinstance(model, Snapshots):
            return "lgv" in self.paths
        return self.checkpoint(model).exists()

    def checkpoint(self, model: Network) -> Path:
        """Where a user supplies the model."""
        if isinstance(model, Snapshots):
            return self.paths["lgv"]
        return self.folder / f"{model.name}.pt"

    def trained(self, model: Network) -> Path | str:
        """Return the model's checkpoint, run folder or name, once it is trained."""
        if model not in self._trained:
            status = from_rank_zero(lambda: self.status(model))
            if status == "supplied":
                self._trained[model] = self.checkpoint(model)
            elif status == "published" and isinstance(model, Published):
                self._trained[model] = self.published(model)
            else:
                self._trained[model] = self._train(model)
        return self._trained[model]

    def published(self, model: Published) -> str:
        """Its name for `open_model`. The user's weights may also be a run of ours."""
        if not model.from_file:
            return model.architecture
        path = self.paths[model.name]
        return str(path) if path.is_dir() else f"{model.architecture}={path}"

    def stamp(self, model: Network) -> str:
        """Changes when the model is trained or replaced, and reads no weights."""
        path = self.checkpoint(model) if self.is_supplied(model) else self.folder / model.name
        if isinstance(model, Published) and self.status(model) == "published":
            if not model.from_file or model.name not in self.paths:
                return model.architecture
            path = self.paths[model.name]
        if (path / RESULTS).is_file():
            return (path / RESULTS).read_text(encoding="utf-8")
        return f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.exists() else ""

    def _train(self, model: Network) -> Path:
        # A finished run is opened too: that checks it against these settings and this data.
        data, folder = self.paths[source_of(model.dataset)], self.folder / model.name
        scale, job = self.scale, self.job
        match model:
            case Model():
                train_classifier(scale.settings(model), data, folder, **job)
            case Published():
                train_classifier(scale.stand_in_settings(model), data, folder, **job)
            case Gaze():
                train_gaze(self.trained(model.source), data, folder, scale.gaze_settings(), **job)
            case Dorsal():
                ventral, boxes = self.trained(RESNET_50), self.paths.get("boxes")
                train_falcon(scale.falcon_settings(), ventral, data, folder, boxes=boxes, **job)
            case GlanceFocus():
                train_gfnet(scale.gfnet_settings(model), data, folder, **job)
            case Snapshots():
                collect_lgv(data, folder, self.trained(RESNET_50), scale.lgv_settings(), **job)
        return folder
