import math

import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import strategies
from support.strategies import DTYPES, assert_matches, random

from fovtransforms import RBlur, core
from fovtransforms import functional as F


def test_threefry_gives_its_authors_answer():
    counter = torch.tensor([0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344])
    key = torch.tensor([0xA4093822, 0x299F31D0, 0x082EFA98, 0xEC4E6C89])
    words = core.noise.threefry(list(counter), list(key))
    assert list(map(int, words)) == [0x4AA71D8F, 0x734738C2, 0x431FC6A8, 0xAE6DEBF1]


@given(data=st.data(), seed=st.integers(-(2**63), 2**63 - 1))
def test_kernels_equal_the_twin(backend, data, seed):
    images = data.draw(strategies.images(backend.device, DTYPES))
    expected = core.noise.twin(images, 0.2, torch.tensor(seed, device=backend.device))
    assert_matches(F.add_noise(images, 0.2, seed), expected)


def test_is_white_and_normal_into_its_tails(device):
    noise = F.add_noise(torch.zeros(3, 512, 512, device=device), 1.0, torch.arange(16)).cpu()
    error = noise.numel() ** -0.5
    assert abs(noise.double().mean()) < 4 * error
    assert abs(noise.double().var() - 1) < 4 * math.sqrt(2) * error
    assert scipy.stats.kstest(noise[0].flatten(), "norm").pvalue > 1e-3
    for deviations in (3, 4, 4.7):
        expected = noise.numel() * scipy.stats.norm.sf(deviations)
        for tail in (noise > deviations, noise < -deviations):
            assert abs(tail.sum() - expected) < 4 * math.sqrt(expected)
    for dim in range(4):  # seeds, channels, rows and columns
        for values in (noise, (noise**2 - 1) / math.sqrt(2)):
            assert abs((values * values.roll(1, dim)).double().mean()) < 4 * error


def test_rblur_fuses_the_same_noise_and_clamps_once(backend):
    images = (random(2, 3, 40, 37) * 255).to(backend.device, torch.uint8)
    transform = RBlur((9, 30), 1, noise_std=0.5, noise_seed=7)
    expected = F.rblur(F.add_noise(images / 255, 0.5, 7), (9, 30), 1)
    torch.testing.assert_close(transform(images / 255), expected, atol=1e-6, rtol=0)
    assert (transform(images) - 255 * expected.clamp(0, 1)).abs().max() < 0.501


def test_a_given_pattern_replaces_the_noise():
    images, pattern = (random(2, 4, 20, 23) * 255).byte(), torch.randn(1, 3, 20, 23)
    result = RBlur("center", 0, noise_pattern=pattern)(images)
    expected = F.rblur(images[:, :3] / 255 + pattern, (11.5, 10), 0)
    assert (result[:, :3] - 255 * expected.clamp(0, 1)).abs().max() < 0.501
    assert torch.equal(result[:, 3], images[:, 3])


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_repeats_only_under_the_same_seed(device, compiled):
    transform, images = RBlur("center", 0), torch.zeros(2, 3, 16, 16, device=device)

    def twice(images):
        return torch.cat([transform(images), transform(images)])

    twice = torch.compile(twice, fullgraph=True) if compiled else twice
    torch.manual_seed(1)
    first, second = twice(images), twice(images)
    assert len(torch.cat([first, second]).unique(dim=0)) == 8
    torch.manual_seed(1)
    assert torch.equal(twice(images), first)


def test_a_replayed_cuda_graph_draws_anew(gpu):
    transform, images = RBlur(), torch.zeros(2, 3, 64, 64, device=gpu)
    transform(images)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = transform(images)

    def replay(seed):
        torch.manual_seed(seed)
        replays = []
        for _ in range(2):
            graph.replay()
            replays.append(result.clone())
        return torch.cat(replays)

    first = replay(1)
    for field in range(1, 200):  # empties the cache of tables
        F.acuity_tables(field)
    assert len(first.unique(dim=0)) == 4
    assert torch.equal(replay(1), first)
