import pytest
import torch
from torch import nn

from fovtransforms.attacks import fast_fgsm
from fovtransforms.models import Classifier, load
from fovtransforms.training import (
    Classification,
    Engine,
    Optimisation,
    Options,
    paper_settings,
    train,
)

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


def test_soft_labels_score_as_their_likeliest_class():
    engine, (images, labels) = make_engine(), make_batch(3)  # as many samples as classes
    labels = engine.model.eval()(images).argmax(1)
    labels[0] = (labels[0] + 1) % 3
    soft = nn.functional.one_hot(labels, 3).float()
    assert engine.score([(images, soft)]) == pytest.approx(engine.score([(images, labels)]))


def test_a_measure_that_is_already_a_mean_is_refused():
    engine = make_engine()
    engine.objective.measure = lambda *_: {"error": torch.tensor(0.5)}
    with pytest.raises(ValueError, match=r"'error' needs a value for each of 7 samples"):
        engine.score([make_batch()])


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


def test_convolutions_are_tuned_in_a_step_alone():
    engine, tuned = make_engine(), []
    engine.model.register_forward_hook(lambda *_: tuned.append(torch.backends.cudnn.benchmark))
    engine.step(make_batch())
    engine.score([make_batch()])
    assert (tuned, torch.backends.cudnn.benchmark) == ([True, False], False)


def test_mixup_and_smoothing_give_the_cross_entropy_of_blended_targets():
    model, (images, labels), seen = (
        nn.Sequential(nn.Flatten(), nn.Linear(3072, 3)),
        make_batch(),
        [],
    )
    model.register_forward_hook(lambda _, inputs, logits: seen.extend([inputs[0], logits]))
    loss = Classification(model, label_smoothing=0.3, mixup=5.0)(images, labels)

    own, other = images / 255, images.roll(1, 0) / 255
    share = ((seen[0] - own) * (other - own)).sum() / (other - own).square().sum()
    assert 0.05 < share < 0.95
    torch.testing.assert_close(seen[0], (1 - share) * own + share * other)
    targets = nn.functional.one_hot(labels).float()
    targets = 0.7 * targets.lerp(targets.roll(1, 0), share) + 0.1
    torch.testing.assert_close(loss, -(targets * seen[1].log_softmax(1)).sum(1).mean())


def test_the_moving_average_is_what_is_validated_and_saved(tmp_path):
    plain = make_engine(backbone="wideresnet-10-0.25")
    engine = Engine(plain.objective, plain.schedule, plain.device, Options(tensorboard=False), 0.3)
    expected = {name: w.clone() for name, w in engine.model.state_dict().items()}

    def follow(step):
        decay = min(0.3, (1 + step) / (10 + step))
        for name, weight in engine.model.state_dict().items():
            averages = weight.is_floating_point()
            expected[name] = (
                decay * expected[name] + (1 - decay) * weight if averages else weight.clone()
            )

    batches = [make_batch()] * 3
    job = {"epochs": 2, "output": tmp_path, "settings": {}, "keep_best": False}
    results = train(engine, batches, validation=batches, after_step=follow, **job)
    saved = load(tmp_path)
    for model in (saved, engine.model):
        torch.testing.assert_close(dict(model.state_dict()), expected)
    loss = nn.functional.cross_entropy(saved(batches[0][0]), batches[0][1]).item()
    assert results["last"]["validation"]["loss"] == pytest.approx(loss, rel=1e-5)


def test_adamw_decays_no_bias_or_norm():
    layer = nn.Linear(2, 2)
    before = {name: weight.clone() for name, weight in layer.named_parameters()}
    optimiser = (
        Optimisation("adamw", 1, 1, 0.25, "one-cycle", 0.3, 2.0)
        .build(layer.parameters(), 10)
        .optimizer
    )
    (0 * layer(torch.ones(2))).sum().backward()
    optimiser.step()
    torch.testing.assert_close(layer.weight, before["weight"] * (1 - 2.0 * 0.25 / 25))
    torch.testing.assert_close(layer.bias, before["bias"])
