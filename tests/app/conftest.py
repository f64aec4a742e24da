import shutil
import sys

import pytest
from streamlit import config
from streamlit.runtime.pages_manager import PagesManager

from components.work import opening
from components.work.jobs import worker
from tests.app import driver, models


def close_benches():
    for bench in opening.benches():
        opening.close(bench.store.folder)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """Saved work goes to a folder of the test's own, and the app sees an empty command line."""
    monkeypatch.setenv("HALFWISE_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setattr(sys, "argv", ["app.py"])
    yield tmp_path / "data"
    close_benches()  # Their jobs would hold up the next test's.


@pytest.fixture(scope="session", autouse=True)
def _close_worker():
    yield
    worker.get().close()


@pytest.fixture
def headless(monkeypatch):
    """As a server on loopback after its first request. AppTest would run each file of pages/ without app.py."""
    config.set_option("server.address", "127.0.0.1")
    monkeypatch.setattr(PagesManager, "is_pages_directory_enabled", False)


@pytest.fixture
def layered(tmp_path):
    return models.layered(tmp_path / "models" / "layered.onnx", 4)


@pytest.fixture
def bench(layered):
    return opening.open_path(layered)


@pytest.fixture
def overflowing(tmp_path):
    """A copy of the sample whose activations overflow fp16."""
    return shutil.copytree(driver.ROOT / "sample_models" / "overflow_transformer", tmp_path / "overflowing")


@pytest.fixture
def restart():
    """Close every bench, so that the next one is read from disk."""
    return close_benches
