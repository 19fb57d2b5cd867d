import torch
from detectron2.config import CfgNode

HOLD_OUT = 0.15
# ImageNet's. Training replaces them with a timm backbone's own, where that has others.
PIXEL_MEAN, PIXEL_STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def add_weak_config(cfg: CfgNode, method: str) -> None:
    cfg.WEAK = CfgNode()
    cfg.WEAK.METHOD = method
    # The classes to learn. Empty: those that the training images have, which `register_data` writes here.
    cfg.WEAK.CLASSES = []
    # The share of its images that the `train` command holds out when there is no validation set.
    cfg.WEAK.HOLD_OUT = HOLD_OUT
    # "content": an image's bytes decide its side. "name" is how runs of format version 1 divided their data.
    cfg.WEAK.HOLD_OUT_BY = "content"
    # Train on the held-out images too. A second model, trained without them, then gives the score.
    cfg.WEAK.LEARN_HELD_OUT = False
    # "float32"; "bfloat16"; "fastest": bfloat16 where the hardware has it; "auto": only with SOLVER.AMP.ENABLED.
    # Losses are float32.
    cfg.WEAK.PRECISION = "auto"
    # For a ViT: run an image on each thread, which also keeps a GPU fed. Faster, but each needs an image's memory.
    cfg.WEAK.IMAGE_PER_THREAD = False
    # Pictures in each gallery of the report.
    cfg.WEAK.GALLERY_SIZE = 8
    # Also look for doubtful tags in the training images, which takes a pass over them.
    cfg.WEAK.REVIEW_TRAINING_TAGS = False

    cfg.MODEL.TIMM = CfgNode()
    cfg.MODEL.TIMM.NAME = "vgg16.tv_in1k"
    # "pretrained", "random", or a local file of weights for that timm model.
    cfg.MODEL.TIMM.WEIGHTS = "pretrained"
    # Dilate a CNN's last stages down to this stride; 0 leaves it as it is.
    cfg.MODEL.TIMM.OUTPUT_STRIDE = 0
    # Batch norm keeps its pretrained statistics and weights.
    cfg.MODEL.TIMM.FREEZE_NORM = True

    # Larger photos are shrunk to this long side as they are decoded.
    cfg.INPUT.READ_SIDE = 2000
    # Thinner images are stretched to this side, since a network's poolings would leave nothing of them.
    cfg.INPUT.MIN_SIDE = 32

    # Images per forward pass in each process; gradients accumulate up to IMS_PER_BATCH. 0: all at once.
    cfg.SOLVER.IMS_PER_PASS = 0
    cfg.SOLVER.OPTIMIZER = "SGD"  # or "AdamW" or "Muon"
    # Where MAX_ITER is 0, `register_data` sets it to EPOCHS passes over the data, within ITER_RANGE.
    cfg.SOLVER.EPOCHS = 0.0
    cfg.SOLVER.ITER_RANGE = (1, 10**9)
    # Where STEPS is empty, the epochs at which the rate falls.
    cfg.SOLVER.STEP_EPOCHS = ()
    # Where WARMUP_ITERS is 0, the share of the run that warms up.
    cfg.SOLVER.WARMUP_SHARE = 0.0
    # Scale the momentum with the rate when that falls, as Caffe's SGD does.
    cfg.SOLVER.RESCALE_MOMENTUM = False
    # A checkpoint is written this often, as well as every CHECKPOINT_PERIOD steps.
    cfg.SOLVER.CHECKPOINT_MINUTES = 10.0
    cfg.SOLVER.CHECKPOINTS_KEPT = 2

    # Detectron2's defaults for these would drop negatives, swallow a short run, or not suit timm's weights.
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    cfg.DATALOADER.NUM_WORKERS = 4 if torch.cuda.is_available() else 0
    cfg.SOLVER.WARMUP_ITERS = 0
    cfg.SOLVER.STEPS = ()
    cfg.INPUT.FORMAT = "RGB"
    cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = list(PIXEL_MEAN), list(PIXEL_STD)
    cfg.MODEL.BACKBONE.NAME = "build_timm_backbone"
    cfg.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    cfg.SEED = 0
