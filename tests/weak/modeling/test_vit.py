import pytest
import torch
import torch.nn.functional as F
from helpers import TINY_LAPTOP, assert_near, make_cfg, make_model

from weak_d2 import FrozenViT, UserError
from weak_d2.modeling.acceleration import CPU_PATCHES
from weak_d2.ops.attention import attend_head_by_head


def test_attention_head_by_head_is_attention():
    queries, keys, values = torch.randn(3, 2, 4, 11, 8)
    ours = attend_head_by_head(*(each.transpose(1, 2) for each in (queries, keys, values)))
    assert_near(ours.transpose(1, 2), F.scaled_dot_product_attention(queries, keys, values))


@pytest.mark.parametrize("bfloat16", [False, True])
def test_keys_and_attention_are_the_last_blocks(data, bfloat16):
    backbone, projected = make_model(make_cfg("boicr", data["boicr"], config=TINY_LAPTOP["boicr"])).backbone, []
    last = backbone.network.blocks[-1].attn
    last.qkv.register_forward_hook(lambda module, inputs, output: projected.append(output))
    images = torch.randn(2, 3, 32, 48)
    backbone.network(images)
    queries, keys, _ = projected[0].unflatten(2, (3, last.num_heads, -1)).permute(2, 0, 3, 1, 4)
    attention = (queries @ keys.mT * last.scale).softmax(3).mean(1)[:, 0]
    with torch.autocast("cpu", enabled=bfloat16):
        maps = backbone(images)
    assert_near(maps["keys"].flatten(2), keys.mT.flatten(1, 2)[..., 1:], 0.02 if bfloat16 else 0.001)
    assert_near(maps["attention"].flatten(1), attention[:, 1:] * 7, 0.02 if bfloat16 else 0.001)


def test_a_batch_taken_in_parts_gives_each_images_maps(data):
    backbone = make_model(make_cfg("boicr", data["boicr"], config=TINY_LAPTOP["boicr"])).backbone
    images = torch.randn(CPU_PATCHES // 100 + 3, 3, 160, 160)
    for name, maps in backbone(images).items():
        assert_near(maps, torch.cat([backbone(image[None])[name] for image in images]), 0.002)


@pytest.mark.parametrize(
    ("freeze_at", "learning"), [(0, "pos_embed blocks.0 blocks.1"), (1, "blocks.0 blocks.1"), (2, "blocks.1"), (3, "")]
)
def test_freeze_at_counts_the_embeddings_and_then_the_blocks(freeze_at, learning):
    backbone = FrozenViT(name="vit_thin", weights="random", freeze_at=freeze_at).train()
    maps = backbone(torch.randn(1, 3, 28, 28))["features"]
    assert maps.requires_grad == bool(learning)
    if learning:
        maps.square().sum().backward()
    names = [name for name, weight in backbone.network.named_parameters() if weight.grad is not None]
    assert [
        part for part in ("pos_embed", "blocks.0", "blocks.1") if any(n.startswith(part) for n in names)
    ] == learning.split()


def test_too_many_patches_are_refused_by_the_settings_name():
    with pytest.raises(UserError, match=r"INPUT\.MAX_SIZE_TEST"):
        FrozenViT(name="vit_thin", weights="random")(torch.empty(1, 3, 2000, 2000))
