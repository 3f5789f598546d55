"""Tiny random diffusion models and their helpers, on the real classes and in the published layouts."""

import diffusers
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import pre_tokenizers

from mmcontent.encoders.tiny import tiny_folder

TRANSFORMERS = ["sd3", "flux", "flux-fill", "flux-kontext", "qwen-edit", "qwen-edit-plus"]
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = TOWER | {"image_size": 32, "patch_size": 8, "projection_dim": 16}
NOISE = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}


def make_generator(kind, folder):
    """`kind` is a family, alone or followed by +controlnet or +adapter. Returns what a recipe would name."""
    family, _, part = kind.partition("+")
    if not folder.exists():
        torch.manual_seed(0)
        if part == "controlnet":
            controlnet(family).save_pretrained(folder)
        elif part == "adapter":
            make_adapter(family, folder)
        elif family in TRANSFORMERS:
            {"sd3": sd3, "flux": flux, "qwen": qwen}[family.partition("-")[0]](family).save_pretrained(folder)
        else:  # the default generator's repository has safetensors only in half precision
            pipeline(family).save_pretrained(folder, variant="fp16" if "inpainting" in family else None)
    return str(folder / "ip-adapter.safetensors" if part == "adapter" else folder)


def unet(family):
    xl = {
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 4,
        "projection_class_embeddings_input_dim": 6 * 4 + 16,
        "cross_attention_dim": 32,
    }
    return diffusers.UNet2DConditionModel(
        sample_size=8,
        in_channels=9 if "inpainting" in family else 4,
        block_out_channels=(8, 16),
        layers_per_block=1,
        norm_num_groups=4,
        attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        use_linear_projection=not family.startswith("sd15"),
        **(xl if "xl" in family else {"cross_attention_dim": 16}),
    )


def scheduler(family):
    if "turbo" in family:
        kind = diffusers.EulerAncestralDiscreteScheduler if "xl" in family else diffusers.EulerDiscreteScheduler
        return kind(timestep_spacing="trailing", **NOISE)
    if family == "sd15":
        return diffusers.PNDMScheduler(skip_prk_steps=True, **NOISE)
    if family == "sdxl":
        return diffusers.EulerDiscreteScheduler(timestep_spacing="leading", **NOISE)
    return diffusers.DDIMScheduler(
        clip_sample=False, prediction_type="v_prediction" if family == "sd21" else "epsilon", **NOISE
    )


