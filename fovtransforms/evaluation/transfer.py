"""The transfer matrix: images that are attacked on one model, and shown to others."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ..datasets import Samples
from .attack_table import ATTACKS, TRANSFER_ATTACKS, TRANSFER_DEFAULTS
from .engine.attacking import attack
from .engine.evaluation_set import DataOrBatches, as_samples, held_out, open_evaluation_set
from .engine.idle_options import note_idle_options
from .engine.images import Batch
from .engine.journal import run_pass
from .engine.ledger import Ledger, title_of
from .engine.prepared_model import ModelOrName, PreparedModel, by_name, name_of, prepare
from .engine.resizing import crop_fields
from .engine.scoring import Columns, accuracy
from .engine.session import open_session, seed_batch
from .engine.snapshot_ensemble import SnapshotEnsemble
from .protocol import ATTACK_FIELDS, Protocol
from .results import Result
from .variants import Variant


def evaluate_transfer(
    surrogate: ModelOrName | Sequence[nn.Module],
    targets: Mapping[str, ModelOrName | Variant] | Sequence[ModelOrName],
    samples: DataOrBatches,
    protocol: Protocol,
    output: str | Path,
    *,
    gaze: ModelOrName | None = None,
    corrupted: str | Path | None = None,
    name: str | None = None,
    batch_size: int = 32,
    device: str | torch.device = "auto",
    compile: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """Attack `surrogate`, and show each attacked batch to every target.

    Every image is attacked, once, whether or not the surrogate gets it right. All the models see
    the surrogate's crop, unless the protocol names another. A target that withstands these images
    has not been shown to be robust: `evaluate` attacks the target itself.

    Work is reused and resumed as in `evaluate`. Adding a target repeats the attack, but not the
    other targets' passes. An image that any target was trained on is left out for all.

    Args:
        surrogate: As the `model` of `evaluate`. For LGV, a folder of snapshots or a list of models.
        targets: By name, where any may be a `Variant`; or a list, named by their paths or types.
        samples: A data set or an iterable of batches, as in `evaluate`.
        protocol: Its attack is one of `TRANSFER_ATTACKS`, by default with the budget and steps of
            the active-vision paper. Its views apply to every model that can follow them.
        output: The folder, which is made if need be.
        gaze: A gaze model or its run folder, for the models that follow scanpaths.
        corrupted: For `protocol.corruption`, the root of the corrupted copies; see `evaluate`.
        name: The surrogate's name in reports.
        batch_size: Images at a time on each rank.
        device: "auto", or any of torch's.
        compile: Run the models through `torch.compile`.
        workers: Decoding processes for each rank, as in `make_loader`.
        progress: Show progress bars, and say what was reused.

    Returns:
        Each target's result, by its name.

    Raises:
        ValueError: For an attack that does not transfer, a protocol that a model cannot follow, or
            logits that are NaN.
        DataError: The data is missing or damaged, has classes that a model lacks, or is all
            training images.
    """
    if protocol.attack not in TRANSFER_ATTACKS:
        raise ValueError(f"The attack must be one of {TRANSFER_ATTACKS}, not {protocol.attack!r}")
    eps, steps = TRANSFER_DEFAULTS[str(protocol.attack)]
    asked = replace(protocol, budgets=protocol.budgets or (eps,), steps=protocol.steps or steps)
    named, data = by_name(targets), samples
    with open_session(output, batch_size, device, workers, progress) as session:
        stored, on = as_samples(data), session.device
        attacked = prepare_surrogate(surrogate, asked, stored, on, name, gaze, compile)
        seen = asked.unattacked()
        if crop := attacked.crop:
            seen = replace(seen, **crop_fields(crop))
        models = [prepare(m, seen, stored, on, its_name, gaze, compile) for its_name, m in named]
        stored, notes = held_out(data, stored, models, asked)
        # The targets are not probed, and choose their own fixations.
        made = attacked.protocol.without("freeze_fixations", "check")
        runs = {attacked: made} | {model: model.protocol for model in models}
        notes += note_idle_options(asked.without("check"), runs, gaze, corrupted)

        shown = open_evaluation_set(data, stored, crop, asked, corrupted, session)
        source, *ledgers = (Ledger(m, asked, shown, session) for m in (attacked, *models))
        tasks = []
        for ledger in ledgers:
            own = ledger.model.protocol
            tasks.append(ledger.task(own, partial(accuracy, ledger.model, own, False)))
            for eps in made.budgets:
                one = replace(made, budgets=(eps,))
                measure = partial(_show, source, one, ledger.model)
                tasks.append(ledger.task(_under(own, one), measure, surrogate=source))
        outcomes = iter(run_pass(tasks, shown.images, asked, session, title_of(made)))
        results = {}
        for ledger in ledgers:
            clean, by_budget = next(outcomes), {eps: next(outcomes) for eps in made.budgets}
            run = _under(ledger.model.protocol, made)
            results[ledger.model.name] = ledger.save(run, clean, by_budget, (), notes, source)
        return results


def prepare_surrogate(
    surrogate: ModelOrName | Sequence[nn.Module],
    protocol: Protocol,
    samples: Samples | None,
    device: torch.device,
    name: str | None = None,
    gaze: ModelOrName | None = None,
    compile: bool = False,
) -> PreparedModel:
    """`prepare` a surrogate for the protocol's attack."""
    if ATTACKS[str(protocol.attack)].takes_snapshots:
        name, surrogate = name or name_of(surrogate), SnapshotEnsemble(surrogate)
    elif not isinstance(surrogate, ModelOrName):
        raise ValueError(f"Only LGV takes several surrogates at once, and {protocol.attack} one")
    # Downsampling after the attack is the targets' affair.
    own = protocol if protocol.downsample_first else protocol.without("downsample")
    return prepare(surrogate, own, samples, device, name, gaze, compile)


def _under(target: Protocol, made: Protocol) -> Protocol:
    """The target's way of looking, with the surrogate's attack."""
    return replace(target, **{field: getattr(made, field) for field in ATTACK_FIELDS})


def _show(source: Ledger, made: Protocol, target: PreparedModel, batch: Batch) -> Columns:
    """Score a target on the batch as attacked at one budget, which is done once for them all."""
    if made not in batch.shared:
        assert batch.data_labels is not None
        labels = batch.labels.new_tensor([*map(source.labels, batch.data_labels.tolist())])
        images, distances = attack(source.model, made, replace(batch, labels=labels), transfer=True)
        batch.shared[made] = images, distances, {}
        seed_batch(batch.seeds)  # A random target's draws must not depend on its company.
    images, distances, shared = batch.shared[made]
    shown = replace(batch, images=images, shared=shared)
    return accuracy(target, target.protocol, False, shown) | {"distance": distances}
