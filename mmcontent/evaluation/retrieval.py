"""Image-text retrieval. Any valid match counts: each caption of an image, and each image with that caption."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from mmcontent.encoders.model import Model
from mmcontent.evaluation.bootstrap import Figure, Resampler, codes
from mmcontent.evaluation.ranking import Pairs, rank
from mmcontent.records.record import Record

DEPTHS = (1, 5, 10)


def retrieval_figures(records: Sequence[Record], model: Model) -> dict[str, Figure]:
    """Under CLIP_benchmark's names, in which `image_retrieval` is text searching for images."""
    captioned = [record for record in records if record.caption]
    pictures = {record.image: record.instance for record in captioned}
    captions = {str(record.caption): record.instance for record in captioned}
    places = codes([record.image for record in captioned]), codes([record.caption for record in captioned])
    valid = sparse.csr_array((np.ones(len(captioned), bool), places))
    images, texts = model.embed_images(pictures), model.embed_texts(captions)
    searches = (
        ("image", "text → image", rank(texts, images, _rows_of(valid.T.tocsr())), captions),
        ("text", "image → text", rank(images, texts, _rows_of(valid)), pictures),
    )
    return {
        f"{sought}_retrieval_recall@{depth}": Figure(
            f"{label}, top-{depth}", Resampler(list(owners.values())).mean(ranking.first_match.numpy() < depth)
        )
        for sought, label, ranking, owners in searches
        for depth in DEPTHS
    }


def _rows_of(matrix: sparse.csr_array) -> Pairs:
    return lambda rows: torch.from_numpy(matrix[rows.numpy()].toarray())
