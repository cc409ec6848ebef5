"""The folder that holds a run: who may write to it, and what it must agree with."""

import json
from pathlib import Path
from typing import IO, Any

from .._utils.atomic_files import try_lock, write_atomically
from .._utils.distributed import TrainingError, gather
from ..models.checkpoints import BEST, FORMAT_VERSION, LAST, read_checkpoint, without_numpy

SETTINGS = "settings.json"
CLASSES = "classes.json"
RESULTS = "results.json"
LOG = "log.jsonl"
_LOCK = ".lock"
_MOST_LISTED = 12
# Runs of 0.2.0 and before do not list these settings, and were trained as if with these values.
_IMPLIED_SETTINGS = {
    "label_smoothing": 0.0,
    "mixup": 0.0,
    "cutmix": 0.0,
    "ema": 0.0,
    "attack_steps": 1,
    "front_end_options": {},
    "backbone_options": {},
    "preset": "short-side",
    "crop_ratio": None,
    "interpolation": "bilinear",
}


class RunFolder:
    """One job's hold on its output folder. `settings` are plain data, and may be nested.

    With `may_extend`, a setting named "epochs" may be higher than the run's.
    """

    def __init__(
        self, path: str | Path, settings: dict[str, Any], may_extend: bool = False
    ) -> None:
        self.path = Path(path).expanduser()
        self.settings = json.loads(json.dumps(without_numpy(settings)))
        self._may_grow = "epochs" if may_extend else ""
        self._lock: IO[bytes] | None = None

    def claim(self) -> dict[str, Any] | None:
        """Take the folder, and return the checkpoint to resume from, if there is one.

        Raises a TrainingError, having changed nothing, if another job is writing there, if its run
        has other settings, or if starting afresh would overwrite something.
        """
        resuming = (self.path / LAST).exists()
        if not resuming:
            self._refuse_to_overwrite()
        self._take_lock()
        if not resuming:
            return None

        checkpoint = read_checkpoint(self.path / LAST)
        if "training" not in checkpoint:
            raise TrainingError(f"{self.path / LAST} holds weights alone, and cannot be resumed")
        stored = dict(checkpoint["settings"])
        if "split" not in checkpoint and "data" not in self.settings:
            stored.pop("data", None)  # 0.2.0's digests, which `record_split` checks
        if differences := _differences(stored, self.settings, self._may_grow):
            raise TrainingError(
                f"{self.path} holds a run with other settings: {_listed(differences)}. "
                "Repeat its settings to resume it, or choose another output folder"
            )
        return checkpoint

    def begin(self) -> None:
        """Describe the training that is to come, and withdraw the results that it outdates."""
        (self.path / RESULTS).unlink(missing_ok=True)
        for partial in self.path.glob(".partial-*.pt"):  # of a job that was killed while saving
            partial.unlink()
        self.write(SETTINGS, {"fovtransforms_format": FORMAT_VERSION} | self.settings)
        if "classes" in self.settings:
            self.write(CLASSES, self.settings["classes"])

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def write(self, name: str, value: Any) -> None:
        """Write a JSON file atomically."""
        write_atomically(self.path / name, json.dumps(value, indent=2).encode() + b"\n")

    def _refuse_to_overwrite(self) -> None:
        # A start of ours that died before its first checkpoint has left nothing of value.
        ours = (self.path / _LOCK).exists()
        for name in (BEST, RESULTS) if ours else (BEST, RESULTS, SETTINGS, CLASSES, LOG):
            if (self.path / name).exists():
                raise TrainingError(
                    f"{self.path} holds {name} but no {LAST} to resume from. Choose another "
                    "output folder, or empty this one"
                )

    def _take_lock(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock = (self.path / _LOCK).open("ab")
        if not try_lock(self._lock):
            raise TrainingError(f"Another job is training in {self.path}")


def require_same_on_all_ranks(settings: dict[str, Any]) -> None:
    """Stop every rank if one has other `settings`, as when a machine lacks some of the data."""
    first, *others = gather(settings)
    for rank, theirs in enumerate(others, start=1):
        if differences := _differences(first, theirs):
            raise TrainingError(
                f"From rank 0 to rank {rank}, {_listed(differences)}. "
                "Every machine needs the same command and a whole copy of the data"
            )


def _listed(differences: list[str]) -> str:
    more = len(differences) - _MOST_LISTED
    return "; ".join(differences[:_MOST_LISTED]) + (f"; and {more:,} more" if more > 0 else "")


def _differences(stored: dict[str, Any], wanted: dict[str, Any], may_grow: str = "") -> list[str]:
    """Describe each change. A setting that the run neither stored nor implied is none."""
    implied = {name: value for name, value in _IMPLIED_SETTINGS.items() if name in wanted}
    found = []
    for name, old in (implied | stored).items():
        new = wanted.get(name)
        if name == may_grow and isinstance(old, int) and isinstance(new, int) and new > old:
            continue
        if isinstance(old, dict) and isinstance(new, dict) and not name.endswith("_options"):
            found += _differences(old, new, may_grow)
        elif (
            isinstance(old, list)
            and isinstance(new, list)
            and sorted(map(repr, old)) != sorted(map(repr, new))
        ):
            gone, added = [x for x in old if x not in new], [x for x in new if x not in old]
            found.append(f"{name} differ (without {gone[:5]}, with {added[:5]})")
        elif old != new:
            found.append(f"{name} was {old!r} and is now {new!r}")
    return found
