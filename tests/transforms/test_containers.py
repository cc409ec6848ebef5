"""Every transform, through every container and input type."""

import copy
import io
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from support.catalogue import (
    FACTORIES,
    PHOTOMETRIC,
    VIEWS,
    OnTensors,
    boxes,
    photographs,
    seeded,
    tensor_arguments,
)
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import fovtransforms as fov


@pytest.fixture(params=FACTORIES)
def name(request):
    return request.param


@pytest.fixture
def transform(name):
    return FACTORIES[name]()


def test_the_catalogue_is_whole():
    exported = {name for name in fov.__all__ if name[0].isupper()}
    assert {name.split(",")[0] for name in FACTORIES} == exported


@pytest.mark.parametrize(
    "compose", [v1.Compose, v2.Compose, lambda steps: torch.nn.Sequential(*steps)]
)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_type_gives_the_same_pixels(name, transform, device, compose, channels):
    pipeline = compose([transform])
    pixels = (photographs(channels=channels, device=device) * 255).byte()
    expected = seeded(transform, pixels / 255)
    assert expected.shape[:-2] == ((VIEWS[name], channels) if name in VIEWS else (channels,))
    for dtype, atol in ((torch.float64, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2)):
        result = seeded(pipeline, (pixels / 255).to(dtype))
        assert result.dtype == dtype
        torch.testing.assert_close(result.float(), expected, atol=atol, rtol=0)

    levels = seeded(pipeline, pixels)
    assert (levels.dtype, levels.device) == (torch.uint8, pixels.device)
    assert (levels - 255 * expected.clamp(0, 1)).abs().max() < 0.501
    wrapped = seeded(pipeline, tv_tensors.Image(pixels))
    assert type(wrapped) is tv_tensors.Image
    assert torch.equal(wrapped, levels)

    image = v2.functional.to_pil_image(pixels)
    results = seeded(pipeline, image) if name in VIEWS else [seeded(pipeline, image)]
    assert {result.mode for result in results} == {image.mode}
    stack = torch.stack([v2.functional.pil_to_tensor(result) for result in results])
    assert torch.equal(stack.squeeze(0), seeded(pipeline, pixels.cpu()))


@pytest.mark.parametrize("batch", [(0,), (3,), (2, 2)])
def test_batches_keep_their_shape_and_memory_format(transform, device, batch):
    images = photographs(*batch, device=device)
    result = seeded(transform, images)
    assert result.shape[: len(batch)] == batch
    assert result.is_contiguous()
    packed = seeded(transform, images.movedim(-3, -1).contiguous().movedim(-1, -3))
    assert packed.movedim(-3, -1).is_contiguous()
    torch.testing.assert_close(packed, result)


def test_images_draw_apart_and_frames_together(name, transform, device):
    copies = photographs(device=device).expand(2, 4, -1, -1, -1)
    is_random = not torch.equal(transform(copies), transform(copies))
    assert is_random == (
        name
        not in (
            "RBlur, fixed",
            "Foveate, literal",
            "RWarp, published",
            "UniformBlur",
            "Grey",
            "AffineViews",
        )
    )
    assert (len(transform(copies[0]).unique(dim=0)) > 1) == is_random
    videos = v2.Compose([transform])(tv_tensors.Video(copies))
    assert type(videos) is tv_tensors.Video
    assert len(videos.flatten(0, 1).unique(dim=0)) == (2 if is_random else 1)
    assert len(videos[0].unique(dim=0)) == 1


def test_labels_pass_and_the_images_of_a_sample_share_a_draw(transform):
    image, label = tv_tensors.Image(photographs()), torch.tensor([3, 4])
    sample = {"label": label, "pair": (image, image), "name": "cat", "scores": np.ones(3)}
    result = v2.Compose([transform])(sample)
    assert all(result[key] is sample[key] for key in ("label", "name", "scores"))
    assert torch.equal(*result["pair"])
    assert seeded(transform, photographs(), label)[1] is label


@pytest.mark.parametrize("name", PHOTOMETRIC)
def test_annotations_pass_a_photometric_transform_untouched(transform):
    size = 26, 32
    annotations = [
        tv_tensors.Mask(torch.ones(size)),
        boxes([[1, 2, 8, 9]], size),
        tv_tensors.KeyPoints([[3, 4]], canvas_size=size),
    ]
    _, *results = v2.Compose([transform])(photographs(), *annotations)
    assert all(a is b for a, b in zip(results, annotations, strict=True))


@pytest.mark.parametrize(
    "sample",
    [
        [np.zeros((9, 9, 3))],
        [np.zeros((9, 9)), torch.tensor(1)],
        [PIL.Image.new("L", (9, 9)), np.zeros((9, 9))],
    ],
)
def test_numpy_images_are_refused(transform, sample):
    with pytest.raises(TypeError, match=r"NumPy array of shape \[9, 9.*ToImage"):
        v2.Compose([transform])(*sample)


