from detectron2.config import CfgNode

from weak_d2.config.defaults import add_weak_config


def add_boicr_config(cfg: CfgNode) -> None:
    """Add Boosted-OICR's keys, with the paper's values."""
    add_weak_config(cfg, "boicr")
    cfg.BOICR = boicr = CfgNode()

    # The parts, by their names in the registries. MODEL.PROPOSAL_GENERATOR.NAME is the proposal source.
    boicr.BOX_FEATURES = "PooledBoxFeatures"
    boicr.TEACHER = "TwoStreamTeacher"
    boicr.MINER = "best_box"
    boicr.ASSIGNER = "nearest_seed"
    boicr.AGENT_LOSS = "weighted_cross_entropy"
    # The extra heads, in this order: BoxRegressor, PatchBoxes, and any others by name.
    boicr.REGRESS_BOXES = False
    boicr.PATCH_BOXES = False
    boicr.EXTRA_HEADS = []
    boicr.ANCHOR_TO_TEACHER = False  # AnchoredAgents in place of RefinementAgents.
    boicr.BALANCE_SEEDS = False  # `with_balanced_seeds` round the assigner.
    # Keep a frozen backbone's features on disk, from one view with a long side of INPUT.MAX_SIZE_TEST.
    boicr.CACHE_FEATURES = False

    boicr.AGENTS = 3  # K. With none, the first teacher alone detects: that is WSDDN.
    boicr.DISTILLATION = True
    # The IoU from which a proposal takes its seed's class. Adaptive, it rises to this value (eq. 7).
    boicr.LAMBDA = 0.5
    boicr.ADAPTIVE_LAMBDA = True
    # Higher, lambda rises later. It is L_B in a run of L_B_STEPS and in proportion in others, so the curve is the same.
    boicr.L_B = 100.0
    boicr.L_B_STEPS = 50_000
    # The IoU below which a proposal is ignored. Adaptive, it is LAMBDA_MAX - lambda instead (eq. 8).
    boicr.LAMBDA_IGN = 0.0
    boicr.ADAPTIVE_LAMBDA_IGN = True
    boicr.LAMBDA_MAX = 0.51
    # Eq. 9 never ignores a positive. The authors' program does, while lambda is below lambda_ign.
    boicr.POSITIVES_FIRST = False
    # The agents' weight for the proposals of an image without tags, which are all background.
    boicr.NEGATIVE_WEIGHT = 0.05

    # At test: average each detection's box with the proposals that overlap it by more than VOTER_IOU.
    boicr.BOX_VOTING = False
    boicr.VOTER_IOU = 0.5
    # At test: lower, by up to this share, the score of a box that is nested with a better one of its class.
    boicr.NESTED_DECAY = 0.0

    boicr.PATCHES = patches = CfgNode()  # PatchTeacher
    patches.SCALE = 14.0  # From cosines to logits.
    patches.MAP_POWER = 1.25  # Higher, an object's map shrinks to its most typical parts.
    patches.CENTRING = 0.3  # The share of the image's mean that is taken off each patch.
    patches.BACKGROUND_SHARE = 0.25  # The least attended patches are taught as background.
    patches.BACKGROUND_WEIGHT = 2.5  # At 1, the water round a class's objects can still win over them.
    patches.WIDTH_PENALTY = 0.25  # Things stand side by side, so a wide box is likelier to hold several.
    boicr.STRIP_SHARE = 0.2  # PatchTeacher and ContextBoxFeatures look this share of a box beyond each side.
    boicr.DROPOUT = 0.0  # On the projected patches of ContextBoxFeatures.

    boicr.PATCH_BOX_HEAD = head = CfgNode()  # PatchBoxes
    head.WIDTH = 96
    head.DILATIONS = [1, 2, 4]  # A 3x3 convolution for each.
    head.FIRST_REACH = 5.0  # Cells from a patch to each side of its box, before training.
    # A proposal's score is multiplied by (its support / FULL_SUPPORT) ** SUPPORT_POWER, up to 1.
    head.FULL_SUPPORT = 0.6
    head.SUPPORT_POWER = 0.7

    # FeatureClusters merges once for each of these (see `merge_clusters`), and drops thinner boxes than MIN_CELLS.
    boicr.CLUSTER_POWERS = [1.0, 0.4, 0.1]
    boicr.CLUSTER_MIN_CELLS = 2

    # Selective Search runs on the image shrunk to this long side, which is VOC's.
    boicr.SEARCH_SIDE = 500
    boicr.SEARCH_MIN_SIDE = 0  # Thinner boxes, at that size, are dropped.
    boicr.SEARCH_QUALITY = False  # The slower mode, with about four times the boxes.

    # Detections below this score are left out by `predict`, `label` and `Detector`, but not by scoring.
    boicr.KEEP_SCORE = 0.3
    # They also drop a box that lies by NESTED_SHARE inside another of its class, and `label` keeps each tag's best box.
    boicr.TIDY_LABELS = True
    boicr.NESTED_SHARE = 0.8
    # For the supervised detector of the last stage: hand the data's boxes to the model.
    boicr.TRAIN_ON_BOXES = False

    # At test: also look at ever smaller tiles of a photo, for objects that are smaller than those of training.
    boicr.TILES = False

    boicr.STUDENT = student = CfgNode()
    student.CONFIG = ""  # The stage that `boicr train` runs after this one, such as boicr/student.
    student.FROM_TAGS = False  # Run it without a person's boxes too. It then scores below its teacher on VOC.
    student.IN_FEATURES = ["middle", "keys", "features"]  # Of one width.
    student.WIDTH = 96
    student.DROPOUT = 0.1
    student.TILE_PATCHES = 56  # The backbone takes a longer side in tiles.
    student.CROP_PATCHES = 28  # The side of a training sample, unless its objects need more.
    student.VIEW_PATCHES = 200_000  # The backbone's work on rescaled views of a person's images, in all.
    student.TURNED_SHARE = 0.75  # Of those views, which lie any way up. With INPUT.RANDOM_FLIP none, no view is turned.
    student.PERSON_SHARE = 0.6  # Of the samples, where there are pseudo-boxes too.
    student.SHORT_SHARE = 0.35  # Of the usual steps and views, with `--from` or without a person's boxes.
    student.FOLDS = 3  # Of the cross-validation on a person's boxes; 0 for none.

    # Data whose boxes are a person's, and are learnt from. Those of DATASETS.TRAIN never are.
    cfg.DATASETS.TRAIN_BOXES = ()
    # The pseudo_boxes.json of a run, for the student.
    cfg.DATASETS.PSEUDO_BOXES = ""

    cfg.MODEL.META_ARCHITECTURE = "BoostedOICR"
    cfg.MODEL.PROPOSAL_GENERATOR.NAME = "SelectiveSearch"
    cfg.MODEL.ROI_HEADS.NAME = "BoostedOICRHeads"
    cfg.MODEL.ROI_HEADS.IN_FEATURES = ["features"]
    cfg.MODEL.ROI_HEADS.PROPOSAL_APPEND_GT = False
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = 4096  # A random choice of at most this many proposals, in training.
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 1e-5
    cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST = 0.3
    cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION = 7
    cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE = "ROIPool"
    cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST = 50_000
