"""`train` takes torch's, webdataset's and FFCV's loaders, and any other iterable of batches."""

import json
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from support.training_jobs import assert_same_run, flags, records, run_ranks
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from fovtransforms import datasets, models
from fovtransforms._utils.foreign_batches import as_tensors
from fovtransforms.cli import train as command
from fovtransforms.training import Classification, Engine, Options, TrainingError, join_ranks, train

SIDE, TRAINING, HELD_OUT = 8, 22, 7  # Two ranks cannot share 7 images evenly.


def pictures(count):
    generator = np.random.default_rng(count)
    labels = np.arange(count) % 2
    noise = generator.integers(0, 100, (count, SIDE, SIDE, 3))
    return (noise + 150 * labels[:, None, None, None]).astype(np.uint8), labels


def tensors(count):
    pixels, labels = pictures(count)
    return torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.from_numpy(labels)


def fit(output, loader, validation=(), epochs=2, **more):
    torch.manual_seed(0)
    config = models.ClassifierConfig("ab", "wideresnet-10-0.25", SIDE, "rblur", noise_std=0.1)
    model = models.Classifier(config)
    schedule = torch.optim.lr_scheduler.ExponentialLR(
        torch.optim.Adam(model.parameters(), 0.02), 0.9
    )
    options = Options(tensorboard=False, checkpoint_minutes=0)
    engine = Engine(Classification(model), schedule, torch.device("cpu"), options)
    return train(
        engine, loader, epochs=epochs, output=output, settings={}, validation=validation, **more
    )


def torch_loader(_, count):
    data = TensorDataset(*tensors(count))
    return DataLoader(data, 3, sampler=DistributedSampler(data, shuffle=count == TRAINING))


def write_shards(folder, count):
    """Of unequal lengths, so that one rank runs out before the other."""
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(folder / f"{count}-%d.tar"), count * 2 // 3, verbose=0) as sink:
        for index, (pixels, label) in enumerate(zip(*pictures(count), strict=True)):
            sink.write({"__key__": str(index), "png": Image.fromarray(pixels), "cls": int(label)})


def web_loader(folder, count):
    import webdataset

    shards = str(folder / f"{count}-{{0..1}}.tar")
    data = webdataset.WebDataset(shards, shardshuffle=False, nodesplitter=webdataset.split_by_node)
    data = data.decode("torchrgb").to_tuple("png", "cls", "__key__").batched(3)
    return webdataset.WebLoader(data, batch_size=None)


def write_ffcv(folder, count):
    pytest.importorskip("ffcv")
    from ffcv import DatasetWriter, fields

    kinds = {"image": fields.RGBImageField(), "label": fields.IntField()}
    writer = DatasetWriter(str(folder / f"{count}.beton"), kinds, num_workers=1)
    writer.from_indexed_dataset(list(zip(*pictures(count), strict=True)))


def without_ffcvs_compiler():
    """It takes many seconds for each loader on each rank."""
    from ffcv.pipeline.compiler import Compiler

    Compiler.set_enabled(False)


def ffcv_loader(folder, count):
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import ToTensor, ToTorchImage

    without_ffcvs_compiler()
    pipelines = {
        "image": [SimpleRGBImageDecoder(), ToTensor(), ToTorchImage()],
        "label": [IntDecoder(), ToTensor()],
    }
    order = OrderOption.RANDOM if count == TRAINING else OrderOption.SEQUENTIAL
    how = {"order": order, "distributed": True, "seed": 0, "drop_last": count == TRAINING}
    return Loader(str(folder / f"{count}.beton"), 3, 1, pipelines=pipelines, **how)


def fit_on_ranks(make_loader, folder, *runs):
    with join_ranks("cpu"):
        loaders = [make_loader(folder, count) for count in (TRAINING, HELD_OUT)]
        for run in runs:
            fit(folder / run, *loaders)


@pytest.mark.parametrize(
    ("write", "make_loader", "steps"),
    [
        (None, torch_loader, 4),
        (write_shards, web_loader, 5),
        pytest.param(write_ffcv, ffcv_loader, 3, marks=pytest.mark.slow),
    ],
    ids=["DataLoader", "WebLoader", "ffcv.Loader"],
)
def test_two_ranks_train_and_resume(tmp_path, write, make_loader, steps):
    for count in (TRAINING, HELD_OUT) if write else ():
        write(tmp_path, count)
    run, job = tmp_path / "run", partial(fit_on_ranks, make_loader, tmp_path)
    run_ranks(partial(job, "run"), run, 2, ("killed in a step", steps + 2), faulty_rank=1)
    outcomes = run_ranks(partial(job, "run", "unbroken"), run, 2)
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    assert f"at step {steps + 1} of {2 * steps}" in outcomes[0][1]
    assert_same_run(run, tmp_path / "unbroken")

    images, labels = tensors(HELD_OUT)
    loss = torch.nn.functional.cross_entropy(models.load(run / "last.pt")(images), labels)
    scores = json.loads((run / "results.json").read_text())["last"]["validation"]
    assert scores["loss"] == pytest.approx(loss.item(), rel=1e-4)