def clip_text():
    """A tokenizer, and the configuration of a text encoder for it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_folder("clip"), model_max_length=77)
    special = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")}
    text = transformers.CLIPTextConfig(**TOWER, **special, vocab_size=len(tokenizer), projection_dim=16)
    return tokenizer, text


def autoencoder(**options):
    return diffusers.AutoencoderKL(
        block_out_channels=(8,) * 4,
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        norm_num_groups=4,
        **options,
    )


def pipeline(family):
    tokenizer, text = clip_text()
    parts = {"vae": autoencoder(), "unet": unet(family), "scheduler": scheduler(family), "tokenizer": tokenizer}
    parts["text_encoder"] = transformers.CLIPTextModel(text)
    if "xl" in family:
        second = transformers.CLIPTextModelWithProjection(text)
        return diffusers.StableDiffusionXLPipeline(**parts, text_encoder_2=second, tokenizer_2=tokenizer)
    if not family.startswith("sd15"):
        return diffusers.StableDiffusionPipeline(
            **parts, safety_checker=None, feature_extractor=None, requires_safety_checker=False
        )
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    checker = StableDiffusionSafetyChecker(transformers.CLIPConfig(vision_config=VISION, projection_dim=16))
    kind = diffusers.StableDiffusionInpaintPipeline if "inpainting" in family else diffusers.StableDiffusionPipeline
    extractor = transformers.CLIPImageProcessor(size=32, crop_size=32)
    return kind(**parts, safety_checker=checker, feature_extractor=extractor)


def t5(tokenizer):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return transformers.T5EncoderModel(transformers.T5Config(vocab_size=len(tokenizer), **sizes))


def sd3(family):
    tokenizer, text = clip_text()
    sizes = {"joint_attention_dim": 32, "caption_projection_dim": 16, "pooled_projection_dim": 32}
    return diffusers.StableDiffusion3Pipeline(
        transformer=diffusers.SD3Transformer2DModel(
            sample_size=8, num_layers=1, attention_head_dim=8, num_attention_heads=2, pos_embed_max_size=8, **sizes
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=autoencoder(latent_channels=16, shift_factor=0.06),
        text_encoder=transformers.CLIPTextModelWithProjection(text),
        text_encoder_2=transformers.CLIPTextModelWithProjection(text),
        text_encoder_3=t5(tokenizer),
        **dict.fromkeys(["tokenizer", "tokenizer_2", "tokenizer_3"], tokenizer),
    )


def flux(family):
    tokenizer, text = clip_text()
    kind = {"flux": "FluxPipeline", "flux-fill": "FluxFillPipeline", "flux-kontext": "FluxKontextPipeline"}[family]
    transformer = diffusers.FluxTransformer2DModel(
        in_channels=16 + 16 + 256 if family == "flux-fill" else 16,  # Fill also reads the masked picture and the mask
        out_channels=16,
        num_layers=1,
        num_single_layers=1,
        attention_head_dim=16,
        num_attention_heads=1,
        joint_attention_dim=32,
        pooled_projection_dim=16,
        guidance_embeds=True,
        axes_dims_rope=(4, 6, 6),
    )
    return getattr(diffusers, kind)(
        transformer=transformer,
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=autoencoder(shift_factor=0.1),
        text_encoder=transformers.CLIPTextModel(text),
        text_encoder_2=t5(tokenizer),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
    )


def qwen(family):
    special = ["<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
    letters = {letter: index for index, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = transformers.Qwen2Tokenizer(vocab=letters, merges=[])
    tokenizer.add_tokens(special, special_tokens=True)
    names = ["vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id"]
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 2]}
    config = transformers.Qwen2_5_VLConfig(
        text_config=TOWER | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "rope_parameters": rope},
        vision_config={"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 16},
        **dict(zip(names, tokenizer.convert_tokens_to_ids(special[2:]), strict=True)),
    )
    images = transformers.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 56**2})
    sizes = {"attention_head_dim": 16, "num_attention_heads": 1, "joint_attention_dim": 16, "axes_dims_rope": (4, 6, 6)}
    kind = diffusers.QwenImageEditPlusPipeline if family.endswith("plus") else diffusers.QwenImageEditPipeline
    return kind(
        transformer=diffusers.QwenImageTransformer2DModel(in_channels=16, out_channels=4, num_layers=1, **sizes),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
        vae=diffusers.AutoencoderKLQwenImage(
            base_dim=4, z_dim=4, dim_mult=[1] * 4, num_res_blocks=1, latents_mean=[0.0] * 4, latents_std=[1.0] * 4
        ),
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(config),
        tokenizer=tokenizer,
        processor=transformers.Qwen2VLProcessor(images, tokenizer, transformers.Qwen2VLVideoProcessor()),
    )


def controlnet(family):
    model = diffusers.ControlNetModel.from_unet(
        unet(family.removesuffix("-inpainting")), conditioning_embedding_out_channels=(4, 4, 4, 4)
    )
    for parameter in model.parameters():
        if not parameter.any():  # a new ControlNet starts with no influence
            torch.nn.init.normal_(parameter, std=0.3)
    return model


def make_adapter(family, folder):
    model = unet(family)
    width = model.config.cross_attention_dim
    tensors = {"image_proj.proj.weight": torch.randn(4 * width, 16), "image_proj.proj.bias": torch.zeros(4 * width)}
    tensors |= {"image_proj.norm.weight": torch.ones(width), "image_proj.norm.bias": torch.zeros(width)}
    for index, name in enumerate(model.attn_processors):
        if "attn2" in name:
            rows = model.get_submodule(name.removesuffix(".processor")).to_k.out_features
            tensors |= {f"ip_adapter.{index}.to_{kind}_ip.weight": torch.randn(rows, width) for kind in "kv"}
    encoder = transformers.CLIPVisionModelWithProjection(transformers.CLIPVisionConfig(**VISION))
    encoder.save_pretrained(folder / "image_encoder")
    save_file(tensors, folder / "ip-adapter.safetensors")


def make_dino(folder):
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**TOWER, image_size=32, patch_size=4)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32}).save_pretrained(
        folder
    )


def make_blip(folder):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "mug", "fish", "car"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    text = TOWER | {"vocab_size": len(words), "encoder_hidden_size": 16, "bos_token_id": 2, "sep_token_id": 3}
    model = transformers.BlipForConditionalGeneration(transformers.BlipConfig(text_config=text, vision_config=VISION))
    model.text_decoder.cls.predictions.bias.data[:5] = -10
    model.save_pretrained(folder)
    images = transformers.BlipImageProcessor(size={"height": 32, "width": 32})
    transformers.BlipProcessor(images, tokenizer).save_pretrained(folder)


def owlvit():
    """A detector and its processor."""
    torch.manual_seed(0)
    tokenizer, _ = clip_text()
    text = TOWER | {"vocab_size": len(tokenizer)}
    config = transformers.OwlViTConfig(text_config=text, vision_config=VISION, projection_dim=16)
    images = transformers.OwlViTImageProcessor(size={"height": 32, "width": 32})
    model = transformers.OwlViTForObjectDetection(config).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return model, transformers.OwlViTProcessor(images, tokenizer)


def sam2(side):
    """A segmenter for inputs of this side, and its processor."""
    torch.manual_seed(0)
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=4,
        blocks_per_stage=[1] * 4,
        embed_dim_per_stage=[4, 8, 16, 32],
        num_attention_heads_per_stage=[1] * 4,
        global_attention_blocks=[],
    )
    vision = transformers.Sam2VisionConfig(
        backbone_config=backbone,
        backbone_channel_list=[32, 16, 8, 4],
        backbone_feature_sizes=[[side // stride] * 2 for stride in (4, 8, 16)],
        fpn_hidden_size=32,
    )
    config = transformers.Sam2Config(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 32, "image_size": side},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    return transformers.Sam2Model(config).eval(), transformers.Sam2ImageProcessor()
