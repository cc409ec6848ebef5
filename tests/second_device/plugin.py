"""`pytest -p second_device.plugin`: this folder's checks, and the tests that take `device`."""

from pathlib import Path

from . import NAME, backend

backend.install()


def pytest_collection_modifyitems(items):
    kept = []
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "device" in item.fixturenames and parameters.get("device") == "cpu":
            parameters["device"] = NAME
            kept.append(item)
        elif item.path.parent == Path(__file__).parent:
            kept.append(item)
    items[:] = kept
