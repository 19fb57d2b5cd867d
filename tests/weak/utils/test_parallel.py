import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
import torch
from helpers import TINY_LAPTOP, make_cfg, make_model
from PIL import Image

from weak_d2 import Trainer
from weak_d2.engine.inference import evaluate
from weak_d2.engine.predictor import Predictor
from weak_d2.utils.parallel import LOOK_AHEAD, MAX_WORKERS, in_parallel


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
        assert len(done) <= index + 1 + 3 * LOOK_AHEAD
    assert len(done) == 1000


def test_images_predicted_at_once_give_what_each_gives_alone(method, data, toys):
    cfg = make_cfg(method, data[method], {"BOICR.KEEP_SCORE": 0} if method == "boicr" else {}, TINY_LAPTOP[method])
    predictor = Predictor(cfg, make_model(cfg))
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
    together = evaluate(cfg, model, cfg.DATASETS.TEST[0]).scores
    cfg.WEAK.IMAGE_PER_THREAD = False
    torch.set_num_threads(1)
    assert together == evaluate(cfg, model, cfg.DATASETS.TEST[0]).scores
    assert model.training


def test_threads_load_the_batches_that_a_worker_process_loads(method, data):
    cfg = make_cfg(method, data[method], {"SOLVER.IMS_PER_BATCH": 12})

    def load(workers):
        cfg.DATALOADER.NUM_WORKERS = workers
        return [(each["seed"], each["image"]) for batch in islice(Trainer.build_train_loader(cfg), 3) for each in batch]

    torch.testing.assert_close(load(workers=0), load(workers=1), rtol=0, atol=0)


def test_many_cores_do_not_mean_as_many_images_at_once():
    torch.set_num_threads(4 * MAX_WORKERS)
    seen = set(in_parallel(lambda _: (threading.get_ident(), torch.get_num_threads(), time.sleep(0.005)), range(200)))
    assert len(seen) == MAX_WORKERS
    assert {threads for _, threads, _ in seen} == {4}
