import pytest
import torch
import torch.nn.functional as F
from helpers import TINY_LAPTOP, assert_near, make_cfg, make_model

from weak_d2.frozen_vit import CPU_PATCHES, attend_head_by_head


def test_attention_head_by_head_is_attention():
    queries, keys, values = torch.randn(3, 2, 4, 11, 8)
    assert_near(attend_head_by_head(queries, keys, values), F.scaled_dot_product_attention(queries, keys, values))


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