def test_pickles_and_copies(transform):
    images = photographs(2)
    for clone in (pickle.loads(pickle.dumps(transform)), copy.deepcopy(transform)):
        assert repr(clone) == repr(transform)
        assert torch.equal(seeded(clone, images), seeded(transform, images))


@pytest.mark.parametrize("scripted", [False, True])
def test_autocast_changes_nothing(transform, device, scripted):
    function = torch.jit.script(transform) if scripted else OnTensors(transform)
    images = photographs(2, size=(26, 301), device=device)
    arguments = tensor_arguments(transform, images) if scripted else [images]
    expected = seeded(OnTensors(transform), images)
    with torch.autocast(device, torch.bfloat16):
        for _ in range(3):  # TorchScript optimises after profiling
            torch.testing.assert_close(seeded(function, *arguments), expected)


def assert_same_values_and_gradients(function, transform, images):
    found = []
    for call in (function, OnTensors(transform)):
        leaf = images.clone().requires_grad_()
        result = seeded(call, leaf)
        found.append([result, torch.autograd.grad(result.square().sum(), leaf)[0]])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-5)


def test_scripts_saves_and_loads_for_any_size(transform, device):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(transform), file)
    file.seek(0)
    loaded = torch.jit.load(file, map_location=device)
    for images in (photographs(2), photographs(channels=1, size=(41, 19)).double()):
        assert_same_values_and_gradients(
            lambda x: loaded(*tensor_arguments(transform, x)), transform, images.to(device)
        )
    assert isinstance(transform(photographs(), 1), tuple), "scripting must leave the original whole"


@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_compiles_as_one_graph(transform, device, compiler):
    torch.compiler.reset()
    transform = transform.to(device)
    compiled = torch.compile(OnTensors(transform), fullgraph=True, backend=compiler)
    with torch._inductor.config.patch(fallback_random=True):
        for images in (photographs(2), photographs(3, size=(21, 40))):
            assert_same_values_and_gradients(compiled, transform, images.to(device))


def test_exports_with_any_batch(transform, device):
    transform, dynamic = transform.to(device), [{0: torch.export.Dim("batch", max=1024)}]
    example = (photographs(2, device=device),)
    program = torch.export.export(OnTensors(transform), example, dynamic_shapes=dynamic)
    assert_same_values_and_gradients(program.module(), transform, photographs(5, device=device))


@pytest.mark.parametrize("example", [(40, 40), pytest.param((40, 56), marks=pytest.mark.slow)])
def test_random_fixations_export_for_squares_and_oblongs_alike(example):
    sizes = [{dim: torch.export.Dim(f"side{dim}", min=8, max=999) for dim in (1, 2)}]
    transform = OnTensors(fov.RBlur())
    program = torch.export.export(transform, (torch.rand(3, *example),), dynamic_shapes=sizes)
    for images in (torch.rand(3, 48, 48), torch.rand(3, 30, 50)):
        assert_same_values_and_gradients(program.module(), fov.RBlur(), images)


def test_takes_six_leading_dimensions(transform):
    images = photographs(2)
    nested = seeded(OnTensors(transform), images[:, None, None, None, None, None])
    torch.testing.assert_close(nested.flatten(0, 5), seeded(OnTensors(transform), images))


def test_a_call_on_meta_tensors_keeps_the_buffers():
    transform, image = (
        fov.RBlur("center", 0, noise_pattern=torch.rand(3, 9, 9)),
        torch.rand(3, 9, 9),
    )
    expected = transform(image)
    assert transform(image.to("meta")).shape == image.shape
    assert torch.equal(transform(image), expected)


def test_never_waits_for_a_gpu_and_backward_can_be_deterministic(transform, gpu):
    images = photographs(2, device=gpu).requires_grad_()
    function = OnTensors(transform)
    function(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = function(images)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (
            torch.autograd.grad(result, images, result, retain_graph=True)[0] for _ in range(2)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first, second)


class EveryTransform(torch.utils.data.Dataset):
    def __init__(self):
        self.image = v2.functional.to_pil_image(photographs(size=(140, 150)))
        self.transforms = [v2.Compose([make(), v2.PILToTensor()]) for make in FACTORIES.values()]

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return [transform(self.image) for transform in self.transforms]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_draw_apart_and_repeat_by_seed(start):
    data = EveryTransform()
    fov.RBlur()(photographs(8, size=(140, 150)))  # a thread pool must not hang the fork

    def load(start):
        loader = DataLoader(data, None, num_workers=2, multiprocessing_context=start, timeout=300)
        return list(loader)

    samples = seeded(load, start)
    assert len(torch.stack([sample[0] for sample in samples]).unique(dim=0)) == 4
    torch.testing.assert_close(samples, seeded(load, "fork"))
