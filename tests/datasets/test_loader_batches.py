import gc
import json
import multiprocessing
import subprocess
import sys

import psutil
import pytest
import torch
from support.batches import assert_same, ids_of
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fovtransforms.datasets import DataError, make_loader, open_samples

COUNT = 37


def loader(path, **options):
    defaults = {"batch_size": 8, "train": True, "size": 16, "workers": 0, "fields": ["id"]}
    return make_loader(path, **defaults | options)


@pytest.mark.parametrize(
    ("preset", "resize"), [("short-side", 14), ("margin", 16), ("squash", (14, 14))]
)
def test_evaluation_crops_match_torchvision(stored_animals, animals, read_all, preset, resize):
    transform = v2.Compose([v2.Resize(resize), v2.CenterCrop(14), v2.PILToTensor()])
    reference = ImageFolder(animals, transform)
    images, labels, ids = read_all(stored_animals, size=14, preset=preset, fields=["id"])
    assert (images.dtype, labels.dtype, ids.dtype) == (torch.uint8, torch.int64, torch.int64)
    torch.testing.assert_close(images, torch.stack([x for x, _ in reference]), rtol=0, atol=2)
    assert labels.tolist() == reference.targets
    assert ids.tolist() == list(range(COUNT))
    samples = open_samples(stored_animals)
    assert samples.classes == reference.classes
    assert [str(animals / samples.name(id)) for id in ids] == [file for file, _ in reference.imgs]


@pytest.mark.parametrize("size", [14, (10, 18), (19, 12)])
@pytest.mark.parametrize("crop_ratio", [0.875, 0.95, 1.0, 1.15])
@pytest.mark.parametrize(("preset", "mode"), [("short-side", "center"), ("squash", "squash")])
def test_evaluation_crops_match_timm(animals, read_all, size, crop_ratio, preset, mode):
    transform = pytest.importorskip("timm.data.transforms_factory").transforms_imagenet_eval(
        size, crop_ratio, mode, interpolation="bicubic", normalize=False
    )
    # Older timms ignore the argument for an oblong crop, and resize bilinearly.
    transform.transforms[0].interpolation = v2.InterpolationMode.BICUBIC
    expected = torch.stack([image for image, _ in ImageFolder(animals, transform)])
    options = {"preset": preset, "interpolation": "bicubic", "crop_ratio": crop_ratio}
    images, _ = read_all(animals, size=size, **options)
    torch.testing.assert_close(images, expected, rtol=0, atol=2)


def test_an_unsharded_loader_yields_everything(animals, as_rank):
    alone = list(loader(animals, train=False))
    as_rank(1, 3)
    assert_same(loader(animals, train=False, sharded=False), alone)


@pytest.mark.parametrize(("ranks", "batch_size"), [(1, 8), (2, 8), (3, 7), (5, 64), (40, 1)])
def test_evaluation_counts_each_sample_once(stored_animals, as_rank, ranks, batch_size):
    samples, seen = open_samples(stored_animals), []
    for rank in range(ranks):
        as_rank(rank, ranks)
        batches = loader(samples, train=False, batch_size=batch_size)
        assert len(list(batches)) == len(batches)
        seen += ids_of(batches)
    assert sorted(seen) == list(range(COUNT))


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_training_ranks_share_the_batches_of_one_process(stored_animals, as_rank, ranks):
    whole = list(loader(stored_animals))
    assert len(set(ids_of(whole))) == 32
    for rank in range(ranks):
        as_rank(rank, ranks)
        batches = loader(stored_animals)
        assert len(batches) == 4
        assert_same(batches, [tuple(x[rank::ranks] for x in batch) for batch in whole])


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("train", [True, False])
def test_workers_and_formats_do_not_change_batches(stored_animals, animals, train):
    batches, reference = (
        loader(stored_animals, train=train, workers=3),
        loader(animals, train=train),
    )
    next(iter(batches))
    for epoch in (4, 5):
        batches.set_epoch(epoch)
        reference.set_epoch(epoch)
        assert_same(batches, reference)


@pytest.mark.slow
def test_spawned_workers(stored_animals):
    samples = open_samples(stored_animals)
    expected = list(loader(samples))  # which leaves the store with open files
    before = multiprocessing.get_start_method()
    multiprocessing.set_start_method("spawn", force=True)
    try:
        assert_same(loader(samples, workers=1), expected)
    finally:
        multiprocessing.set_start_method(before, force=True)


