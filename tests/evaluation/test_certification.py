import pytest
import torch
from scipy import stats
from support.evaluation_toys import Colours, run
from torch import nn

from fovtransforms.evaluation import Protocol, certify


def halves():
    """Class 1 if the mean of four pixels is over 0.5, so the true radius is 2 |mean − 0.5|."""
    linear = nn.Linear(4, 2).requires_grad_(False)
    linear.weight.copy_(torch.tensor([[0.0], [1.0]]))
    linear.bias.copy_(torch.tensor([0.0, -2.0]))
    return nn.Sequential(nn.Flatten(), linear)


def flat(*levels):
    return torch.tensor(levels)[:, None, None, None].expand(-1, 1, 2, 2)


def test_comes_close_to_a_linear_models_radius_and_never_exceeds_it(device):
    # Any nearer the boundary, the 100 draws that pick a class would sometimes pick the other.
    levels = torch.tensor([0.25, 0.3, 0.4, 0.44, 0.56, 0.6, 0.7, 0.75])
    model, images = halves().to(device), flat(*levels).to(device)
    predictions, radii = certify(model, images, 0.25, batch_size=30_000)
    shortfall = 2 * (levels - 0.5).abs() - radii.cpu()
    assert predictions.tolist() == (levels > 0.5).tolist()
    assert 0 < shortfall.min() <= shortfall.max() < 0.015


def test_exceeds_the_true_radius_no_more_often_than_alpha():
    radii = certify(halves(), flat(*[0.6] * 400), 0.25, 500, alpha=0.1, batch_size=500).radii
    assert 0.04 < (radii > 0.2).float().mean() < 0.14


def test_abstains_on_the_boundary_and_is_capped_far_from_it():
    predictions, radii = certify(halves(), flat(0.5, 1.0), 0.01, 1000)
    assert predictions.tolist() == [-1, 1]
    assert radii.tolist() == pytest.approx([0, 0.01 * stats.norm.ppf(0.001 ** (1 / 1000))])


def test_holds_one_batch_of_unclipped_draws_at_a_time():
    model, batches = halves().train(), []
    model.register_forward_pre_hook(lambda _, args: batches.append((len(args[0]), args[0].max())))
    certify(model, flat(1.0), 0.25, 1000, batch_size=64)
    sizes, peaks = zip(*batches, strict=True)
    assert (max(sizes), sum(sizes)) == (64, 1100)
    assert min(peaks) > 1
    assert model.training


def test_refuses_normalised_images():
    with pytest.raises(ValueError, match="normalised"):
        certify(halves(), flat(-1.0), 0.25)


def test_certified_accuracy_needs_the_right_class_and_the_radius(tinted, tmp_path):
    result = run(Colours(), tinted, Protocol(certify_sigma=0.25, certify_samples=60), tmp_path)
    records, largest = result.records, 0.25 * stats.norm.ppf(0.001 ** (1 / 60))
    assert records["radius"].max() == pytest.approx(largest)
    assert not records["correct"][records["prediction"] == -1].any()
    assert 1 > result.certified_accuracy(0).value == result.accuracy().value
    assert 0 < result.certified_accuracy(0.99 * largest).value < result.accuracy().value
    assert result.certified_accuracy(1.01 * largest).value == 0


class Known(nn.Module):
    """One pixel, and class 1 above 0.5: the true radius is the distance from there."""

    passes = 0

    def forward(self, images):
        self.passes += len(images)
        lead = images.flatten(1) - 0.5
        return torch.cat([-lead, lead], 1)


def at_radii(radii):
    return 0.5 + radii[:, None, None, None]


def test_a_wrong_class_takes_no_more_draws():
    model = Known()
    images, labels = at_radii(torch.tensor([0.2, -0.2])), torch.tensor([1, 1])
    found = certify(model, images, 0.1, 1000, labels=labels)
    assert model.passes == 1100 + 100
    assert found.predictions.tolist() == [1, 0]
    assert found.radii[0] > found.radii[1] == 0


def test_stopping_early_errs_no_more_often_than_alpha():
    # A radius just beyond the true one tempts it at every look.
    images, options = at_radii(torch.full([1500], 0.1)), {"alpha": 0.1, "batch_size": 4096}
    found = certify(Known(), images, 0.1, 4096, radii=[0.1001], **options)
    assert 0 < (found.radii > 0.1).float().mean() <= 0.1


SIGMA = 0.08


def certify_each(model, **options):
    # A third of the images are wrong, and the right ones lie up to 5σ from the boundary.
    found = []
    for seed, image in enumerate(at_radii(SIGMA * torch.linspace(-2.5, 5, 600))):
        torch.manual_seed(seed)  # so that every way picks the same class near the boundary
        found.append(certify(model, image[None], SIGMA, batch_size=100_000, **options))
    return [torch.cat(column) for column in zip(*found, strict=True)]


@pytest.fixture(scope="module")
def full_count():
    model = Known()
    return model, certify_each(model)


@pytest.mark.parametrize(("sigmas", "share"), [((1, 2, 3, 3.7), 1 / 3), ((0.5, 1, 1.5, 2), 1 / 10)])
def test_stopping_early_certifies_as_many_in_a_share_of_the_passes(sigmas, share, full_count):
    (full, whole), early = full_count, Known()
    radii = [0, *(SIGMA * times for times in sigmas)]
    soon = certify_each(early, labels=torch.tensor([1]), radii=radii)
    assert early.passes <= share * full.passes
    for radius in radii:
        before, after = (((p == 1) & (r >= radius)).float().mean() for p, r in (whole, soon))
        assert abs(after - before) <= 0.005 + 1e-6


def test_only_the_radii_that_were_decided_are_reported(tinted, tmp_path):
    protocol = Protocol(certify_sigma=0.25, certify_samples=300, certify_radii=(0.1,))
    result = run(Colours(), tinted, protocol, tmp_path)
    assert result.certified_accuracy(0) >= result.certified_accuracy(0.1) > (0,)
    with pytest.raises(ValueError, match=r"Only the radii \[0.1\]"):
        result.certified_accuracy(0.2)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_logits_that_are_not_numbers_certify_nothing(fault):
    model = halves()
    model.register_forward_hook(lambda _, inputs, logits: logits.where(logits[:, 1:] < 1, fault))
    with pytest.raises(ValueError, match="NaN or infinite"):
        certify(model, flat(0.7), 0.25, 1000)
