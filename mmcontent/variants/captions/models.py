"""Captions from models: for images that have none, and reworded by an instruction-tuned model, as in LaCLIP."""

import re
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import transformers

from mmcontent.encoders.hub import loading, pretrained, quiet
from mmcontent.records.images import load_image
from mmcontent.records.record import Record
from mmcontent.utils.cache import cache_get_or_compute
from mmcontent.utils.devices import inference, seeded
from mmcontent.utils.hashing import digest, file_digest, model_cache_key, stable_hash
from mmcontent.variants.captions.prompts import INSTANCE, caption_prompt, content_words
from mmcontent.variants.captions.words import COLOUR_WORDS, FUNCTION_WORDS

MAX_TOKENS = 48
TRIES = 8  # rewordings sampled for each caption
REWORD = "Say this caption in another order. Keep every noun and adjective, and add none."
REWORD_EXAMPLES = {
    "a brown horse with a white mane": "a horse that is brown and has a white mane",
    "a small wooden chair": "a wooden chair that is small",
    "a boy holding a yellow kite": "a boy who is holding a yellow kite",
}


class Captioner:
    """An image-to-text model, such as BLIP."""

    def __init__(self, name: str, precision: str = "auto") -> None:
        self.name = name
        self.precision = precision
        self.cache_key = model_cache_key(name)

    def captioned(self, record: Record) -> Record:
        key = digest(self.cache_key, file_digest(record.image), record.box)
        return replace(record, caption=cache_get_or_compute("captions", key, lambda: self._caption(record)) or None)

    def _caption(self, record: Record) -> str:
        model, processor = self._loaded
        inputs = processor(images=load_image(record.picture, at_least=512), return_tensors="pt").to(model.device)
        with quiet(), inference(model.device, self.precision):
            tokens = model.generate(**inputs, max_new_tokens=MAX_TOKENS, do_sample=False)
        return " ".join(processor.decode(tokens[0], skip_special_tokens=True).split())

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading("captions.captioner", self.name, "or leave it unset"):
            model = pretrained(transformers.AutoModelForImageTextToText, self.name)
            return model, transformers.AutoProcessor.from_pretrained(self.name, trust_remote_code=False)


class CaptionWriter:
    """An instruction-tuned model, either encoder-decoder or chat. Rules check all that it says."""

    def __init__(self, name: str, seed: int, precision: str = "auto") -> None:
        self.name = name
        self.seed = seed
        self.precision = precision
        self.cache_key = model_cache_key(name)

    def rewrites(self, record: Record, count: int) -> list[Record]:
        """Up to `count` more rows for the image. Only the content words are reworded; style words stay as they are."""
        if not count or (prompt := caption_prompt(record)) is None:
            return []
        key = digest(self.cache_key, REWORD, REWORD_EXAMPLES, prompt.subject, (TRIES, self.seed))
        faithful = {
            content_words(answer): answer
            for answer in cache_get_or_compute("captions", key, lambda: self._rewordings(prompt.subject))
            if is_faithful(prompt.subject, answer) and content_words(answer) != content_words(prompt.subject)
        }
        rows = []
        for subject in list(faithful.values())[:count]:
            content = {**record.content, INSTANCE: subject} if prompt.is_parsed else record.content
            rows.append(replace(record, caption=str(replace(prompt, subject=subject, sentence=None)), content=content))
        return rows

    def _rewordings(self, caption: str) -> list[str]:
        model, tokenizer = self._loaded
        if tokenizer.chat_template:
            turns = [
                {"role": role, "content": words}
                for asked, answer in [*REWORD_EXAMPLES.items(), (caption, None)]
                for role, words in (("user", f"{REWORD}\n{asked}"), ("assistant", answer))
                if words
            ]
            inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        else:
            pairs = [*REWORD_EXAMPLES.items(), (caption, "")]
            shown = [f"Caption: {asked}\nAnswer: {answer}" for asked, answer in pairs]
            inputs = tokenizer("\n\n".join([REWORD, *shown]).strip(), return_tensors="pt")
        sampling = {"do_sample": True, "num_return_sequences": TRIES, "temperature": 0.8}
        with quiet(), inference(model.device, self.precision), seeded(stable_hash(self.seed, caption), model.device):
            tokens = model.generate(**inputs.to(model.device), max_new_tokens=MAX_TOKENS, **sampling)
        tokens = tokens if model.config.is_encoder_decoder else tokens[:, inputs["input_ids"].shape[1] :]
        return [
            one.strip().partition("\n")[0].strip(' ."')
            for one in tokenizer.batch_decode(tokens, skip_special_tokens=True)
        ]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading("captions.model", self.name, "or leave it unset"):
            is_seq2seq = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False).is_encoder_decoder
            kind = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
            return pretrained(kind, self.name), transformers.AutoTokenizer.from_pretrained(
                self.name, trust_remote_code=False
            )


def is_faithful(original: str, rewrite: str) -> bool:
    """Whether the rewrite has the same content words, and each colour and number still stands by its thing."""
    before = _stems(original)
    after = _stems(rewrite)
    neighbours = set(map(frozenset, pairwise(after)))
    bound = [pair for pair in pairwise(before) if COLOUR_WORDS.fullmatch(pair[0]) or pair[0][0].isdigit()]
    return set(before) == set(after) and all(frozenset(pair) in neighbours for pair in bound)


def _stems(text: str) -> list[str]:
    words = re.findall(r"\d+(?:[.,]\d+)*%?|[^\W\d]+[+#]*", text.casefold())
    return [re.sub(r"(?<=\w{3})ing$", "", word) for word in words if word not in FUNCTION_WORDS]
