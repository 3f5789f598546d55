"""Converting CLIP ViT and SigLIP between transformers and open_clip, with preprocessing and tokenizer."""

from mmcontent.encoders.encoder import Encoder
from mmcontent.utils.errors import UserError, optional


class NoEquivalent(Exception):
    """Names the part of a model that the other library cannot express."""


def convert(encoder: Encoder, library: str, name: str) -> Encoder:
    """The same model in `library`. Its adapters must have been merged."""
    if encoder.library == library:
        return encoder
    try:
        if encoder.library not in ("transformers", "open_clip"):
            raise NoEquivalent("an encoder family of its own")
        converted = optional(f"mmcontent.encoders.conversion.to_{library}", "openclip").convert(encoder)
    except NoEquivalent as part:
        raise UserError(
            f"{name} has {part}, which {library} cannot express. Export it for {encoder.library}."
        ) from None
    converted.lineage = encoder.lineage
    return converted
