"""The detector's parts. Importing this registers them."""

from .agents import AnchoredAgents, RefinementAgents
from .assigners import ASSIGNER_REGISTRY, Targets, nearest_seed, with_balanced_seeds
from .box_features import BOX_FEATURES_REGISTRY, BoxFeatures, ContextBoxFeatures, PooledBoxFeatures, VGGHead
from .extra_heads import EXTRA_HEAD_REGISTRY, ExtraHead
from .losses import AGENT_LOSS_REGISTRY, weighted_cross_entropy
from .meta_arch import BoostedOICR
from .miners import MINER_REGISTRY, as_seeds, best_box
from .patch_boxes import PatchBoxes
from .proposals.clusters import FeatureClusters
from .proposals.selective_search import Search, SelectiveSearch
from .regression import BoxRegressor
from .roi_heads import BoostedOICRHeads
from .selection import Selection
from .student.head import DenseHead
from .student.meta_arch import Student
from .supervision import Supervisor
from .teachers import TEACHER_REGISTRY, PatchTeacher, TeacherOutput, TwoStreamTeacher
from .test_time_augmentation import BoostedOICRWithTTA
from .thresholds import Thresholds, ThresholdSchedule

__all__ = [
    "AGENT_LOSS_REGISTRY",
    "ASSIGNER_REGISTRY",
    "BOX_FEATURES_REGISTRY",
    "EXTRA_HEAD_REGISTRY",
    "MINER_REGISTRY",
    "TEACHER_REGISTRY",
    "AnchoredAgents",
    "BoostedOICR",
    "BoostedOICRHeads",
    "BoostedOICRWithTTA",
    "BoxFeatures",
    "BoxRegressor",
    "ContextBoxFeatures",
    "DenseHead",
    "ExtraHead",
    "FeatureClusters",
    "PatchBoxes",
    "PatchTeacher",
    "PooledBoxFeatures",
    "RefinementAgents",
    "Search",
    "Selection",
    "SelectiveSearch",
    "Student",
    "Supervisor",
    "Targets",
    "TeacherOutput",
    "ThresholdSchedule",
    "Thresholds",
    "TwoStreamTeacher",
    "VGGHead",
    "as_seeds",
    "best_box",
    "nearest_seed",
    "weighted_cross_entropy",
    "with_balanced_seeds",
]
