"""Write a model as a folder that transformers loads, and check that it loads as it was trained."""

import dataclasses
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xlmindic.core.checksums import file_checksum
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, write_text
from xlmindic.hub import weights
from xlmindic.hub.files import files_in, write_json
from xlmindic.hub.integrity import save_weights
from xlmindic.hub.load import KIND_KEY, Head, load_encoder, load_head
from xlmindic.hub.normaliser_steps import why_not_compiled
from xlmindic.hub.sentence_modules import write_sentence
from xlmindic.hub.tokenizers import (
    HubTokenizer,
    pipeline_of,
    tokenizer_config,
    tokenizer_json,
    write_provenance,
)
from xlmindic.models.config import EncoderConfig
from xlmindic.models.encode import frame, on_devices, outputs_at
from xlmindic.models.families import family_of
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import SENTENCE, Module
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import Scheme
from xlmindic.tokenizer.base import SpecialIds, Tokenizer

_LOGIT_TEXTS, _LOGIT_ROW = 8, 64
_FAULT = "Nothing was exported. This is a fault in xlmindic: please report it."


def write_model(model: Pretrained, folder: Path, head: Head | None = None) -> None:
    """Everything but the card."""
    pipeline = pipeline_of(model.tokenizer)
    length = head.max_length if head else model.config.max_length
    config = transformers_config(model.config, model.tokenizer.special, head, model.has_mlm_head)
    write_json(folder / "config.json", config)
    write_json(
        folder / "tokenizer_config.json",
        tokenizer_config(model.tokenizer, length, model.config.segment_types > 1),
    )
    write_text(folder / "tokenizer.json", json.dumps(tokenizer_json(model.tokenizer), ensure_ascii=False))
    apart = (f"{SENTENCE}.", "classifier.") if model.sentence else ()
    encoder = {name: array for name, array in model.weights.items() if not name.startswith(apart)}
    tensors = weights.to_transformers(encoder, model.config, head.transformers_class if head else None)
    if model.sentence:
        _write_modules(model, folder, head)
    for name, scheme in schemes_to_call(pipeline).items():
        if scheme.source:
            write_text(folder / name, scheme.source)
    checksums = {name: file_checksum(as_path(path)) for name, path in files_in(folder).items()}
    save_weights(tensors, folder)
    write_provenance(folder, pipeline, checksums)


def _write_modules(model: Pretrained, folder: Path, head: Head | None) -> None:
    """No class of transformers classifies a sentence vector, so a classifier is one more module."""
    sentence, own = model.sentence, dict(model.weights)
    assert sentence
    if head:
        if any(module.kind == "truncate" for module in sentence.modules):
            raise XlmindicError(
                "sentence-transformers would cut this classifier's scores, and not its input. Fine-tune it "
                'with pooling = "first", or predict with xlmindic.load.'
            )
        name, last = f"{SENTENCE}.{len(sentence.modules)}", Module("dense", len(head.labels))
        own[f"{name}.kernel"] = own["classifier.kernel"] * np.float32(sentence.classifier_scale)
        own[f"{name}.bias"] = own["classifier.bias"]
        sentence = dataclasses.replace(
            sentence, max_length=head.max_length, modules=(*sentence.modules, last)
        )
    write_sentence(folder, sentence, own, model.config.hidden_size)


def schemes_to_call(pipeline: Pipeline | None) -> dict[str, Scheme]:
    """The schemes that are not in tokenizer.json, by their names or their files in the exported folder."""
    if pipeline is None or not why_not_compiled(pipeline):
        return {}
    return {
        f"table-{number}.toml" if scheme.source else scheme.name: scheme
        for number, scheme in enumerate(pipeline.schemes, 1)
    }


def pinned_normaliser(pipeline: Pipeline | None) -> str:
    """What a call of `transliterate` must add, for a model that was trained behind an earlier version."""
    is_earlier = pipeline and pipeline.normaliser != NORMALISER_VERSION
    return f", normaliser={pipeline.normaliser}" if pipeline and is_earlier else ""


