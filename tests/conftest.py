import pytest
import torch
from helpers import TINY, run_cli

from demo.pictures import write_birds, write_toys
from weak_d2.engine.inference import Inference


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEAK_D2_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "toys"
    write_toys(folder, 12, seed=0, width=96)
    return folder


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "birds"
    write_birds(folder, 4, seed=0, side=72)
    return folder


@pytest.fixture(scope="session")
def data(toys, birds):
    """A small data set for each method."""
    return {"boicr": toys / "boxes.json", "fdl": birds}


@pytest.fixture(scope="session")
def runs(data, tmp_path_factory):
    """A run of a few steps for each method."""
    folders = {method: tmp_path_factory.mktemp(method) for method in data}
    for method, folder in folders.items():
        assert run_cli(method, "train", data[method], "-o", folder, "--config", TINY[method]) == 0
    return folders


@pytest.fixture(params=["boicr", "fdl"])
def method(request):
    return request.param


@pytest.fixture
def images_run(monkeypatch):
    """Counts the images that go through the model. Ctrl-C comes at the fifth."""
    call, seen = Inference.__call__, []

    def counting(self, batch):
        seen.append(batch)
        if len(seen) == 5:
            raise KeyboardInterrupt
        return call(self, batch)

    monkeypatch.setattr(Inference, "__call__", counting)
    return seen
