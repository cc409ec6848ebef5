import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support.active_models import small_falcon
from torch import nn
from torchvision.transforms.functional import pil_to_tensor, to_tensor

from fovtransforms import demo, evaluation, models
from fovtransforms.cli import main

CLASSES = "ant", "bee", "cow"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Parts of a photograph, of many shapes and three formats."""
    root, random, whole = tmp_path_factory.mktemp("p"), np.random.default_rng(0), demo.photograph()
    for index in range(24):
        left, top, width, height = random.integers(40, 120, 4)
        (root / CLASSES[index % 3]).mkdir(exist_ok=True)
        suffix = ("jpg", "png", "webp", "jpg")[index % 4]
        part = whole.crop((left, top, left + width, top + height))
        part.save(root / CLASSES[index % 3] / f"{index:02}.{suffix}")
    return root


def files_in(folder):
    return sorted(folder.glob("*/*"))


def sensitive(photos, **fields):
    """A classifier that uses every class, and whose answers change with any change of crop."""
    head = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 3), nn.BatchNorm1d(3, momentum=1))
    model = models.Classifier(models.ClassifierConfig(CLASSES, size=16, **fields), backbone=head)
    model(models.prepare_images(model, files_in(photos)))
    return model.eval()


@pytest.mark.parametrize(
    "fields",
    [
        {"front_end": "rblur", "noise_std": 0.1},
        {"preset": "margin"},
        {"preset": "squash", "crop_ratio": 0.7, "interpolation": "bicubic"},
    ],
)
def test_files_one_by_one_get_the_answers_that_evaluation_scores(photos, fields, tmp_path):
    model = sensitive(photos, **fields)
    answers = [models.predict(model, path).names[0] for path in files_in(photos)]
    result = evaluation.evaluate(model, photos, evaluation.Protocol(), tmp_path, workers=0)
    assert answers == [CLASSES[label] for label in result.records["prediction"]]
    assert set(answers) == set(CLASSES)


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
def test_a_bare_timm_model_gets_timms_own_preprocessing(name):
    network, photograph = timm.create_model(name).train(), demo.photograph().resize((300, 220))
    probabilities = models.predict(network, photograph).probabilities
    assert network.training
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network.eval()(transform(photograph)[None]).softmax(1)
    torch.testing.assert_close(probabilities, expected, atol=0, rtol=2e-3)


def test_every_kind_of_image_gives_the_same_crop(photos, tmp_path):
    model, picture = sensitive(photos), demo.photograph().resize((60, 40))
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    picture.transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "a.png", exif=exif)
    with Image.open(turned) as opened:
        kinds = [turned, str(turned), opened, picture.convert("RGBA")]
        crops = models.prepare_images(model, [*kinds, pil_to_tensor(picture), to_tensor(picture)])
    assert torch.equal(crops, models.prepare_images(model, picture).expand(6, 3, 16, 16))
    assert models.prepare_images(model, torch.rand(2, 3, 20, 30)).shape == (2, 3, 16, 16)


def test_batches_of_any_size_agree_on_any_device(photos, device):
    model = sensitive(photos)
    whole = models.predict(model, files_in(photos))
    parts = models.predict(model.to(device), iter(files_in(photos)), batch_size=5)
    torch.testing.assert_close(parts.probabilities, whole.probabilities, atol=1e-3, rtol=0)


def test_bad_images_and_models_are_refused(photos):
    model = sensitive(photos)
    for image, error, reason in [
        (photos / "absent.jpg", ValueError, r"absent\.jpg: No such file"),
        (np.zeros((8, 8, 3), np.uint8), TypeError, "fromarray"),
        (torch.randn(3, 8, 8), ValueError, "normalises for itself"),
        (torch.rand(8, 8, 3), ValueError, r"\[3, H, W\]"),
        ([], ValueError, "no images"),
    ]:
        with pytest.raises(error, match=reason):
            models.predict(model, image)
    model.backbone[1].bias.data[0] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        models.predict(model, demo.photograph())


@pytest.mark.parametrize("backbone", ["mixer-1-8", "vit-1-8", "test_vit"])
def test_the_advice_for_a_wrong_size_works(backbone):
    model = models.Classifier(models.ClassifierConfig(CLASSES, backbone, 32)).eval()
    images = torch.rand(2, 3, 50, 70)
    with pytest.raises(ValueError, match=r"32x32 pixels, not 50x70\. models\.prepare_images"):
        model(images)
    assert model(models.prepare_images(model, images)).shape == (2, 3)


def test_the_command_prints_a_line_for_each_image_and_goes_on(photos, tmp_path, capsys):
    model = models.Classifier(models.ClassifierConfig(CLASSES, "wideresnet-10-0.25", 16)).eval()
    models.save(model, tmp_path / "run" / "best.pt")
    (tmp_path / "text.jpg").write_text("not a picture")
    demo.photograph().save(odd := tmp_path / "a\tb\n.png")
    words = [tmp_path / "run", tmp_path / "text.jpg", odd, photos, "--top", 2, "--device", "cpu"]
    assert main(["predict", *map(str, words), "--batch-size", "7"]) == 1

    out, err = capsys.readouterr()
    assert "text.jpg: not an image" in err
    paths, names, first, _, second = zip(*(r.split("\t") for r in out.splitlines()), strict=True)
    assert paths == (rf"{tmp_path}/a\tb\n.png", *map(str, files_in(photos)))
    expected = models.predict(model, [odd, *files_in(photos)])
    assert list(names) == expected.names
    shown = torch.tensor([list(map(float, column)) for column in (first, second)]).T
    torch.testing.assert_close(shown, expected.probabilities.topk(2).values, atol=1e-4, rtol=0)


def test_the_command_takes_active_models_but_no_gaze_model(photos, tmp_path, capsys):
    models.save(small_falcon(), tmp_path / "falcon.pt")
    assert main(["predict", str(tmp_path / "falcon.pt"), str(photos / "ant")]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 8
    trunk = models.ClassifierConfig(CLASSES, "xresnet-10-0.125", 32)
    models.save(models.GazeModel(models.GazeConfig(trunk)), tmp_path / "gaze.pt")
    assert main(["predict", str(tmp_path / "gaze.pt"), str(photos)]) == 2
    assert "not a classifier" in capsys.readouterr().err
