import pytest
import torch
from torch import nn

from fovtransforms.attacks import fast_fgsm
from fovtransforms.models import Classifier
from fovtransforms.training import Classification, Engine, Options, paper_settings

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def make_engine(method="plain", backbone="mixer-1-16", device="cpu", **options):
    settings = paper_settings("ecoset10", method, backbone=backbone, size=32, classes="abc")
    torch.manual_seed(0)
    model = Classifier(settings.model)
    schedule = paper_settings("ecoset10", "plain").optimisation.build(model.parameters(), 1)
    objective = Classification(model, settings.eps)
    return Engine(objective, schedule, torch.device(device), Options(**options))


def make_batch(size=7, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (size, 3, 32, 32), dtype=torch.uint8, generator=generator)
    return images.to(device), torch.arange(size, device=device) % 3


@pytest.mark.parametrize("pieces", [3, 20])
def test_accumulating_uneven_pieces_takes_the_same_step(pieces):
    whole, cut = make_engine(), make_engine(accumulate=pieces)
    for _ in range(2):
        torch.testing.assert_close(cut.step(make_batch()), whole.step(make_batch()))
    torch.testing.assert_close(cut.model.state_dict(), whole.model.state_dict())


def test_scores_weigh_each_sample_once():
    engine, (images, labels) = make_engine(), make_batch()
    scores = engine.score([(images[:5], labels[:5]), (images[5:], labels[5:])])
    assert engine.model.training
    logits = engine.model.eval()(images)
    assert scores["accuracy"] == (logits.argmax(1) == labels).sum().item() / 7
    assert scores["loss"] == pytest.approx(nn.functional.cross_entropy(logits, labels).item())
    assert engine.score([]) == {}


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", ["rblur", "adversarial"])
def test_mixed_precision_follows_full_precision(method, precision, device):
    losses = {}
    for name in ("float32", precision):
        engine, batch = make_engine(method, device=device, precision=name), make_batch(7, device)
        losses[name] = [engine.step(batch).item() for _ in range(5)] + [
            engine.score([batch])["loss"]
        ]
    assert losses[precision] != losses["float32"]
    assert losses[precision] == pytest.approx(losses["float32"], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize("method", ["rblur", "adversarial"])
def test_a_compiled_model_trains_and_keeps_its_keys(method, device):
    engine = make_engine(method, "wideresnet-10-0.25", device, compile=True, precision="float32")
    batch = make_batch(7, device)
    losses = [engine.step(batch).item() for _ in range(30)]
    assert losses[-1] < 0.9 * losses[0]
    eager = make_engine(method, "wideresnet-10-0.25", device, precision="float32")
    eager.model.load_state_dict(engine.model.state_dict())
    assert engine.score([batch]) == pytest.approx(eager.score([batch]), abs=1e-2)


def test_the_fast_attack_steps_against_a_linear_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    images, eps = 0.1 + 0.8 * torch.rand(50, 3, 8, 8), 0.05
    attacked = fast_fgsm(model, images, torch.zeros(50, dtype=torch.int64), eps)
    uphill = (attacked - images).flatten(1) * (model[1].weight[1] - model[1].weight[0]).sign() / eps
    # A uniform start in [-1, 1] and a step of 1.25 end in [0.25, 1], at 1 five times in eight.
    assert [uphill.min().item(), uphill.max().item()] == pytest.approx([0.25, 1], abs=0.002)
    assert (uphill > 0.9999).float().mean().item() == pytest.approx(5 / 8, abs=0.02)


def test_the_fast_attack_stays_in_range_and_leaves_the_model_alone():
    model = make_engine(backbone="wideresnet-10-0.25").model
    model.backbone.layer1.eval()
    modes = [module.training for module in model.modules()]
    before = {name: value.clone() for name, value in model.state_dict().items()}
    images, labels = make_batch()
    attacked = fast_fgsm(model, images / 255, labels, 0.1)
    assert (attacked.min(), attacked.max()) == (0, 1)
    assert modes == [module.training for module in model.modules()]
    torch.testing.assert_close(dict(model.state_dict()), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    with pytest.raises(ValueError, match="out of range"):
        fast_fgsm(model, images / 255, labels, 8)


def test_adversarial_training_sees_only_attacked_images():
    engine, (images, labels), seen = make_engine("adversarial"), make_batch(), []
    engine.model.register_forward_pre_hook(lambda model, x: seen.append((model.training, x[0])))
    engine.step((images, labels))
    assert [training for training, _ in seen] == [False, True]
    assert (seen[1][1] - images / 255).abs().max().item() == pytest.approx(0.008, rel=1e-3)
