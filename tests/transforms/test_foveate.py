"""Foveate against its sources' figures, and against gratings measured through it."""

import io
import math

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.catalogue import OnTensors
from support.strategies import random

from fovtransforms import Foveate
from fovtransforms import functional as F

MONITOR = {"screen_diagonal": 24 * 2.54, "distance": 57.0}
MODELS = ["geisler-perry", "perry-geisler", "watson", "watson-left", "linear"]
HALF_AMPLITUDE = 0.18739  # σ in degrees that halves a grating of one cycle a degree

# Cycles per degree: Geisler-Perry; Watson's temporal, superior, nasal and inferior; Guenter.
CUTOFFS = {
    0: (39.23, 65.37, 65.37, 65.37, 65.37, 48.00),
    2: (20.99, 23.15, 22.23, 23.97, 21.46, 15.42),
    5: (12.36, 12.64, 11.38, 13.09, 10.69, 7.64),
    10: (7.34, 7.97, 6.49, 7.56, 5.83, 4.15),
    20: (4.05, 4.95, 3.52, 3.61, 2.94, 2.17),
    40: (2.13, 2.59, 1.61, 1.33, 1.26, 1.11),
}


def sigma_of(size, fixation, **options):
    return Foveate(**options).sigma(torch.empty(1, *size), fixation)


def eccentricities(size, fixation, **geometry):
    """Read back from σ, under a curve whose period in degrees is the eccentricity plus one."""
    rising = sigma_of(size, fixation, acuity=[(0, 1), (180, 1 / 181)], **geometry)
    return rising / sigma_of(size, fixation, acuity=[(0, 1)], **geometry) - 1


def test_a_monitor_and_a_camera_have_their_published_scales():
    assert F.pixels_per_degree(1080, 1920, **MONITOR) == pytest.approx(35.95, abs=0.005)
    assert F.pixels_per_degree(1080, 1920, field_of_view=49.98) == pytest.approx(35.95, abs=0.005)
    neon = F.pixels_per_degree(1200, 1600, field_of_view=103, projection="equidistant")
    assert neon == pytest.approx(15.53, abs=0.005)


def test_eccentricity_is_the_angle_between_rays(device):
    size, centre, side = (2, 1920), (960, 0.5), (0, 0.5)
    pinhole, constant = {"field_of_view": 49.98}, {"pixels_per_degree": 35.95}
    assert eccentricities(size, centre, **pinhole)[0, -1] == pytest.approx(24.99, abs=0.02)
    assert eccentricities(size, side, **pinhole)[0, -1] == pytest.approx(49.98, abs=0.02)
    assert eccentricities(size, centre, **constant)[0, -1] == pytest.approx(26.70, abs=0.02)

    y, x = np.indices((40, 60)) + 0.5
    rays = np.stack([x - 30, y - 20, np.full_like(x, 30 / math.tan(math.radians(75)))], -1)
    rays /= np.linalg.norm(rays, axis=-1, keepdims=True)
    expected = np.degrees(np.arccos((rays @ rays[5, 52]).clip(max=1)))
    assert (
        np.abs(eccentricities((40, 60), (52.5, 5.5), field_of_view=150).numpy() - expected).max()
        < 1e-3
    )


def test_a_degree_covers_more_pixels_off_a_screens_axis():
    sigma = sigma_of((2, 1920), (0, 0), acuity=[(0, 1)], field_of_view=50)[0]
    assert sigma[-1] / sigma[960] == pytest.approx(math.sqrt(1.217 * 1.103), abs=2e-3)


