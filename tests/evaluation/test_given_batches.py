"""Evaluating on a user's own loader."""

import sys
from subprocess import run as start

import pytest
import torch
from support.evaluation_toys import CLASSES, Colours, columns, run
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from fovtransforms.datasets import DataError
from fovtransforms.evaluation import IdleOptionWarning, Protocol, load_results

APGD = Protocol(budgets=(0.01, 0.03), steps=3)

FORMS = {
    "list": lambda images, labels: [(images, labels)],
    "generator": lambda images, labels: zip(images.split(5), labels.split(5), strict=True),
    "uint8": lambda images, labels: [((255 * images).round().byte(), labels[:, None])],
    "dicts": lambda images, labels: [{"image": images, "label": labels}],
}


@pytest.fixture(scope="module")
def expected(tinted, tmp_path_factory):
    return run(Colours(), tinted, APGD, tmp_path_factory.mktemp("samples"))


def outcomes(result):
    return {eps: records["correct"] for eps, records in columns(result).items()}


@pytest.mark.parametrize("form", FORMS)
def test_batches_give_the_folders_figures(form, expected, tinted_batch, tmp_path, device):
    result = run(Colours(), FORMS[form](*tinted_batch), APGD, tmp_path, device=device)
    assert outcomes(result) == outcomes(expected)
    assert (result.data["images"], result.findings) == (24, ())


def test_a_data_loaders_classes_are_matched_by_name(expected, tinted_folder, tmp_path):
    model = Colours()
    model.classes = CLASSES[::-1]
    model.register_forward_hook(lambda _, __, logits: logits.flip(1))
    photos = Subset(ImageFolder(tinted_folder, ToTensor()), range(24))
    loader = DataLoader(photos, batch_size=7, shuffle=True)
    result = run(model, loader, APGD, tmp_path)
    assert [result.accuracy(eps) for eps in (0, 0.03)] == [expected.accuracy(e) for e in (0, 0.03)]
    model.classes = ("cyan", "green", "red")
    with pytest.raises(DataError, match="such as blue"):
        run(model, loader, APGD, tmp_path)


def test_what_batches_cannot_do_is_said(tinted_batch, tmp_path):
    images, labels = tinted_batch
    with pytest.raises(ValueError, match="normalised"):
        run(Colours(), [(4 * images - 2, labels)], Protocol(), tmp_path)
    with pytest.raises(ValueError, match="has -1"):
        run(Colours(), [(images, labels - 1)], Protocol(), tmp_path)
    with pytest.raises(DataError, match="only once"):
        run(Colours(), iter([]), Protocol(), tmp_path)
    with pytest.raises(ValueError, match="not its batches"):
        run(Colours(), [tinted_batch], Protocol(corruption="fog", severity=1), tmp_path)
    with pytest.warns(IdleOptionWarning, match="size=16"):
        run(Colours(), [tinted_batch], Protocol(size=16), tmp_path)


SCRIPT = """
import sys, pytest, torch
from support.evaluation_toys import Colours, run
from fovtransforms.evaluation import Protocol
from fovtransforms.training import join_ranks

images, labels = torch.load(sys.argv[1] + "/batch.pt")
with join_ranks("cpu"):
    batches = list(zip(images.split(5), labels.split(5)))
    run(Colours(), batches, Protocol(budgets=(0.01, 0.03), steps=3), sys.argv[1])
    normed = torch.nn.Sequential(torch.nn.BatchNorm2d(3), Colours())  # whose buffers DDP broadcasts
    parallel = torch.nn.parallel.DistributedDataParallel(normed)
    run(parallel, batches, Protocol(budgets=(0.01,), steps=1), sys.argv[1] + "/parallel")
    with pytest.raises(ValueError, match="no DistributedSampler"):
        run(Colours(), batches[torch.distributed.get_rank() :: 2], Protocol(), sys.argv[1])
"""


@pytest.mark.slow
def test_two_ranks_count_each_image_once_or_refuse(expected, tinted_batch, tmp_path, request):
    torch.save(tinted_batch, tmp_path / "batch.pt")
    tests = str(request.config.rootpath / "tests")
    (tmp_path / "job.py").write_text(f"import sys; sys.path.insert(0, {tests!r})\n{SCRIPT}")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    start([*launch, tmp_path / "job.py", tmp_path], check=True, timeout=600)
    [result] = load_results(tmp_path)
    assert outcomes(result) == outcomes(expected)
