import pytest
from support.evaluation_toys import SIDE, write_images

from fovtransforms.datasets import make_loader, open_samples


@pytest.fixture(scope="session")
def tinted_folder(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("tinted"))


@pytest.fixture(scope="session")
def tinted(tinted_folder):
    return open_samples(tinted_folder)


@pytest.fixture(scope="session")
def tinted_batch(tinted):
    """All of `tinted`, as float images and labels."""
    [(images, labels)] = make_loader(tinted, batch_size=99, train=False, size=SIDE, workers=0)
    return images / 255, labels