@pytest.mark.parametrize("eccentricity", CUTOFFS)
def test_the_models_have_their_published_cutoffs(eccentricity):
    ways = ["right", "up", "left", "down"]
    found = [
        F.acuity_cutoff(eccentricity),
        *(F.acuity_cutoff(eccentricity, "watson", way) for way in ways),
        F.acuity_cutoff(eccentricity, "linear"),
    ]
    assert found == pytest.approx(CUTOFFS[eccentricity], abs=0.0051)
    assert F.acuity_cutoff(eccentricity, "watson-left", "left") == found[1]
    relative = F.acuity_cutoff(eccentricity, "perry-geisler", pixels_per_degree=35.95)
    assert found[0] / relative == pytest.approx(39.23 / 17.98, rel=1e-3)


def test_sigma_follows_the_published_table():
    table = {0: 0.172, 2: 0.321, 5: 0.545, 10: 0.918, 20: 1.665, 40: 3.158}
    for degrees, expected in table.items():
        sigma = sigma_of((1, 1), (0.5 - 35.95 * degrees, 0.5), pixels_per_degree=35.95)
        assert sigma.item() == pytest.approx(expected, abs=6e-4)


def test_watsons_meridians_lie_in_the_visual_field_and_blend_between():
    sigma = sigma_of((181, 181), (90.5, 90.5), pixels_per_degree=1, acuity="watson")
    arms = sigma[90, 90:], sigma[:91, 90].flip(0), sigma[90, :91].flip(0), sigma[90:, 90]
    for way, arm in zip(["right", "up", "left", "down"], arms, strict=True):
        expected = [HALF_AMPLITUDE / F.acuity_cutoff(e, "watson", way) for e in range(91)]
        assert arm.tolist() == pytest.approx(expected, rel=3e-3)
    left, down = sigma[90, 70], sigma[110, 90]
    assert sigma[90 + 16, 90 - 12] == pytest.approx(math.hypot(0.6 * left, 0.8 * down), rel=1e-5)


@pytest.mark.parametrize("acuity", MODELS)
@pytest.mark.parametrize(("gain", "strength"), [(0.5, 1), (0.8, 1), (0.5, 3)])
def test_gratings_at_the_cutoff_keep_the_promised_gain(device, acuity, gain, strength):
    scale, x = 60, torch.arange(2500)
    for degrees in (5, 10, 20, 40):
        cycles = F.acuity_cutoff(degrees, acuity, "right", scale) / scale / strength
        grating = 0.5 + 0.5 * torch.cos(2 * math.pi * cycles * (x - degrees * scale))
        seen = F.foveate(
            grating[None, None].to(device), (0.5, 0.5), scale, acuity, strength, gain=gain
        )
        # Under 0.6 pixel the blur has a Gaussian's variance, but too few samples for its shape.
        coarse = math.sqrt(-0.5 * math.log(gain)) / math.pi / cycles > 0.6
        measured = 2 * seen[0, 0, degrees * scale].item() - 1
        assert measured == pytest.approx(gain, abs=0.01 if coarse else 0.02)


@given(
    size=st.tuples(st.integers(1, 150), st.integers(1, 150)),
    place=st.tuples(st.floats(0, 0.999), st.floats(0, 0.999)),
    acuity=st.sampled_from(MODELS),
)
def test_by_default_the_fixated_pixel_is_unchanged(device, size, place, acuity):
    image, x, y = random(3, *size).to(device), place[0] * size[1], place[1] * size[0]
    seen = F.foveate(image, (x, y), acuity=acuity)
    assert torch.equal(seen[:, int(y), int(x)], image[:, int(y), int(x)])


@pytest.mark.parametrize("size", [(28, 28), (224, 224), (1080, 1920)])
@pytest.mark.parametrize("acuity", MODELS)
def test_by_default_the_periphery_is_plainly_blurred(size, acuity):
    image = random(1, *size)
    seen = Foveate("center", acuity=acuity)(image)
    assert seen[..., [0, 1, -2, -1]].std() < 0.6 * image.std()
    sigma = sigma_of(size, (size[1] / 2, size[0] / 2), acuity=acuity)
    assert sigma[0, 0] / (math.hypot(*size) / 2) == pytest.approx(0.05, rel=0.3)