def run_command(arguments):
    without_ffcvs_compiler()
    command.main(arguments)


@pytest.mark.slow
def test_the_command_runs_on_ffcvs_own_loader(four_colours, tmp_path):
    pytest.importorskip("ffcv")
    datasets.pack(four_colours, tmp_path / "packed", format="ffcv", workers=0)
    arguments = flags(tmp_path / "packed", tmp_path / "run", "--loader ffcv --checkpoint-minutes 0")
    job = partial(run_command, arguments), tmp_path / "run", 2
    run_ranks(*job, ("killed in a step", 5))
    (code, errors), _ = run_ranks(*job)
    assert (code, "at step 4 of 9" in errors) == (0, True), errors
    assert len(models.load(tmp_path / "run").trained_on) == 40


def test_a_sampler_is_told_the_epoch(tmp_path):
    data, seen = TensorDataset(*tensors(4)), []
    sampler = DistributedSampler(data, 1, 0)
    fit(
        tmp_path,
        DataLoader(data, 4, sampler=sampler),
        after_step=lambda _: seen.append(sampler.epoch),
    )
    assert seen == [0, 1]


@pytest.mark.parametrize(
    "form",
    [
        lambda images, labels: {"label": labels, "name": ["x"] * len(labels), "image": images},
        lambda images, labels: [images.numpy(), labels.numpy().astype(np.int32)],
        lambda images, labels: (images / 255, labels.tolist()),
        lambda images, labels: (images, labels[:, None]),
    ],
)
def test_every_form_of_a_batch_trains_alike(tmp_path, form):
    plain, other = [tensors(6)], [form(*tensors(6))]
    assert fit(tmp_path / "other", other, other) == fit(tmp_path / "plain", plain, plain)


@pytest.mark.parametrize("name", ["label", "Targets", "cls"])
def test_an_index_in_a_dict_is_not_taken_for_its_labels(name):
    images, labels = tensors(4)
    batch = {"index": torch.arange(4), "mask": images[:, 0], "pixels": images, name: labels}
    first, second, *_ = as_tensors(batch, torch.device("cpu"))
    assert (first.shape, second.tolist()) == (images.shape, [0, 1, 0, 1])


def test_a_generator_is_cut_into_epochs(tmp_path):
    with pytest.raises(ValueError, match="give steps_per_epoch"):
        fit(tmp_path / "run", (tensors(4) for _ in range(6)))
    fit(tmp_path / "run", (tensors(4) for _ in range(6)), steps_per_epoch=3)
    assert [record["epoch"] for record in records(tmp_path / "run", "train")] == [1, 1, 1, 2, 2, 2]
    with pytest.raises(TrainingError, match="ended after 2 of 3 batches, in epoch 2"):
        fit(tmp_path / "short", (tensors(4) for _ in range(5)), steps_per_epoch=3)


@pytest.mark.parametrize(
    ("loader", "validation", "message"),
    [
        ([(tensors(4)[0] / 127.5 - 1, tensors(4)[1])], (), "normalises for itself"),
        ([(tensors(4)[0].float(), tensors(4)[1])], (), "normalises for itself"),
        ([(tensors(4)[0], tensors(4)[1] + 1)], (), "labels run from 1 to 2"),
        ([(tensors(4)[0], list("abab"))], (), "labels that are numbers"),
        (TensorDataset(*tensors(4)), (), "a row for each sample"),
        ([tensors(4)], [(tensors(4)[0] / 60 - 2, tensors(4)[1])], "normalises for itself"),
        ([tensors(4)], DataLoader(TensorDataset(*tensors(4)), 3, drop_last=True), "drop_last"),
        ([tensors(4)], iter([tensors(4)]), "give a loader or a list"),
    ],
)
def test_batches_that_would_mislead_are_refused(tmp_path, loader, validation, message):
    with pytest.raises(ValueError, match=message):
        fit(tmp_path, loader, validation)


def test_logits_that_are_not_numbers_give_no_test_score(tmp_path):
    images, labels = tensors(4)
    with pytest.raises(TrainingError, match="held-out images gave loss nan"):
        fit(tmp_path, [(images, labels)], test=[(images * torch.nan, labels)])
    assert not (tmp_path / "results.json").exists()
