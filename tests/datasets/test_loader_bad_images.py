import pytest
import torch
from PIL import Image

from fovtransforms.datasets import DataError, make_loader


@pytest.fixture
def greys(tmp_path):
    """Twenty images in each of two classes. An image's level is its id."""
    for id in range(40):
        folder = tmp_path / "ab"[id // 20]
        folder.mkdir(exist_ok=True)
        Image.new("L", (8, 8), id).save(folder / f"{id:02d}.png")
    return tmp_path


def spoil(folder, ids):
    for id in ids:
        next(folder.glob(f"*/{id:02d}.png")).write_bytes(b"no picture")


def loader(path, **options):
    defaults = {"batch_size": 8, "train": True, "size": 8, "workers": 0, "fields": ["id"]}
    return make_loader(path, **defaults | {"augmentation": "crop-flip"} | options)


@pytest.mark.parametrize(("batch_size", "workers"), [(8, 0), (8, 1), (1, 0)])
def test_training_names_a_bad_image_once_and_goes_on(greys, batch_size, workers):
    spoil(greys, [0])
    batches = loader(greys, batch_size=batch_size, workers=workers)
    with pytest.warns(UserWarning, match="a/00.png.*goes on") as caught:
        steps = [*batches, *batches]
    # Python 3.12 also warns of a fork.
    assert sum(issubclass(warning.category, UserWarning) for warning in caught) == 1
    assert list(batches.bad_images) == [0]
    images, labels, ids = map(torch.cat, zip(*steps, strict=True))
    assert len(ids) == 80
    assert set(ids.tolist()) == set(range(1, 40))
    assert torch.equal(images[:, 0, 0, 0].long(), ids)
    assert torch.equal(labels, ids // 20)


@pytest.mark.filterwarnings("ignore:Cannot read")
def test_training_stops_past_the_share(greys):
    spoil(greys, [3, 14, 25, 36])
    assert len(list(loader(greys, max_bad_share=0.1))) == 5
    with pytest.raises(DataError, match=r"\.png.*More than 1 of the 40"):
        list(loader(greys))
    with pytest.raises(DataError, match=r"Cannot read .*\.png"):
        list(loader(greys, max_bad_share=0))
    spoil(greys, range(40))
    with pytest.raises(DataError, match=r"None of \d+ images.*\.png"):
        list(loader(greys, max_bad_share=1))


def test_evaluation_drops_an_image_only_if_told_to(greys):
    spoil(greys, [25])
    with pytest.raises(DataError, match=r"b/25\.png"):
        list(loader(greys, train=False))
    for batch_size in (1, 8):
        with pytest.warns(UserWarning, match=r"b/25\.png"):
            steps = list(loader(greys, train=False, batch_size=batch_size, max_bad_share=0.01))
        images, _, ids = map(torch.cat, zip(*steps, strict=True))
        assert images[:, 0, 0, 0].tolist() == ids.tolist() == [*range(25), *range(26, 40)]
        assert all(len(ids) for *_, ids in steps)
