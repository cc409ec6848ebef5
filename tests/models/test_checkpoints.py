import copy
import errno
import os
from pathlib import Path

import pytest
import torch

from fovtransforms import models
from fovtransforms.models.fixations import centre
from fovtransforms.models.image_records import is_complete, trained_on


@pytest.fixture
def model():
    config = models.ClassifierConfig(("cat", "dög"), "wideresnet-10-0.25", 16, "rblur", 0.1)
    return models.Classifier(config).eval()


def test_a_saved_model_comes_back_whole_without_drawing(model, tmp_path):
    models.save(model, tmp_path / "model.pt")
    images = torch.rand(2, 3, 16, 16)
    state = torch.get_rng_state()
    loaded = models.load(str(tmp_path / "model.pt"))
    assert torch.equal(torch.get_rng_state(), state)
    assert (loaded.config, loaded.classes, loaded.training) == (model.config, ("cat", "dög"), False)
    assert torch.equal(loaded(images), model(images))
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]


def test_saving_makes_the_folder(model, tmp_path):
    models.save(model, path := tmp_path / "paper" / "models" / "model.pt")
    assert models.load(path).config == model.config


def test_the_test_protocol_can_be_changed_on_loading(model, tmp_path):
    models.save(model, tmp_path / "last.pt")
    loaded = models.load(tmp_path, fixations="center", test_noise=False)
    assert not loaded.views(torch.zeros(1, 3, 16, 16)).any()
    assert loaded.view_logits(torch.zeros(1, 3, 16, 16)).shape == (1, 1, 2)


def test_a_full_disk_is_named_and_spares_the_old_file(model, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "model.pt"
    models.save(model, path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*/model\.pt"):
        models.save(model, path, epoch=2)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kept", [0, 0.0005, 0.5, 0.999])
def test_a_cut_file_is_named(model, tmp_path, kept):
    path = tmp_path / "cut.pt"
    models.save(model, path)
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.raises(ValueError, match=r"cut\.pt is damaged"):
        models.load(path)


def test_other_files_are_refused_with_the_reason(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"neither best\.pt nor last\.pt"):
        models.load(tmp_path)
    path = tmp_path / "other.pt"
    torch.save(model.state_dict(), path)
    with pytest.raises(ValueError, match="not a fovtransforms checkpoint"):
        models.load(path)
    path.write_text("epoch,loss\n1,2.3\n")
    with pytest.raises(ValueError, match="not a fovtransforms checkpoint"):
        models.load(path)
    models.save(model, path, fovtransforms_format=2)
    with pytest.raises(ValueError, match="format 2: upgrade"):
        models.load(path)


def test_loading_runs_no_code(model, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    models.save(model, path := tmp_path / "model.pt")
    with pytest.raises(TypeError, match="only tensors and plain data"):
        models.save(model, path, extra=Touches())
    torch.save(torch.load(path) | {"extra": Touches()}, path)
    with pytest.raises(ValueError, match="not a fovtransforms checkpoint"):
        models.load(tmp_path / "model.pt")
    assert not (tmp_path / "touched").exists()


def test_what_load_would_not_give_back_is_not_saved(model, tmp_path):
    def refused(change, reason):
        change(twin := copy.deepcopy(model))
        with pytest.raises(TypeError, match=reason):
            models.save(twin, tmp_path / "model.pt")
        with pytest.raises(TypeError):
            models.save(models.Falcon(twin, layers="4", width=4), tmp_path / "model.pt")

    refused(lambda m: setattr(m, "policy", lambda x: x), "lose this classifier's policy")
    refused(lambda m: setattr(m, "front_end", torch.nn.Identity()), "was replaced")
    refused(lambda m: setattr(m.front_end, "beta", 0.5), "differs from its config")
    assert not list(tmp_path.iterdir())


def test_a_built_in_policy_that_was_assigned_is_saved(model, tmp_path):
    model.policy = centre
    models.save(model, tmp_path / "model.pt")
    assert models.load(tmp_path / "model.pt").policy is centre


def test_each_part_remembers_its_training_images(model, tmp_path):
    falcon = models.Falcon(model, layers="4", width=4)
    assert trained_on(falcon) is None
    falcon.trained_on, model.trained_on = torch.tensor([5, 3]), torch.tensor([3, -1])
    models.save(falcon, tmp_path / "model.pt")
    loaded = models.load(tmp_path / "model.pt")
    assert loaded.ventral.trained_on.tolist() == [3, -1]
    assert trained_on(loaded).tolist() == [-1, 3, 5]


def test_an_exported_folder_remembers_them_until_another_model_replaces_it(model, tmp_path):
    falcon = models.Falcon(model, layers="4", width=4)
    falcon.trained_on = falcon.chosen_on = torch.tensor([5, 3])
    model.trained_on = torch.tensor([3, -1])
    models.export(falcon, tmp_path)
    loaded = models.load(tmp_path)
    assert (trained_on(loaded).tolist(), loaded.chosen_on.tolist()) == ([-1, 3, 5], [5, 3])
    models.export(models.Classifier(model.config), tmp_path, overwrite=True)
    assert trained_on(models.load(tmp_path)) is None
    (tmp_path / "fingerprints.safetensors").unlink()
    assert models.load(tmp_path).config == model.config


def test_a_dorsal_network_takes_its_images_to_another_ventral(model):
    falcon = models.Falcon(model, layers="4", width=4)
    falcon.trained_on, falcon.chosen_on = torch.tensor([5]), torch.tensor([7])
    other = falcon.with_ventral(torch.nn.Flatten())
    assert (trained_on(other).tolist(), other.chosen_on.tolist()) == ([5], [7])


def test_a_run_of_0_2_is_saved_with_the_doubt_about_its_images(tmp_path):
    older = models.load(Path(__file__).parents[1] / "training/format_1/run")
    falcon = models.Falcon(older, layers="4", width=4)
    falcon.trained_on = torch.tensor([5])
    models.save(falcon, tmp_path / "model.pt")
    assert not is_complete(trained_on(models.load(tmp_path / "model.pt")))


def test_a_field_from_a_later_release_is_named(model, tmp_path):
    models.save(model, tmp_path / "model.pt", config={"classes": ["a"], "retina": 2})
    with pytest.raises(ValueError, match=r"retina.*upgrade"):
        models.load(tmp_path / "model.pt")


@pytest.mark.parametrize("name", ["rblur", "rwarp", "blur"])
def test_checkpoints_of_0_2_give_the_logits_that_they_gave(name):
    path = Path(__file__).parent / "release_0_2" / f"{name}.pt"
    stored = torch.load(path)
    torch.testing.assert_close(models.load(path)(stored["images"]), stored["logits"])
