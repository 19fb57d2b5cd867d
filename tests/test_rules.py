"""What holds for both methods, and for every shipped config."""

import pytest
import torch
from detectron2.engine import CallbackHook, DefaultTrainer
from helpers import assert_near, losses_of, make_cfg, make_inputs, make_model, method_object, shrunk, wrapped

from weak_d2.config.loading import CONFIG_FOLDER, read_config_file
from weak_d2.engine.loading import check_config
from weak_d2.engine.trainer import Trainer
from weak_d2.utils import parallel

CONFIGS = sorted(str(path.relative_to(CONFIG_FOLDER).with_suffix("")) for path in CONFIG_FOLDER.rglob("*.yaml"))


def tensors_in(output):
    if hasattr(output, "get_fields"):
        output = output.get_fields()
    if isinstance(output, dict):
        return [tensor for value in output.values() for tensor in tensors_in(value)]
    return [torch.as_tensor(getattr(output, "tensor", output))]


@torch.no_grad()
def test_a_prediction_repeats_and_does_not_depend_on_its_batch(method, data):
    cfg = make_cfg(method, data[method])
    model = make_model(cfg).eval()
    first, *others = make_inputs(cfg, model, 3, is_train=False)
    others.append({"image": torch.randint(256, (3, 150, 40)).byte()})
    alone, again, together = (tensors_in(model(batch)[0]) for batch in ([first], [first], [first, *others]))
    torch.testing.assert_close(again, alone, rtol=0, atol=0)
    torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("per_pass", [1, 3])
def test_accumulation_gives_the_gradient_of_one_batch(method, data, tmp_path, per_pass):
    def gradient(images_per_pass):
        settings = {
            "SOLVER.IMS_PER_BATCH": 4,
            "SOLVER.IMS_PER_PASS": images_per_pass,
            "SOLVER.MAX_ITER": 1,
            "OUTPUT_DIR": tmp_path / str(images_per_pass),
        }
        cfg = make_cfg(method, data[method], settings | ({"FDL.DROPOUT": 0} if method == "fdl" else {}))
        trainer, before, seen = Trainer(cfg, make_model(cfg)), cfg.dump(), []
        read = CallbackHook(after_step=lambda _: seen.extend(w.grad.flatten() for w in trainer.model.parameters()))
        trainer.register_hooks([read])
        trainer.train()
        assert cfg.dump() == before
        return torch.cat(seen)

    assert_near(gradient(per_pass), gradient(0))


def test_a_thread_for_each_image_gives_the_batchs_gradient_and_repeats(toys, tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "worker_count", lambda: 4)
    monkeypatch.setattr(parallel, "_take_threads", lambda count: None)

    def gradient(name, dropout):
        settings = shrunk("boicr/student") | {"MODEL.TIMM.NAME": "test_vit", "WEAK.PRECISION": "float32"}
        settings |= {"SOLVER.IMS_PER_BATCH": 4, "SOLVER.MAX_ITER": 1, "OUTPUT_DIR": tmp_path / name, "SEED": 1}
        settings |= {"WEAK.IMAGE_PER_THREAD": name != "plain", "BOICR.STUDENT.DROPOUT": dropout}
        cfg = make_cfg("boicr", toys / "boxes.json", settings, "boicr/student")
        trainer, seen = Trainer(cfg, make_model(cfg)), []
        weights = [weight for weight in trainer.model.parameters() if weight.requires_grad]
        trainer.register_hooks([CallbackHook(after_step=lambda _: seen.extend(w.grad.flatten() for w in weights))])
        trainer.train()
        return torch.cat(seen)

    assert_near(without_dropout := gradient("threads", 0), gradient("plain", 0))
    assert torch.equal(with_dropout := gradient("once", 0.5), gradient("again", 0.5))
    assert not torch.allclose(with_dropout, without_dropout)


def test_an_unmodified_default_trainer_trains_the_model(method, data, tmp_path):
    cfg = make_cfg(method, data[method], {"OUTPUT_DIR": tmp_path, "DATALOADER.NUM_WORKERS": 0})
    cfg.DATASETS.TEST = ()
    trainer = DefaultTrainer(cfg)
    before = [weight.clone() for weight in trainer.model.parameters()]
    trainer.train()
    assert trainer.storage.history("total_loss").latest() > 0
    changed = [not torch.equal(old, new) for old, new in zip(before, trainer.model.parameters(), strict=True)]
    assert sum(changed) > 0.9 * len(changed)


@pytest.mark.parametrize("config", CONFIGS)
def test_every_shipped_config_trains_a_step_and_predicts(config, data):
    method = read_config_file(config)["WEAK.METHOD"]
    make_cfg(method).merge_from_file(str(CONFIG_FOLDER / f"{config}.yaml"))  # Detectron2's reader is stricter.
    cfg = make_cfg(method, data[method], shrunk(config), config)
    check_config(cfg)
    model = make_model(cfg)
    total = sum(losses_of(wrapped(cfg, model), make_inputs(cfg, model, 2, is_train=True)).values())
    total.backward()
    assert total.isfinite()
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)
    with torch.no_grad():
        (output,) = wrapped(cfg, model).eval()(make_inputs(cfg, model, 1, is_train=False))
    assert method_object(method).describe(cfg, output, 96, 72).keys() & {"detections", "label"}
