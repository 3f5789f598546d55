"""The tasks that match photos with captions: finding a photo's caption, and finding a photo by a sentence."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mmcontent.encoders.model import Model
from mmcontent.evaluation.inputs import Prompts
from mmcontent.evaluation.metrics import Metric, Metrics, Resampler, mean_metrics
from mmcontent.evaluation.ranking import Ranking, rank_by_cosine
from mmcontent.records.record import Record
from mmcontent.search.scoring import PairMask, compose_query, equal
from mmcontent.utils.grouping import codes
from mmcontent.variants.captions.instances import find_instance, name_words

NAME_SLOT = "{instance}"
MAX_REFERENCES = 3  # gallery photos that are tried with each sentence
DEPTHS = (1, 5, 10)


@dataclass(frozen=True)
class CaptionTask:
    """Searching a gallery's captions for a photo's instance.

    Attributes:
        template: Wraps each caption. If it holds `{instance}`, the ids take the place of the captions.
        owners: The instances that each caption describes.
    """

    template: str
    owners: dict[str, set[str]]

    @classmethod
    def of(cls, gallery: Sequence[Record], template: str) -> "CaptionTask":
        owners = defaultdict(set)
        for record in gallery:
            if words := _spoken(record.instance) if NAME_SLOT in template else record.caption:
                owners[words].add(record.instance)
        return cls(template, dict(owners))

    @property
    def prompts(self) -> Prompts:
        return Prompts([self.template.replace(NAME_SLOT, "{}")], list(self.owners))

    def hits(self, model: Model, queries: Sequence[Record], embeddings: Tensor) -> np.ndarray:
        """For each query, whether its nearest caption is one of its instance's. NaN if the instance has none."""
        if not self.owners:
            return np.full(len(queries), np.nan)
        texts = [text for text, own in self.owners.items() for _ in own]
        instances = [instance for own in self.owners.values() for instance in own]
        describes = _listed_pairs(instances, texts, [query.instance for query in queries])
        ranking = rank_by_cosine(embeddings, model.embed_texts(self.prompts.texts), describes)
        return np.where(ranking.average_precision.isnan(), np.nan, ranking.first_match == 0)


class ComposedQuery(NamedTuple):
    """A gallery photo of an instance and a sentence with "it" for its name, which together mean the photo `target`."""

    reference: Record
    words: str
    target: Record


@dataclass(frozen=True)
class SentenceTask:
    """Searches among photos that each have a sentence of their own, such as "asian doll on a window sill".

    Attributes:
        photos: The photos that are searched, with one record for each sentence.
        composed: The queries from a picture and words.
        uses_ids: Whether the sentences call the instances by their ids, so that those are names in words.
    """

    photos: list[Record]
    composed: list[ComposedQuery]
    uses_ids: bool

    @classmethod
    def of(cls, queries: Sequence[Record], gallery: Sequence[Record]) -> "SentenceTask | None":
        """None unless real photos of some instance have different captions. Else a caption only names an instance."""
        photos = [record for record in queries if record.caption and record.source is None]
        by_instance = _by_instance(photos)
        if not any(map(_captions_differ, by_instance.values())):
            return None
        references = _by_instance({(record.picture, record.instance): record for record in gallery}.values())
        composed = []
        for instance, own in by_instance.items():
            for photo, words in zip(own, without_name([str(one.caption) for one in own], instance), strict=True):
                if words:
                    others = (one for one in references[instance] if _are_apart(one, photo))
                    composed += [ComposedQuery(one, words, photo) for one in islice(others, MAX_REFERENCES)]
        named = sum(_find_id(photo.instance, str(photo.caption)) is not None for photo in photos)
        return cls(photos, composed, 2 * named > len(photos))

    def metrics(self, model: Model) -> Metrics:
        """Top-1 from the sentence; and from a picture with words, beside either alone."""
        ranking, instances = _retrieve(self.photos, model, "image")
        metrics = mean_metrics(Resampler(instances), {"sentence_acc1": ranking.first_match.numpy() == 0})
        if not self.composed:
            return metrics
        pictures = model.embed_images([query.reference.picture for query in self.composed])
        words = [query.words for query in self.composed]
        searched = model.embed_images(dict.fromkeys(photo.picture for photo in self.photos))
        embeddings = {
            "composed/acc1": compose_query(model, pictures, words, searched),
            "composed/picture_acc1": pictures,
            "composed/words_acc1": model.embed_texts(words),
        }
        # Each sentence counts once, as the mean over its references.
        sentences = codes([(query.target.picture, query.target.caption) for query in self.composed])
        owners = dict(zip(sentences.tolist(), (query.target.instance for query in self.composed), strict=True))
        outcomes = {
            key: np.bincount(sentences, self._hits(model, queries)) / np.bincount(sentences)
            for key, queries in embeddings.items()
        }
        return metrics | mean_metrics(Resampler(list(owners.values())), outcomes)

    def _hits(self, model: Model, queries: Tensor) -> np.ndarray:
        """Whether each finds a photo of its instance with its sentence. Its reference photo is not searched."""
        images = list(dict.fromkeys(photo.picture for photo in self.photos))
        meanings = [(photo.instance, photo.caption) for photo in self.photos]
        meant = [(query.target.instance, query.target.caption) for query in self.composed]
        shows = _listed_pairs(meanings, [photo.picture for photo in self.photos], meant)
        is_reference = equal([query.reference.picture for query in self.composed], images)
        return rank_by_cosine(queries, model.embed_images(images), shows, is_reference).first_match.numpy() == 0