def test_finished_loaders_leave_no_descriptors(animals, device):
    def descriptors_after(passes):
        for _ in range(passes):
            assert ids_of(loader(animals, train=False, workers=2, device=device))
        gc.collect()
        return psutil.Process().num_fds()

    before = descriptors_after(1)
    assert descriptors_after(4) < before + 8  # Threads that close the last queues may lag.


@pytest.mark.parametrize("workers", [1, 2])
def test_batches_outlast_the_workers_buffers(animals, workers, device):
    options = {"batch_size": 2, "train": False, "device": device}
    assert_same(loader(animals, workers=workers, **options), loader(animals, **options))


def test_overlapping_passes_are_independent(animals):
    batches = loader(animals, train=False, workers=1)
    first, second = zip(*zip(batches, batches, strict=True), strict=True)
    assert ids_of(first) == ids_of(second) == list(range(COUNT))


def test_order_changes_by_epoch_and_repeats_by_seed(animals):
    batches = loader(animals)
    counted = [ids_of(batches) for _ in range(3)]
    assert len(set(map(tuple, counted))) == 3
    batches.set_epoch(1)
    assert ids_of(batches) == ids_of(batches) == counted[1]
    assert ids_of(loader(animals)) == counted[0]
    assert ids_of(loader(animals, seed=1)) not in counted


def test_start_step_skips_without_reading(stored_animals, monkeypatch):
    batches = loader(stored_animals)
    batches.set_epoch(2)
    expected = list(batches)[3:]
    store, read = batches.samples.store, []
    original = store.read
    monkeypatch.setattr(store, "read", lambda id: read.append(id) or original(id))
    batches.set_epoch(2, start_step=3)
    assert_same(batches, expected)
    assert read == ids_of(expected)
    batches.set_epoch(2, start_step=len(batches))
    assert not list(batches)


@pytest.mark.parametrize("workers", [0, 1])
def test_global_generator_is_left_alone(animals, workers):
    state = torch.get_rng_state()
    assert list(loader(animals, workers=workers))
    assert torch.equal(torch.get_rng_state(), state)


def test_set_smaller_than_a_batch_makes_one_step(animals):
    [(images, *_)] = loader(animals, batch_size=256)
    assert images.shape == (COUNT, 3, 16, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "center"}, "must be one of short-side"),
        ({"augmentation": "mixup"}, "must be one of randaugment"),
        ({"fields": ["ids"]}, "must be one of id"),
        ({"fields": ["boxes"]}, "has no boxes"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 1}, "some of 2 ranks"),
        ({"size": 10_000}, "size must be"),
        ({"workers": -1}, "workers"),
        ({"classes": ["cat", "dog"]}, "eel"),
    ],
)
def test_bad_arguments(animals, as_rank, options, message):
    as_rank(0, 2)
    with pytest.raises(ValueError, match=message):
        loader(animals, **options)


def test_missing_path(tmp_path):
    with pytest.raises(DataError, match="nowhere does not exist"):
        loader(tmp_path / "nowhere")


RANK = """
import json, sys
import torch.distributed as dist
from fovtransforms.datasets import make_loader

data, meeting, rank = sys.argv[1:]
dist.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
options = dict(batch_size=8, size=16, workers=2, fields=["id"])
passes = [make_loader(data, train=train, **options) for train in (True, False)]
print(json.dumps([[ids.tolist() for *_, ids in batches] for batches in passes]))
dist.destroy_process_group()
"""


def test_two_real_ranks_on_one_shard(animals, pack_as, tmp_path):
    shards = pack_as("webdataset", animals, tmp_path / "shards")
    command = [sys.executable, "-c", RANK, shards, tmp_path / "meeting"]
    ranks = [subprocess.Popen([*command, rank], stdout=subprocess.PIPE) for rank in "01"]
    outputs = [json.loads(rank.communicate(timeout=200)[0].splitlines()[-1]) for rank in ranks]
    assert [list(map(len, training)) for training, _ in outputs] == [[4] * 4] * 2
    assert len({id for training, _ in outputs for step in training for id in step}) == 32
    assert sorted(id for _, steps in outputs for step in steps for id in step) == list(range(COUNT))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("augmentation", ["randaugment", "autoaugment"])
def test_gpu_batches_match_cpu_batches(animals, augmentation):
    options = {"size": 96, "augmentation": augmentation, "workers": 1}
    pairs = zip(loader(animals, device="cuda", **options), loader(animals, **options), strict=True)
    for on_gpu, on_cpu in pairs:
        assert all(tensor.is_cuda for tensor in on_gpu)
        assert_same([tensor.cpu() for tensor in on_gpu], on_cpu)
