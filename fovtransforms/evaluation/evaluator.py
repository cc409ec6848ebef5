"""Evaluating models under a protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from . import masked_gradients
from .attack_table import WHITE_BOX_ATTACKS
from .engine.evaluation_set import DataOrBatches, as_samples, held_out, open_evaluation_set
from .engine.idle_options import note_idle_options
from .engine.journal import Task, run_pass
from .engine.ledger import Ledger, title_of
from .engine.prepared_model import ModelOrName, by_name, prepare
from .engine.scoring import accuracy, certificates
from .engine.session import Session, open_session
from .protocol import Protocol
from .results import Result
from .variants import Variant


def evaluate(
    model: ModelOrName,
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
) -> Result:
    """Evaluate `model` on `samples` under `protocol`, and save the result in the folder `output`.

    One folder can hold any number of models, data sets and protocols, and the same call resumes a
    job that was stopped. Our own kinds of model and timm's reuse whatever it holds for the same
    weights, settings and images. A model or an attack with your own code in it is measured afresh.

    Under torchrun, call it on every rank, and wrap several calls in `training.join_ranks()`; each
    rank gets the whole result. The model and the random state are left as they were.

    Args:
        model: A module from [0, 1] images to logits, or a name for `open_model`.
            The optional attributes `size` (224), `preset` ("short-side") and `classes`, of the
            model, its `config` or a classifier within it, choose the crop and match labels by name.
        samples: Whatever `open_samples` takes or gives. Images that the model was trained on are
            left out. Or an iterable of `(images, labels)` batches, `[B, 3, H, W]` as uint8 or in
            [0, 1], which is read once and must be whole and the same on every rank.
        protocol: What to measure.
        output: The folder, which is made if need be.
        gaze: A gaze model or its run folder. It acts if `protocol.fixations` is "scanpath" or None.
        corrupted: For `protocol.corruption`, the root of ImageNet-C, CIFAR-10-C or the output of
            `datasets/corrupt.py`, where the copies of `samples` are found. By default they are
            generated as they are read. `Result.data["corruptions"]` says which.
        name: The model's name in reports; by default, its path or type.
        batch_size: Images (for certification, noisy copies) at a time on each rank.
        device: "auto", or any of torch's.
        compile: Run the model through `torch.compile`.
        workers: Decoding processes for each rank, as in `make_loader`.
        progress: Show progress bars, and say what was reused.

    Raises:
        ValueError: For a protocol that the model cannot follow, or logits that are NaN.
        DataError: The data is missing or damaged, has classes that the model lacks, or is all
            training images.
    """
    with open_session(output, batch_size, device, workers, progress) as session:
        return _evaluate([(name, model)], samples, protocol, session, gaze, corrupted, compile)[0]


def evaluate_models(
    models: Mapping[str, ModelOrName | Variant] | Sequence[ModelOrName],
    samples: DataOrBatches,
    protocol: Protocol,
    output: str | Path,
    *,
    gaze: ModelOrName | None = None,
    corrupted: str | Path | None = None,
    batch_size: int = 32,
    device: str | torch.device = "auto",
    compile: bool = False,
    workers: int | None = None,
    progress: bool = True,
) -> dict[str, Result]:
    """`evaluate` several models on the same images.

    Models with the same crop share each decoded or corrupted image, and all are on the device at
    once. An image that any of them was trained on is left out for all.

    Args:
        models: By name, where any may be a `Variant`; or a list, named by their paths or types.
        samples: A data set or an iterable of batches, as in `evaluate`.
        protocol: What to measure.
        output: The folder, which is made if need be.
        gaze: A gaze model or its run folder, for the models that follow scanpaths.
        corrupted: For `protocol.corruption`, the root of the corrupted copies; see `evaluate`.
        batch_size: Images at a time on each rank.
        device: "auto", or any of torch's.
        compile: Run the models through `torch.compile`.
        workers: Decoding processes for each rank, as in `make_loader`.
        progress: Show progress bars, and say what was reused.

    Returns:
        Each model's result, by its name.

    Raises:
        ValueError: For no models, two of one name, a protocol that one cannot follow, or logits
            that are NaN.
        DataError: The data is missing or damaged, has classes that a model lacks, or is all
            training images.
    """
    named = by_name(models)
    with open_session(output, batch_size, device, workers, progress) as session:
        results = _evaluate(named, samples, protocol, session, gaze, corrupted, compile)
    return {result.model["name"]: result for result in results}


def _evaluate(
    named: Sequence[tuple[str | None, ModelOrName | Variant]],
    data: DataOrBatches,
    protocol: Protocol,
    session: Session,
    gaze: ModelOrName | None,
    corrupted: str | Path | None,
    compile: bool,
) -> list[Result]:
    if isinstance(protocol.attack, str) and protocol.attack not in WHITE_BOX_ATTACKS:
        where = (
            "on a surrogate: use evaluate_transfer" if protocol.known_attack else "by its function"
        )
        raise ValueError(f"The attack {protocol.attack} is made {where}")
    samples = as_samples(data)
    models = [
        prepare(m, protocol, samples, session.device, name, gaze, compile) for name, m in named
    ]
    samples, notes = held_out(data, samples, models, protocol)

    results = {}
    for crop in dict.fromkeys(model.crop for model in models):
        shown = open_evaluation_set(data, samples, crop, protocol, corrupted, session)
        ledgers = [Ledger(m, protocol, shown, session) for m in models if m.crop == crop]
        probes = [masked_gradients.probe(ledger) for ledger in ledgers]
        tasks, idle = [], []
        for ledger, probe in zip(ledgers, probes, strict=True):
            tasks += _tasks(ledger, probe)
            idle.append(
                note_idle_options(protocol, {ledger.model: probe.protocol}, gaze, corrupted)
            )
        title = title_of(probes[0].protocol)
        outcomes = iter(run_pass(tasks, shown.images, protocol, session, title))
        for ledger, probe, own_notes in zip(ledgers, probes, idle, strict=True):
            run, findings = probe.protocol, list(probe.findings)
            clean, attacked = next(outcomes), {eps: next(outcomes) for eps in run.budgets}
            if attacked and run.check:
                by_budget = {eps: one.records for eps, one in ({0.0: clean} | attacked).items()}
                findings += masked_gradients.budget_findings(by_budget, probe.random)
            results[ledger.model] = ledger.save(run, clean, attacked, findings, notes + own_notes)
    return [results[model] for model in models]


def _tasks(ledger: Ledger, probe: masked_gradients.Probe) -> list[Task]:
    """A model's tasks: without the attack, and then at each budget."""
    model, clean = ledger.model, ledger.model.protocol.unattacked()
    if clean.certify_sigma:
        return [ledger.task(clean, partial(certificates, model, ledger.session.batch_size))]
    tasks = [ledger.task(clean, partial(accuracy, model, clean, False))]
    for eps in probe.protocol.budgets:
        one = replace(probe.protocol, budgets=(eps,), check=True)
        tasks.append(ledger.task(one, partial(accuracy, model, one, probe.random)))
    return tasks
