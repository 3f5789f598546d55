"""Loading and prompting OWL-ViT (Minderer et al., ECCV 2022) or OWLv2, for automatic masks and for box proposals."""

from collections.abc import Sequence
from typing import Any

import transformers

from mmcontent.encoders.hub import pretrained


def load_owl(name: str) -> tuple[Any, Any]:
    """The model and its processor. Call it within `hub.loading`, which explains a failure."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if not config.model_type.startswith("owl"):
        raise ValueError("it is not an OWL-ViT or OWLv2 model")
    model = pretrained(transformers.AutoModelForZeroShotObjectDetection, name)
    return model, transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)


def query_tokens(model: Any, processor: Any, names: Sequence[str]) -> Any:
    """The tokenized prompts for objects' names, on the model's device."""
    tokens = processor.tokenizer(
        [f"a photo of {name}" for name in names],
        padding="max_length",
        truncation=True,
        max_length=model.config.text_config.max_position_embeddings,
        return_tensors="pt",
    )
    return tokens.to(model.device)
