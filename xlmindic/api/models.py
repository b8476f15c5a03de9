"""Load a model, use it, and export it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from upath import UPath

from xlmindic.api.text import behind_romanisation
from xlmindic.api.values import (
    as_location,
    as_name,
    as_names,
    show_blocks,
)
from xlmindic.core.errors import XlmindicError
from xlmindic.data import in_memory

if TYPE_CHECKING:
    import numpy as np

    from xlmindic.api.values import Location
    from xlmindic.models.pretrained import Pretrained
    from xlmindic.store.models import Loaded


class Model:
    """An encoder with its tokenizer, from `load`. It takes text as people write it."""

    def __init__(self, loaded: Loaded):
        from xlmindic.tokenizer.losses import mark_warnings, unknown_warnings

        self._loaded, self._checks = loaded, [mark_warnings, unknown_warnings]

    def __repr__(self) -> str:
        return f"<xlmindic.Model {self._loaded.source}>"

    def encode(
        self,
        texts: str | Iterable[str],
        layer: int | None = None,
        pooling: Literal["mean", "first"] | None = None,
    ) -> np.ndarray:
        """[texts, width], or [width] for one string. Layer 0 is the embedding output.

        With no `layer` or `pooling`, it is a sentence encoder's own vector, or else the last layer's mean.
        """
        from xlmindic.models.encode import encode

        self._check(listed := [texts] if isinstance(texts, str) else in_memory.texts(texts))
        vectors = encode(self._on_devices, listed, layer, pooling)
        return vectors[0] if isinstance(texts, str) else vectors

    def fill_mask(self, text: str | Iterable[str], top_k: int = 5) -> list[Any]:
        """The likeliest tokens for the mask, as transformers' fill-mask pipeline gives them.

        A model that reads ISO 15919 or Devanagari answers in the Brahmic script that `text` is in.
        """
        from xlmindic.models.answers import in_script_of
        from xlmindic.models.encode import fill_mask

        if not isinstance(text, str):
            return [self.fill_mask(each, top_k) for each in in_memory.texts(text)]
        tokenizer = self._loaded.encoder.tokenizer
        self._check(text.split(tokenizer.pieces[tokenizer.special.mask]))
        return in_script_of(text, fill_mask(self._on_devices, text, top_k), tokenizer)

    def predict(self, inputs: str | Iterable[Any]) -> Any:
        """A fine-tuned model's label, tags, option or answer for each input or row, or for one string."""
        is_one = isinstance(inputs, str) or (isinstance(inputs, Mapping) and not in_memory.is_table(inputs))
        self._check(listed := [inputs] if is_one else self._loaded.inputs(inputs))
        answers = self._loaded.predict(listed)
        return answers[0] if isinstance(inputs, str) else answers

    @functools.cached_property
    def _on_devices(self) -> Pretrained:
        from xlmindic.models.encode import on_devices

        return on_devices(self._loaded.encoder)

    def _check(self, inputs: list[Any]) -> None:
        """Warns of each thing that the tokenizer loses, at the first call that shows it."""
        from xlmindic.core.progress import warn

        model, texts = self._loaded.encoder, {"": list(_strings(inputs))}
        for check in list(self._checks):
            if warnings := check(model.tokenizer, model.name, texts):
                self._checks.remove(check)
            for warning in warnings:
                warn(warning)


def load(
    model: Location,
    scheme: str | Sequence[str] = (),
    *,
    language: str | None = None,
    romanisation: Any = None,
) -> Model:
    """From RUN/ARM[/SEED], a Hub id, a transformers folder, or the folder of a task that kept its models.

    `scheme` transliterates for a model from elsewhere. `language` chooses among a task's per-language models.
    With a `romanisation`, or one for each of several languages, typed text is restored to its script first.
    """
    from xlmindic.store.models import load_any

    return Model(behind_romanisation(load_any(str(model), as_names(scheme), language), romanisation))


def export(
    model: Location,
    to: Location,
    *,
    task: Location | None = None,
    language: str | None = None,
    push: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    show: bool = False,
) -> Path | UPath:
    """Writes RUN/ARM[/SEED], its model of `task`, or a task's kept model, as a transformers folder."""
    from xlmindic.ops.export import export_model

    show_blocks(export_model(str(model), str(to), as_name(task), language, push, public, overwrite), show)
    return as_location(to)


def as_loaded(model: Model | Location, scheme: str | Sequence[str]) -> Loaded:
    if isinstance(model, Model) and scheme:
        raise XlmindicError("A loaded model has its scheme already. Give the scheme to `load`.")
    return (model if isinstance(model, Model) else load(model, scheme))._loaded


def _strings(inputs: Iterable[Any]) -> Iterator[str]:
    """Texts, words and options, however they are nested."""
    for each in inputs:
        if isinstance(each, str):
            yield each
        elif isinstance(each, list | tuple | Mapping):
            yield from _strings(each.values() if isinstance(each, Mapping) else each)