def test_a_curve_may_be_pairs_an_array_or_a_function():
    def sigma(acuity):
        return sigma_of((30, 90), (3, 4), pixels_per_degree=2, acuity=acuity)

    pairs = [(e, F.acuity_cutoff(e)) for e in (0, 7, 60)]
    for own in (pairs, np.array(pairs), torch.tensor(pairs), F.acuity_cutoff):
        torch.testing.assert_close(sigma(own), sigma("geisler-perry"))
    held = sigma([(10, 2), (20, 1)])[4] / (2 * HALF_AMPLITUDE)
    assert held[[3, 15, 50, 89]].tolist() == pytest.approx([0.5, 0.5, 1, 1], rel=1e-4)


@pytest.mark.parametrize("geometry", [{"pixels_per_degree": 2}, {"field_of_view": 40}])
def test_a_map_is_upright_and_moves_with_the_gaze(geometry):
    y, x = torch.meshgrid(torch.arange(-200, 201) / 5, torch.arange(-300, 301) / 5, indexing="ij")
    cutoffs = 39.235 * 2.3 / (torch.hypot(x, y) + 2.3)
    cutoffs[(x > 0) & (y < 0)] /= 2
    options = {"size": (50, 70), "fixation": (30, 20), **geometry}
    ratio = sigma_of(acuity_map=cutoffs, map_degrees=601 / 5, **options) / sigma_of(**options)
    assert ratio[8:19, 31:45].numpy() == pytest.approx(2, rel=0.01)
    assert ratio[21:].numpy() == pytest.approx(1, rel=0.01)
    assert ratio[:, :29].numpy() == pytest.approx(1, rel=0.01)
    lost = sigma_of(acuity_map=cutoffs, tunnel=9, **options)
    assert lost[-1, -1] == pytest.approx(sigma_of(tunnel=9, **options)[-1, -1])


def test_a_scotoma_and_a_tunnel_lose_their_fields():
    def along(**options):
        return sigma_of((1, 400), (0.5, 0.5), pixels_per_degree=10, **options)[0]

    normal, scotoma, tunnel = along(), along(scotoma=5), along(tunnel=10)
    assert scotoma[:41].numpy() == pytest.approx(20)
    assert tunnel[110:].numpy() == pytest.approx(20)
    torch.testing.assert_close(scotoma[50:], normal[50:])
    torch.testing.assert_close(tunnel[:101], normal[:101])


@pytest.mark.parametrize("options", [{}, {"acuity_map": random(5, 7), "field_of_view": 50}])
def test_merged_fixations_give_each_pixel_its_best_view(device, options):
    images, fixations = random(2, 3, 40, 50).to(device), random(2, 4, 2) * 40
    transform = Foveate(**options)
    least = transform.sigma(images[:, None], fixations).amin(1)
    expected = F.variable_blur(images, least)
    torch.testing.assert_close(transform.merged(images, fixations), expected)
    torch.testing.assert_close(F.foveate(images, fixations, merge=True, **options), expected)
    picture = PIL.Image.new("RGB", (50, 40))
    assert transform.merged(picture, [(3, 4), (20, 30)]).size == picture.size


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"acuity": "watson"},
        {"acuity": "watson", "field_of_view": 100, "scotoma": 8},
        {"acuity_map": random(5, 7), "field_of_view": 50},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_gradients_are_finite_everywhere(device, options, dtype):
    places = [(5.5, 3.5), (5.0, 3.0), (0.0, 0.0), (-400.0, 9.0), (3e38, -3e38)]
    fixations = torch.tensor(places, device=device, requires_grad=True)
    strength = torch.tensor([[0.0], [1.0], [3e38]], device=device, requires_grad=True)
    seen = F.foveate(random(3, 9, 12).to(device, dtype), fixations, strength=strength, **options)
    seen.square().sum().backward()
    for values in (seen, fixations.grad, strength.grad):
        assert values.isfinite().all()


