"""An arm's phases of training, in order: new embeddings, masked language modelling, and distillation."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from xlmindic.config.training import PretrainConfig
from xlmindic.core import progress
from xlmindic.models.config import EncoderConfig
from xlmindic.models.encode import on_devices, read_texts, reading_of
from xlmindic.models.families import bert_weights
from xlmindic.models.pretrained import BY_PIECE, Pretrained, Weights
from xlmindic.pretrain.batches import PackedCorpus
from xlmindic.pretrain.distillation import Distillation
from xlmindic.pretrain.first_weights import first_weights
from xlmindic.pretrain.lessons import PackedLessons, in_students_space
from xlmindic.pretrain.program import Program
from xlmindic.study import teaching
from xlmindic.study.arm import ArmInputs
from xlmindic.vocabulary.embeddings import changed_weights, new_pieces


@dataclass(frozen=True)
class Phase:
    program: Program
    read_text: Callable[[], Any]
    learning_pieces: np.ndarray | None = None


class Phases:
    """Of one model. Every host makes one."""

    def __init__(self, arm: ArmInputs, seed: int, corpus: PackedCorpus | None):
        self._arm, self._seed, self._corpus = arm, seed, corpus
        self.encoder: EncoderConfig = arm.encoder(arm.tokenizer.vocab_size)

    @functools.cached_property
    def given(self) -> Weights:
        """The starting model's weights, in the arm's vocabulary."""
        arm, start, vocabulary = self._arm, self._arm.start, self._arm.config.vocabulary
        if not (start and vocabulary):
            return start.weights if start else {}
        assert self._corpus
        return changed_weights(start, arm.tokenizer, vocabulary.init, self._seed, self._corpus)

    def first_weights(self) -> Weights:
        arm = self._arm
        if not arm.start and arm.config.mlm_steps:
            assert self._corpus
            return first_weights(self.encoder, arm.config.model.init, self._seed, self._corpus)
        return bert_weights(replace(self.encoder, sentence=None), self._seed) | self.given

    def each(self, settings: PretrainConfig, mesh: Mesh) -> Iterator[Phase]:
        arm, vocabulary, distil = self._arm, self._arm.config.vocabulary, self._arm.config.distil
        shared: dict[str, Any] = {
            "special": arm.tokenizer.special,
            "mesh": mesh,
            "continued": bool(arm.start),
        }
        if vocabulary and vocabulary.steps:
            program = Program(self.encoder, vocabulary.training(settings), **shared, table="vocabulary")
            yield self._frozen(Phase(program, lambda: self._corpus))
        if settings.steps:
            yield Phase(
                Program(self.encoder, settings, **shared, signal=arm.config.signal), lambda: self._corpus
            )
        if distil:
            phase = Phase(
                Distillation(self.encoder, distil.training(settings), **shared, table="distil"), self._lessons
            )
            yield self._frozen(phase) if distil.frozen else phase

    def _frozen(self, phase: Phase) -> Phase:
        """The new pieces learn, or with none all pieces, and any head that the starting model lacks."""
        assert self._arm.start
        pieces = np.ones(self.encoder.vocab_size, bool)
        if (are_new := new_pieces(self._arm.start.tokenizer, self._arm.tokenizer)).any():
            pieces = are_new
        names = tuple(name for name in phase.program.shapes if name in BY_PIECE or name not in self.given)
        return replace(phase, program=replace(phase.program, learning=names), learning_pieces=pieces)

    def _lessons(self) -> PackedLessons:
        arm, sentence, distil = self._arm, self.encoder.sentence, self._arm.config.distil
        assert sentence and distil
        lessons = teaching.lessons(arm)
        if distil.teacher != arm.config.model.start_from:  # or it keeps the space that it has
            width, own = sentence.size(self.encoder.hidden_size), self._own_vectors if arm.start else None
            # Hosts may round differently, and must learn alike.
            lessons = in_students_space(lessons, width, own, multihost_utils.broadcast_one_to_all)
        lessons += teaching.romanised_lessons(arm, lessons)
        packed = PackedLessons(lessons, arm.tokenizer, sentence.prompt, distil.sequence_length)
        cut = f" {packed.cut:,} are cut to distil.sequence_length." if packed.cut else ""
        count = sum(len(each.texts) for each in lessons if not each.is_held_out)
        passes = distil.steps * distil.batch_size / packed.rows_in_pass
        progress.say(f"{arm.name}: it reads the teacher's {count:,} texts {passes:,.1f} times.{cut}")
        return packed

    def _own_vectors(self, texts: Any) -> np.ndarray:
        model = on_devices(
            Pretrained(self._arm.name, self.encoder, self._arm.tokenizer, "", lambda: self.given)
        )
        return read_texts(model, texts, reading_of(model), tracked=False)[0]

    def finished(self, trained: Weights) -> Weights:
        """What training has no use for, such as BERT's pooler, goes on as it came.

        A student loses its head for masked words, which no longer fits its states.
        """
        kept = ("encoder.", "sentence.", "pooler.") if self._arm.config.distil else ""
        return {name: array for name, array in (self.given | trained).items() if name.startswith(kept)}
