"""A tiny OWL-ViT with random weights, on the real library classes."""

import torch
import transformers

from mmcontent.encoders.tiny import tiny_folder

SIDE = 64
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def make_detector(folder):
    """Save one in `folder`, and return that as a name for `detector=`. Its boxes lie near a grid of 4 × 4 cells."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder("clip"))
    special = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    config = transformers.OwlViTConfig(
        text_config=TOWER | special | {"vocab_size": len(tokenizer)},
        vision_config=TOWER | {"image_size": SIDE, "patch_size": SIDE // 4},
        projection_dim=32,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.OwlViTForObjectDetection(config)
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5 * (0.1 if "box_head" in name else 1))
    model.save_pretrained(folder)
    images = transformers.OwlViTImageProcessor(size={"height": SIDE, "width": SIDE})
    transformers.OwlViTProcessor(images, tokenizer).save_pretrained(folder)
    return str(folder)