def retrieval_metrics(records: Sequence[Record], model: Model) -> Metrics:
    """Image-text recall in both directions, under CLIP_benchmark's names: `image_retrieval` searches for images.

    Any valid match counts: each caption of an image, and each image with that caption.
    """
    captioned = [record for record in records if record.caption]
    metrics = {}
    for sought, label in (("image", "text → image"), ("text", "image → text")):
        ranking, instances = _retrieve(captioned, model, sought)
        resampler = Resampler(instances)
        for depth in DEPTHS:
            estimate = resampler.mean(ranking.first_match.numpy() < depth)
            metrics[f"{sought}_retrieval_recall@{depth}"] = Metric(f"{label}, top-{depth}", estimate)
    return metrics


def _retrieve(captioned: Sequence[Record], model: Model, sought: str) -> tuple[Ranking, list[str]]:
    """Search for each distinct caption's `image`, or for each distinct image's `text`.

    Returns:
        The ranking, and the instance of each of its queries.
    """
    pictures = {record.picture: record.instance for record in captioned}
    captions = {str(record.caption): record.instance for record in captioned}
    images = model.embed_images(list(pictures))
    texts = model.embed_texts(list(captions))
    of_images = [record.picture for record in captioned]
    of_texts = [record.caption for record in captioned]
    if sought == "image":
        return rank_by_cosine(texts, images, _listed_pairs(of_texts, of_images, captions)), list(captions.values())
    return rank_by_cosine(images, texts, _listed_pairs(of_images, of_texts, pictures)), list(pictures.values())


def _listed_pairs(keys: Sequence[Hashable], answers: Sequence[Hashable], queries: Iterable[Hashable]) -> PairMask:
    """The right answers of each query, where `keys[i]` has the answer `answers[i]`.

    The gallery is the distinct answers, in order of first appearance. A query that is not among the keys has none.
    """
    numbers = codes([*keys, *queries])
    listed, asked = numbers[: len(keys)], numbers[len(keys) :]
    shape = (numbers.max() + 1, len(set(answers)))
    matrix = sparse.csr_array((np.ones(len(keys), bool), (listed, codes(answers))), shape)
    return lambda rows: torch.from_numpy(matrix[asked[rows.numpy()]].toarray())


def without_name(captions: Sequence[str], instance: str) -> list[str | None]:
    """One instance's captions with "it" for its id, or else for the words that `find_instance` takes for it.

    A caption that says nothing else, or in which the instance cannot be told, gives None.
    """
    rewritten = []
    for caption, found in zip(captions, find_instance(captions, instance), strict=True):
        start, end = _find_id(instance, caption) or (found.start, found.end)
        words = f"{caption[:start]}it{caption[end:]}"
        rewritten.append(words if len(words.split()) > 1 else None)
    return rewritten


def _find_id(instance: str, caption: str) -> tuple[int, int] | None:
    """Where the caption holds the id, with any article."""
    name = r"[\s_]+".join(map(re.escape, _spoken(instance).split()))
    found = re.search(rf"(?<!\w)(?:(?:an?|the)\s+)?{name}(?!\w)", caption, re.IGNORECASE)
    return found.span() if found and name_words(instance) else None


def _by_instance(records: Iterable[Record]) -> dict[str, list[Record]]:
    grouped = defaultdict(list)
    for record in records:
        grouped[record.instance].append(record)
    return grouped


def _captions_differ(photos: Sequence[Record]) -> bool:
    captions = defaultdict(set)
    for photo in photos:
        captions[photo.picture].add(photo.caption)
    return len(set(map(frozenset, captions.values()))) > 1


def _spoken(instance: str) -> str:
    return instance.replace("_", " ")


def _are_apart(first: Record, second: Record) -> bool:
    return first.image != second.image and not (first.group and first.group == second.group)
