import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import TINY, TINY_LAPTOP, make_cfg, make_model, method_object
from PIL import Image

from weak_d2.data.stream import training_batches
from weak_d2.evaluation import evaluate
from weak_d2.parallel import LOOK_AHEAD, in_parallel
from weak_d2.predictor import Predictor


@pytest.fixture(autouse=True)
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(threads)


def test_workers_have_one_thread_each_and_the_program_keeps_its_own():
    for threads in in_parallel(lambda _: torch.get_num_threads(), range(100)):
        with ThreadPoolExecutor(1) as newcomer:
            assert (threads, newcomer.submit(torch.get_num_threads).result()) == (1, 3)


def test_work_does_not_run_far_ahead_of_its_results():
    done = []
    for index, _ in enumerate(in_parallel(done.append, range(1000))):
        assert len(done) <= index + 3 * LOOK_AHEAD
    assert len(done) == 1000


def test_images_predicted_at_once_give_what_each_gives_alone(method, data, toys):
    cfg = make_cfg(method, data[method], {"BOICR.KEEP_SCORE": 0} if method == "boicr" else {}, TINY_LAPTOP[method])
    predictor = Predictor(method_object(method), cfg, make_model(cfg))
    with Image.open(toys / "000.png") as undecoded:
        images = [undecoded] * 3 + sorted(toys.glob("*.png"))
        together = predictor(images)
        assert torch.get_num_threads() == 3
        torch.set_num_threads(1)
        assert together == [predictor(image) for image in images]


def test_images_scored_at_once_give_what_they_give_in_turn(method, data):
    cfg = make_cfg(method, data[method], config=TINY_LAPTOP[method])
    model = make_model(cfg)
    for weight in model.parameters():  # Some start at zero, which would make all images alike.
        weight.data += torch.randn_like(weight) / 50
    together = evaluate(method_object(method), cfg, model, cfg.DATASETS.TEST[0]).scores
    cfg.WEAK.IMAGE_PER_THREAD = False
    torch.set_num_threads(1)
    assert together == evaluate(method_object(method), cfg, model, cfg.DATASETS.TEST[0]).scores
    assert model.training


@pytest.mark.parametrize("configs", [TINY, TINY_LAPTOP], ids=["paper", "laptop"])
def test_threads_load_the_batches_that_a_worker_process_loads(method, configs, data, monkeypatch):
    seed = np.random.seed
    monkeypatch.setattr(np.random, "seed", lambda value: (seed(value), time.sleep(0.002)))  # Lets another thread in.
    cfg = make_cfg(method, data[method], {"SOLVER.IMS_PER_BATCH": 12}, configs[method])
    mapper = method_object(method).build_mapper(cfg, make_model(cfg), is_train=True)
    records = method_object(method).load_records(cfg, cfg.DATASETS.TRAIN[0], is_train=True)

    def load(workers):
        cfg.DATALOADER.NUM_WORKERS = workers
        samples = (inputs for batch in training_batches(cfg, records, mapper, 0) for inputs in batch)
        return [(each["seed"], each["image"] if "image" in each else each["features"]) for each in samples]

    torch.testing.assert_close(load(workers=0), load(workers=1), rtol=0, atol=0)
