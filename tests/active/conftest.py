import pytest
from support.active_models import small_classifier, write_stripes

from fovtransforms import models


@pytest.fixture(scope="session")
def few_stripes(tmp_path_factory):
    """A folder with `canvases`, 24 to train on and 6 to validate, and a random `ventral.pt`."""
    root = write_stripes(tmp_path_factory.mktemp("few_stripes"), {"train": 24, "val": 6})
    models.save(small_classifier(), root / "ventral.pt")
    return root
