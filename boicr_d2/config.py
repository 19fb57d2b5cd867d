from detectron2.config import CfgNode

from weak_d2.config import add_weak_config

from .modeling import meta_arch, roi_heads  # noqa: F401  (registers them)
from .proposals import clusters, selective_search  # noqa: F401


def add_boicr_config(cfg: CfgNode) -> None:
    """Add Boosted-OICR's keys, with the paper's values."""
    add_weak_config(cfg, "boicr")
    cfg.BOICR = boicr = CfgNode()

    # The parts, by their names in the registries. MODEL.PROPOSAL_GENERATOR.NAME is the proposal source.
    boicr.BOX_FEATURES = "PooledBoxFeatures"
    boicr.TEACHER = "TwoStreamTeacher"
    boicr.MINER = "best_box"
    boicr.REGRESS_BOXES = False
    # Every patch learns to name its object's box, and a proposal that few of its patches name loses score.
    boicr.PATCH_BOXES = False
    # Keep a frozen backbone's features on disk, from one view with a long side of INPUT.MAX_SIZE_TEST.
    boicr.CACHE_FEATURES = False

    boicr.AGENTS = 3  # K. With none, the first teacher alone detects: that is WSDDN.
    boicr.DISTILLATION = True
    # The IoU from which a proposal takes its seed's class. Adaptive, it rises to this value (eq. 7).
    boicr.LAMBDA = 0.5
    boicr.ADAPTIVE_LAMBDA = True
    boicr.L_B = 100.0  # Higher, lambda rises later.
    # The IoU below which a proposal is ignored. Adaptive, it is LAMBDA_MAX - lambda instead (eq. 8).
    boicr.LAMBDA_IGN = 0.0
    boicr.ADAPTIVE_LAMBDA_IGN = True
    boicr.LAMBDA_MAX = 0.51
    # Eq. 9 never ignores a positive. The authors' program does, while lambda is below lambda_ign.
    boicr.POSITIVES_FIRST = False
    # The agents' weight for the proposals of an image without tags, which are all background.
    boicr.NEGATIVE_WEIGHT = 0.05

    # Multiply the agents' scores by the first teacher's, in mining and at test. Alone, agents drift to parts.
    boicr.ANCHOR_TO_TEACHER = False

    # Give every seed the same total weight, however many proposals follow it.
    boicr.BALANCE_SEEDS = False
    # At test: average each detection's box with the proposals round it; and lower, by up to this share, the score of
    # one that is nested with a better one of its class.
    boicr.BOX_VOTING = False
    boicr.NESTED_DECAY = 0.0

    boicr.PATCHES = patches = CfgNode()  # PatchTeacher
    patches.SCALE = 14.0  # From cosines to logits.
    patches.MAP_POWER = 1.25  # Higher, an object's map shrinks to its most typical parts.
    patches.CENTRING = 0.3  # The share of the image's mean that is taken off each patch.
    patches.BACKGROUND_SHARE = 0.25  # The least attended patches are taught as background.
    patches.BACKGROUND_WEIGHT = 2.5  # At 1, the water round a class's objects can still win over them.
    patches.WIDTH_PENALTY = 0.25  # Things stand side by side, so a wide box is likelier to hold several.
    boicr.DROPOUT = 0.0  # On the projected patches of ContextBoxFeatures.
    # FeatureClusters merges once for each of these; see `merge_clusters`.
    boicr.CLUSTER_POWERS = [1.0, 0.4, 0.1]

    # Selective Search runs on the image shrunk to this long side, which is VOC's.
    boicr.SEARCH_SIDE = 500
    boicr.SEARCH_QUALITY = False  # The slower mode, with about four times the boxes.

    # Detections below this score are left out by `predict`, `label` and `Detector`, but not by scoring.
    boicr.KEEP_SCORE = 0.3
    # They also drop a box inside another of its class, and `label` keeps each tag's best box whatever its score.
    boicr.TIDY_LABELS = True
    # For the supervised detector of the last stage: hand the data's boxes to the model.
    boicr.TRAIN_ON_BOXES = False

    cfg.MODEL.META_ARCHITECTURE = "BoostedOICR"
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "SelectiveSearch"
    cfg.MODEL.ROI_HEADS.NAME = "BoostedOICRHeads"
    cfg.MODEL.ROI_HEADS.IN_FEATURES = ["features"]
    cfg.MODEL.ROI_HEADS.PROPOSAL_APPEND_GT = False
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = 4096  # A random choice of at most this many proposals, in training.
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 1e-5
    cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST = 0.3
    cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION = 7
    cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST = 50_000
