"""The score of a query against a gallery picture: one minus a weighted geometric mean of cosine distances.

The distances are those to the picture, to its instance's prototype (the mean of its variants or pictures), to the
instance's captions and, for the best few pictures, between patches. A score does not depend on the other
instances' scores, so one threshold serves all queries. A copy of a gallery picture scores 1, and where there is
nothing but one picture to go by, the score is the cosine.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcontent.encoders.model import Model
from mmcontent.records.record import Record
from mmcontent.search.descriptors import (
    Descriptors,
    describe_captions,
    describe_images,
    describe_variants,
    patch_similarity,
    texts_of,
)
from mmcontent.utils.errors import UserError
from mmcontent.utils.grouping import codes
from mmcontent.utils.progress import bar

SCORINGS = ("cosine", "fused", "full")
DEFAULT_SCORING = "full"
TEMPLATE = "a photo of {}."  # around captions and text queries

# The exponents of the distances. docs/search.md says how they were chosen.
WEIGHTS = {"pictures": 0.5, "prototypes": 0.5, "captions": 5.0, "patches": 1.5}
SHORTLIST = 10  # pictures that are re-ranked
ROUNDING = 1e-5  # a smaller distance is that between two copies of a picture
MIN_CAPTION_AGREEMENT = 0.75  # chance is 0.5
MAX_CAPTIONS_CHECKED = 1000
MIN_PICTURES_SORTED = 32
SCORES_AT_ONCE = 2**24  # with fewer, a large gallery is read from memory again for every handful of queries

# For a query made of a picture and words.
IMAGE_WEIGHT = 0.65  # against 1 for the words
NEUTRAL_TEXT = "a photo of it."
MAX_PHOTOS_SAMPLED = 2048
MIN_SPREAD = 1e-6

PairMask = Callable[[Tensor], Tensor]  # from the indices of some queries to a mask, [those queries, gallery rows]


class Candidates(NamedTuple):
    """The best instances for each query, best first, each as the index of its best picture. All are [queries, k]."""

    pictures: Tensor
    scores: Tensor  # -inf where fewer than k instances are in view


def equal(of_queries: Sequence[Hashable], of_gallery: Sequence[Hashable]) -> PairMask:
    """The pairs of a query and a gallery row whose values are equal."""
    numbers = torch.from_numpy(codes([*of_queries, *of_gallery])).int()
    left, right = numbers.split([len(of_queries), len(of_gallery)])
    return lambda rows: left[rows, None] == right


def require_scoring(scoring: str) -> None:
    if scoring not in SCORINGS:
        raise UserError(f"There is no scoring '{scoring}'. Use {', '.join(SCORINGS)}.")


class Scorer:
    """Scores queries against the pictures of a gallery.

    Args:
        gallery: The pictures. A part that they lack is left out of the score.
        instances: The instance of each picture.
        scoring: "cosine" for the picture alone; "fused" adds prototypes and captions; "full" adds patches.
    """

    def __init__(self, gallery: Descriptors, instances: Sequence[Hashable], scoring: str) -> None:
        require_scoring(scoring)
        self.gallery = gallery
        self.instances = torch.from_numpy(codes(instances)).long()
        self._sizes = self.instances.bincount()
        self._vectors: dict[str, Tensor] = {}  # for each picture, its share of its instance's prototype or caption
        if scoring != "cosine":
            if gallery.variants is not None:
                has_variants = gallery.variants.any(dim=1, keepdim=True)
                self._vectors["prototypes"] = torch.where(has_variants, gallery.variants, gallery.embeddings)
            elif len(self._sizes) < len(gallery):
                self._vectors["prototypes"] = gallery.embeddings
            if gallery.captions is not None and _captions_fit(gallery.embeddings, gallery.captions):
                self._vectors["captions"] = gallery.captions
        self._means = {name: self._instance_means(vectors) for name, vectors in self._vectors.items()}
        self.uses_patches = scoring == "full" and gallery.patches is not None

    @classmethod
    def from_records(
        cls, model: Model, records: Iterable[Record], scoring: str, template: str, variants: Iterable[Record] = ()
    ) -> "Scorer":
        """A scorer whose pictures are the distinct triples of image, box and instance, in the records' order."""
        require_scoring(scoring)
        pictures: dict[tuple[Any, str], list[Record]] = defaultdict(list)
        for record in records:
            pictures[record.picture, record.instance].append(record)
        gallery = describe_images(model, [picture for picture, _ in pictures], with_patches=scoring == "full")
        if scoring != "cosine":
            captions = describe_captions(model, [texts_of(own) for own in pictures.values()], template)
            sources = [(first.image, first.instance if first.box else None) for first, *_ in pictures.values()]
            gallery = replace(gallery, captions=captions, variants=describe_variants(model, sources, variants))
        return cls(gallery, [instance for _, instance in pictures], scoring)

    @property
    def evidence(self) -> list[str]:
        """The parts that the scores use. Two scorers' scores are on one scale only if this is the same."""
        is_used = {
            "pictures": True,
            "captions": "captions" in self._vectors,
            "variants": "prototypes" in self._vectors and self.gallery.variants is not None,
            "patches": self.uses_patches,
        }
        return [name for name in is_used if is_used[name]]

    def scores(self, queries: Descriptors, hidden: Tensor | None = None) -> Tensor:
        """The scores of a chunk of queries, [queries, pictures]. Queries without patch codes are not re-ranked.

        Args:
            hidden: A mask of that shape. Such a picture scores -inf, and the others score as if it were not there.
        """
        scores = (queries.embeddings @ self.gallery.embeddings.T).nan_to_num_(0)
        is_reranked = self.uses_patches and queries.patches is not None
        weights = {name: WEIGHTS[name] for name in ("pictures", *self._vectors)}
        if "prototypes" not in weights:  # each picture is its own
            weights["pictures"] += WEIGHTS["prototypes"]
        total = sum(weights.values()) + (WEIGHTS["patches"] if is_reranked else 0)
        if self._vectors or is_reranked:
            logarithms = self._fuse(queries.embeddings, scores, weights, hidden)
            scores = logarithms.div_(total).expm1_().neg_()
        if hidden is not None:
            scores.masked_fill_(hidden, -torch.inf)
        if is_reranked:
            self._rerank(queries, scores, WEIGHTS["patches"] / total)
        return scores

    def chunks(self, queries: Descriptors, hidden: PairMask | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """The indices of some queries and their `scores`, as many at a time as fit in memory."""
        with bar("Searching", len(queries), transient=True) as advance:
            for rows in torch.arange(len(queries)).split(max(1, SCORES_AT_ONCE // len(self.gallery))):
                yield rows, self.scores(queries[rows], hidden(rows) if hidden else None)
                advance(len(rows))

    def best(
        self, queries: Descriptors, count: int, hidden: PairMask | None = None, distinct: bool = True
    ) -> Candidates:
        """The `count` best instances of any number of queries, in bounded memory. Ties go to the earlier picture.

        Args:
            hidden: From the indices of some queries to the argument of `scores`.
            distinct: If false, the best pictures instead, even where they show one instance.
        """
        count = min(count, len(self._sizes) if distinct else len(self.gallery))
        found = Candidates(torch.empty(len(queries), count, dtype=torch.long), torch.empty(len(queries), count))
        enough = max(MIN_PICTURES_SORTED, int(self._sizes.topk(min(count, len(self._sizes))).values.sum()))
        for rows, scores in self.chunks(queries, hidden):
            pictures = scores.topk(min(enough, len(self.gallery)), sorted=False).indices.sort().values
            pictures = pictures.gather(1, scores.gather(1, pictures).argsort(descending=True, stable=True))
            if distinct:
                pictures = pictures.gather(1, _is_repeat(self.instances[pictures]).argsort(stable=True))
            found.pictures[rows] = pictures[:, :count]
            found.scores[rows] = scores.gather(1, pictures[:, :count])
        return found

    def _fuse(self, queries: Tensor, cosines: Tensor, weights: dict[str, float], hidden: Tensor | None) -> Tensor:
        """The weighted sum of the logarithms of the distances. It takes the memory of `cosines`."""
        by_instance = []
        for name in self._vectors:
            similarities = self._instance_cosines(name, queries, hidden)
            if name == "captions":
                similarities = self._fill_uncaptioned(similarities, cosines, hidden)
            by_instance.append(_log_distance_(similarities.nan_to_num_(0)).mul_(weights[name]))
        logarithms = _log_distance_(cosines).mul_(weights["pictures"])
        for term in by_instance:
            logarithms += term if len(self._sizes) == len(self.gallery) else term[:, self.instances]
        return logarithms

    def _instance_means(self, vectors: Tensor) -> Tensor:
        sums = torch.zeros(len(self._sizes), vectors.shape[1])
        for instances, chunk in zip(self.instances.split(4096), vectors.split(4096), strict=True):
            sums.index_add_(0, instances, chunk.float())
        return normalize(sums, dim=1, out=sums)

    def _instance_cosines(self, name: str, queries: Tensor, hidden: Tensor | None) -> Tensor:
        """[queries, instances]. Exactly 0 for an instance that has no such vector in view."""
        cosines = queries @ self._means[name].T
        if hidden is None:
            return cosines
        counts = torch.zeros_like(cosines).index_add_(1, self.instances, hidden.float())
        cosines.masked_fill_(counts > 0, 0)
        is_partly_hidden = (counts > 0) & (counts < self._sizes)
        for instance in is_partly_hidden.any(dim=0).nonzero()[:, 0].tolist():
            rows = is_partly_hidden[:, instance].nonzero()[:, 0]
            members = self._members[instance]
            in_view = ~hidden[rows[:, None], members]
            means = normalize(in_view.float() @ self._vectors[name][members].float(), dim=1)
            cosines[rows, instance] = (queries[rows] * means).sum(dim=1)
        return cosines

    @cached_property
    def _members(self) -> Sequence[Tensor]:
        return self.instances.argsort(stable=True).split(self._sizes.tolist())

    def _fill_uncaptioned(self, to_captions: Tensor, to_pictures: Tensor, hidden: Tensor | None) -> Tensor:
        """An instance with no caption borrows that of the nearest picture with one, so that it is not penalised."""
        is_missing = to_captions == 0
        if not is_missing.any():
            return to_captions
        is_unfit = is_missing[:, self.instances] if hidden is None else is_missing[:, self.instances] | hidden
        nearest = to_pictures.masked_fill(is_unfit, -torch.inf).argmax(dim=1, keepdim=True)
        return torch.where(is_missing, to_captions.gather(1, self.instances[nearest]), to_captions)

    def _rerank(self, queries: Descriptors, scores: Tensor, exponent: float) -> None:
        """Rescore each query's shortlist by patches. That only raises scores, so it stays ahead of the rest."""
        assert queries.patches is not None and self.gallery.patches is not None
        before, shortlists = scores.topk(min(SHORTLIST, scores.shape[1]))
        similarities = torch.stack(
            [
                patch_similarity(query, self.gallery.patches[shortlist])
                for query, shortlist in zip(queries.patches, shortlists, strict=True)
            ]
        )
        after = 1 - (1 - before) * (1 - similarities).clamp(0, 1) ** exponent
        scores.scatter_(1, shortlists, torch.where(before.isfinite(), after, before))


def compose_query(model: Model, images: Tensor, texts: Sequence[str], photos: Tensor) -> Tensor:
    """Queries for "this object, on a shelf": a weighted sum of an image's embedding and the direction of its words.

    That direction is the text's embedding less that of a text which says nothing. Each part is first scaled so
    that its scores over the photos have unit variance, since training changes the two scales severalfold.

    Args:
        model: The model that embedded the images.
        images: Unit embeddings, [n, d].
        texts: For each image, words such as "on a shelf" or "it is lying on a sofa". One image or text serves all.
        photos: The embeddings that will be searched, [m, d].

    Returns:
        Unit vectors, [n, d], to compare with `photos`.
    """
    if len(images) != len(texts) and 1 not in (len(images), len(texts)):
        raise UserError(f"There are {len(images)} images and {len(texts)} texts. Give a text for each, or just one.")
    embedded = model.embed_texts([*texts, NEUTRAL_TEXT])
    directions = embedded[:-1] - embedded[-1]
    sample = photos[:: 1 + len(photos) // MAX_PHOTOS_SAMPLED]
    return normalize(IMAGE_WEIGHT * _standardized(images, sample) + _standardized(directions, sample), dim=-1)


def _standardized(queries: Tensor, photos: Tensor) -> Tensor:
    return queries / (queries @ photos.T).std(dim=1, correction=0, keepdim=True).clamp(min=MIN_SPREAD)


def _log_distance_(cosines: Tensor) -> Tensor:
    return torch.threshold_(cosines.neg_().add_(1), ROUNDING, 0).log_()


def _is_repeat(values: Tensor) -> Tensor:
    """For each entry, whether an earlier one in its row is equal."""
    ordered, order = values.sort(stable=True)
    repeats = torch.zeros_like(values, dtype=torch.bool)
    return repeats.scatter_(1, order[:, 1:], ordered[:, 1:] == ordered[:, :-1])


def _captions_fit(embeddings: Tensor, captions: Tensor) -> bool:
    """Whether pictures mostly prefer their own caption to another's. If not, captions would only add noise."""
    rows = captions.any(dim=1).nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) // MAX_CAPTIONS_CHECKED]
    cosines = embeddings[rows] @ captions[rows].float().T
    leads = cosines.diagonal()[:, None] - cosines
    leads = leads[leads.abs() > ROUNDING]  # leaves out equal captions
    return bool((leads > 0).float().mean() >= MIN_CAPTION_AGREEMENT)
