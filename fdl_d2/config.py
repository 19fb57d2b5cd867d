from detectron2.config import CfgNode

from weak_d2.config.defaults import add_weak_config


def add_fdl_config(cfg: CfgNode) -> None:
    """Add FDL's keys, with the paper's values."""
    add_weak_config(cfg, "fdl")
    cfg.FDL = fdl = CfgNode()

    # The model resizes each image to a square of RESIZE, and crops one of CROP: at random in training.
    fdl.RESIZE = 600
    fdl.CROP = 448
    fdl.REGION_SIZE = 224  # Each region is resized to a square of this side.
    fdl.DETAIL = 1  # Regions are cropped from a copy of the input with this many times its resolution.
    fdl.REGIONS = 6  # M, in training. With none, the model is the plain classifier.
    fdl.TOP_REGIONS = 4  # K
    fdl.NMS_THRESH = 0.25  # Chosen regions overlap by less than this IoU.
    fdl.RPN_CHANNELS = 128  # The width of its levels.
    fdl.RPN_GRID = 14  # The backbone's last map is resampled to this side for it.
    # These three need a frozen ViT.
    fdl.ATTENTION_PRIOR = 0.0  # Adds to an anchor's score for the backbone's attention that it holds.
    fdl.CLASS_TOKEN = False  # The heads read the class token, not the mean of the last map that Grad-CAM takes.
    fdl.WHITEN = False  # See `Whitening`.
    fdl.DROPOUT = 0.5  # Before each head.
    fdl.TEMPERATURE = 10.0  # T, in distillation.
    # Eq. 13 sums the regions' classification losses; NTS-Net takes their mean.
    fdl.MEAN_REGION_LOSS = False

    fdl.LOSS_WEIGHTS = weights = CfgNode()
    weights.OBJECT = weights.REGIONS = weights.CONCATENATION = 1.0  # alpha
    weights.PAIR = 1.0  # beta
    weights.POINT = 0.1  # beta * lambda
    weights.DISTILLATION = 1.0  # gamma

    # Predict with the object head alone, in one pass of the backbone (table 4).
    fdl.WHOLE_IMAGE = False
    fdl.MIN_SCORE = 0.0  # A prediction that scores less has no `label`.
    fdl.ATTENTION_MAP = "grad_cam"  # Or "foreground", which needs a ViT and is the same for all classes.
    # The object box encloses all of the attention map that is above this share of its range, on a grid of MASK_SIDE.
    fdl.ATTENTION_THRESH = 0.125
    fdl.MASK_SIDE = 224
    fdl.ATTENTION_SIDE = 32  # Cells along the long side of the map in predictions.json.

    cfg.MODEL.META_ARCHITECTURE = "FDL"
    cfg.MODEL.BACKBONE.FREEZE_AT = 0
    cfg.MODEL.TIMM.NAME = "resnet50.tv_in1k"
    cfg.MODEL.TIMM.FREEZE_NORM = False
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "DiscriminativeRPN"
    # One list per level of the RPN, for an input of 448 pixels. They scale with FDL.CROP.
    cfg.MODEL.ANCHOR_GENERATOR.SIZES = [[48], [96], [192]]
    cfg.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS = [[1.5, 1.0, 2 / 3]]
    cfg.MODEL.ANCHOR_GENERATOR.OFFSET = 0.5
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (0,), 0  # The mapper does not resize.
    cfg.INPUT.READ_SIDE = 1600