@pytest.mark.parametrize("options", [{}, {"acuity": "watson", "field_of_view": 90, "strength": 20}])
def test_descent_recovers_the_fixation_from_a_pixels_centre(device, options):
    image, truth = random(3, 48, 64).to(device), torch.tensor([47.3, 12.8], device=device)
    target = F.foveate(image, truth, **options)
    fixation = torch.tensor([20.5, 30.5], device=device, requires_grad=True)
    optimiser = torch.optim.Adam([fixation], 1.0, betas=(0.8, 0.99))
    for _ in range(200):
        optimiser.zero_grad()
        (F.foveate(image, fixation, **options) - target).square().sum().backward()
        optimiser.step()
    assert (fixation - truth).norm() < 0.05


def test_parameters_are_learned_and_tensors_saved():
    strength, cutoffs = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(random(3, 3) + 0.1)
    transform = Foveate(strength=strength, acuity_map=cutoffs, field_of_view=40)
    transform(random(3, 20, 20)).square().sum().backward()
    assert [parameter.grad.any() for parameter in transform.parameters()] == [True, True]
    assert list(Foveate(strength=torch.ones(2)).state_dict()) == ["strength"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"acuity": [(0, 9), (20, 0.3)], "tunnel": 12, **MONITOR},
        {"acuity_map": random(5, 7), "pixels_per_degree": 2, "strength": torch.tensor(2.0)},
    ],
)
def test_every_option_survives_scripting(options):
    images, fixations, file = random(3, 20, 30), random(4, 2) * 20, io.BytesIO()
    transform = Foveate(**options)
    torch.jit.save(torch.jit.script(transform), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    for method in ("at", "merged", "sigma"):
        expected = getattr(transform, method)(images, fixations)
        torch.testing.assert_close(getattr(loaded, method)(images, fixations), expected)
    assert torch.equal(torch.jit.script(F.foveate)(images, fixations), F.foveate(images, fixations))


@pytest.mark.parametrize("options", [{}, MONITOR])
def test_an_exported_graph_takes_any_size(options):
    sizes = [{dim: torch.export.Dim(f"side{dim}", min=8, max=999) for dim in (1, 2)}]
    transform = Foveate("center", **options)
    program = torch.export.export(OnTensors(transform), (random(3, 40, 56),), dynamic_shapes=sizes)
    for images in (random(3, 9, 9), random(3, 300, 50)):
        torch.testing.assert_close(program.module()(images), transform(images))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"acuity": "watsons"}, "acuity must be"),
        ({"acuity": [(0, 30)]}, "needs pixels_per_degree"),
        ({"acuity": [(5, 30), (5, 20)], "field_of_view": 9}, "must rise"),
        ({"acuity": [(0, 0)], "field_of_view": 9}, "cycles must be"),
        ({"acuity_map": torch.ones(3, 3)}, "acuity_map needs"),
        ({"acuity_map": torch.ones(3), "field_of_view": 9}, r"\[h, w\]"),
        ({"acuity_map": torch.tensor([[1, math.nan]]), "field_of_view": 9}, "negative or NaN"),
        ({"acuity_map": torch.tensor([[1, -1]]), "field_of_view": 9}, "negative or NaN"),
        ({"pixels_per_degree": 0}, "pixels_per_degree must be from"),
        ({"pixels_per_degree": 30, "field_of_view": 50}, "only one"),
        ({"screen_diagonal": 24}, "both screen_diagonal and distance"),
        ({"field_of_view": 180}, "under 180"),
        ({"field_of_view": 50, "projection": "fisheye"}, "projection must be"),
        ({"strength": -1}, "strength must be finite and not negative"),
        ({"scotoma": math.nan}, "scotoma must be positive"),
        ({"gain": 1}, "gain must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Foveate(**options)
    with pytest.raises(ValueError, match=message):
        F.foveate(torch.rand(3, 8, 8), (2, 2), **options)