def transformers_config(
    model: EncoderConfig, special: SpecialIds, head: Head | None = None, has_mlm_head: bool = True
) -> dict[str, Any]:
    family, name = family_of(model), "ForMaskedLM" if has_mlm_head else "Model"
    if head:
        name = "Model" if head.pooling == SENTENCE else f"For{head.transformers_class}"
    config = {
        "model_type": family.model_type,
        **family.to_transformers(model),
        "pad_token_id": special.pad,
        "bos_token_id": special.cls,
        "eos_token_id": special.sep,
        "cls_token_id": special.cls,
        "sep_token_id": special.sep,
        "architectures": [family.class_prefix + name],
    }
    if head:
        config[family.classifier_dropout_key] = head.dropout
        config |= {KIND_KEY: head.kind} if head.kind else {}
    if head and head.pooling == "mean":
        if not family.mean_pooling:
            raise XlmindicError(
                f"transformers' {family.title} classifies from the first token, and this model takes the "
                'mean. Fine-tune it with pooling = "first", or predict with xlmindic.load.'
            )
        config |= family.mean_pooling
    if head and head.labels:
        config["id2label"] = dict(enumerate(head.labels))
        config["label2id"] = {label: number for number, label in enumerate(head.labels)}
    return config


@dataclass(frozen=True)
class Agreement:
    """On one language's held-out lines."""

    lines: int
    tokens: int


def verify(model: Pretrained, folder: Path, held_out: Mapping[str, Sequence[str]]) -> dict[str, Agreement]:
    """Raises unless the folder gives the model's token ids, weights and logits."""
    loaded = load_encoder(str(folder))
    assert isinstance(loaded.tokenizer, HubTokenizer)
    loaded.tokenizer.after_compiled = None  # so that it reads as transformers will
    _, head = load_head(str(folder)) or (None, {})
    agreements = {
        language: _compare_ids(model.tokenizer, loaded.tokenizer, language, lines)
        for language, lines in held_out.items()
    }
    _compare_weights(model, loaded.weights | head)
    _compare_logits(on_devices(model), on_devices(loaded), held_out)
    return agreements


def _compare_ids(ours: Tokenizer, exported: Tokenizer, language: str, lines: Sequence[str]) -> Agreement:
    if not lines:
        raise XlmindicError(f"{language} has no held-out text to check the export on. Raise corpus.held_out.")
    tokens = 0
    for line, expected, found in zip(lines, ours.encode(lines), exported.encode(lines), strict=True):
        if found != expected:
            shown = f"{language} {line[:200]!r}"
            raise XlmindicError(f"the exported tokenizer gives other ids for {shown}. {_FAULT}")
        tokens += len(expected)
    return Agreement(len(lines), tokens)


def _compare_logits(model: Pretrained, loaded: Pretrained, held_out: Mapping[str, Sequence[str]]) -> None:
    """On lines of each language in turn, padded to rows of one length."""
    lines = filter(None, itertools.chain(*itertools.zip_longest(*held_out.values())))
    encoded = model.tokenizer.encode(list(itertools.islice(lines, _LOGIT_TEXTS)))
    for ids in frame(model, [each[: _LOGIT_ROW - 2] for each in encoded]):
        output_positions = np.arange(_LOGIT_ROW) % len(ids)
        if not np.array_equal(
            outputs_at(model, ids, output_positions), outputs_at(loaded, ids, output_positions)
        ):
            raise XlmindicError(f"the reloaded model's logits are not the trained model's. {_FAULT}")


def _compare_weights(model: Pretrained, found: Weights) -> None:
    for name, expected in model.weights.items():
        if not np.isfinite(expected).all():
            raise XlmindicError(f"{name} is not finite, so training diverged. Lower the learning rate.")
        if not np.array_equal(found.get(name, ()), expected):
            raise XlmindicError(f"the reloaded {name} is not the trained one. {_FAULT}")
