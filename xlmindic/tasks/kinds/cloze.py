"""Zero-shot cloze: one [MASK] for each piece of a candidate, and the product of the pieces' probabilities."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.progress import track
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import model_skeleton
from xlmindic.models.packing import Encoded, PackedBatch, Text, pack
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.stats.scores import pack_outcomes
from xlmindic.tasks.batches import DeviceGrid, scoring_shape, used_ids
from xlmindic.tasks.columns import TEXT, Column
from xlmindic.tasks.kinds import Scored, Spell, TaskKind
from xlmindic.tasks.kinds.multiple_choice import MultipleChoice, blind_guess, check_numbering, option_vectors
from xlmindic.tasks.ngrams import Ngrams, cosines
from xlmindic.tasks.room import Room, words_of
from xlmindic.tasks.table import Examples, Fields, TaskTable
from xlmindic.tasks.task import Example, Task
from xlmindic.tokenizer.base import Tokenizer

BLANK = "<MASK>"
_BLANKS = re.compile(r"<mask>|\[mask\]", re.IGNORECASE)
_UNREAD = Column("title outofcontextoptions")  # CSQA has these beside its questions
_MOST_LOGITS = 2**26  # in one batch


class Cloze(TaskKind):
    transformers_class, pipeline = "MaskedLM", "fill-mask"
    precedence = 20

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        if not MultipleChoice.recognises(table) or (index := table.find(TEXT)) is None:
            return False
        texts = list(filter(None, table.sample(index)))
        return 2 * sum(bool(_BLANKS.search(text)) for text in texts) >= len(texts)

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        cls.choose_columns(table)
        MultipleChoice.choose_options(table)
        table.check_unread_text(_UNREAD)
        check_numbering(table)
        return table.examples(cls.example)

    @staticmethod
    def example(fields: Fields) -> Example:
        text, blanks = _BLANKS.subn(BLANK, fields.text_and_label()[0])
        if text and not blanks:
            raise XlmindicError(f"the question has no blank. Mark it with {BLANK}.")
        return MultipleChoice.example(fields)._replace(text=text)

    @staticmethod
    def texts(example: Example) -> list[str]:
        return [example.text.replace(BLANK, example.labels[0], 1).replace(BLANK, ""), *example.parts]

    @classmethod
    def respelled(cls, example: Example, spell: Spell) -> Example:
        return MultipleChoice.respelled(example, spell)

    @classmethod
    def shortened(cls, example: Example, room: Room) -> Example:
        """The words farthest from the blank go first."""
        start, _, end = example.text.partition(BLANK)
        before, after = words_of(start), words_of(end)
        longest = np.max(list(map(room.tokens, example.parts)), 0)
        if (most := room.words_that_fit([before[::-1], after], False, longest)) >= max(
            len(before), len(after)
        ):
            return example
        space = start[len(start.rstrip()) :]
        return example._replace(text="".join([*before[-most:], space, BLANK, *after[:most]]).lstrip())

    @staticmethod
    def score_pretrained(model: Pretrained, task: Task, language: str, max_length: int, title: str) -> Scored:
        examples = task.splits[language]["test"]
        pairs = list(zip(examples, answer_cloze(model, examples, max_length, title), strict=True))
        facts = {"chance": blind_guess(examples), "examples": len(examples), "overlap": 0}
        facts["truncated"] = task.truncated("test", language, [answer.truncated for _, answer in pairs])
        scores, questions = {}, fingerprint(examples)
        for metric in ("accuracy", "accuracy_normalised"):
            right = [e.parts[answer.choice(metric)] == e.labels[0] for e, answer in pairs]
            outcomes = pack_outcomes(questions, right)
            scores[metric] = {"value": sum(right) / len(right), "outcomes": outcomes, **facts}
        return scores, [
            {"label": e.labels[0], "prediction": e.parts[answer.choice("accuracy")], **answer._asdict()}
            for e, answer in pairs
        ]

    @staticmethod
    def score_ngrams(ngrams: Ngrams, examples: Sequence[Example]) -> tuple[list[float], float]:
        """The option that is most like the text round the blank. Those that tie share the question."""
        contexts = [example._replace(text=example.text.replace(BLANK, " ")) for example in examples]
        ends = np.cumsum([len(example.parts) for example in examples])[:-1]
        likeness = np.split(cosines(*option_vectors(ngrams, contexts)), ends)
        best = [
            e._replace(parts=tuple(itertools.compress(e.parts, own == own.max())))
            for e, own in zip(examples, likeness, strict=True)
        ]
        return [blind_guess([each]) for each in best], blind_guess(examples)


class Answer(NamedTuple):
    log_probabilities: list[float]  # of each option
    pieces: list[int]
    truncated: bool

    def choice(self, metric: str) -> int:
        divisors = self.pieces if metric == "accuracy_normalised" else 1
        return int(np.argmax(np.divide(self.log_probabilities, divisors)))


def answer_cloze(model: Pretrained, examples: Sequence[Example], max_length: int, title: str) -> list[Answer]:
    if not model.has_mlm_head or model.tokenizer.special.mask < 0:
        raise XlmindicError(
            f"{model.name} has no masked-language-model head, which cloze needs. Use another model."
        )
    room = max_length - 2
    options = [_option_ids(model.tokenizer, example, room) for example in examples]
    encoded = [_encode(model.tokenizer, e, ids, room) for e, ids in zip(examples, options, strict=True)]
    texts = [text for example in encoded for text in example.texts]
    used_ids([ids for text in texts for ids in (text.ids, text.targets)], model.config)
    outputs = _log_probabilities(model, encoded, title)
    return [_answer(*parts) for parts in zip(options, encoded, outputs, strict=True)]


def _option_ids(tokenizer: Tokenizer, example: Example, room: int) -> list[list[int]]:
    options = [ids or [tokenizer.special.unk] for ids in tokenizer.encode_words(example.parts)]
    if max(map(len, options)) > room:
        raise XlmindicError(
            f"an option of {example.text[:40]!r} is over {room} tokens long. Raise max_length."
        )
    return options


def _encode(tokenizer: Tokenizer, example: Example, options: list[list[int]], room: int) -> Encoded:
    """Options with as many pieces have the same input, so they share one text."""
    mask = tokenizer.special.mask
    before, *rest = tokenizer.encode([part.rstrip() for part in example.text.split(BLANK)])
    after = [number for part in rest for number in (mask, *part)][1:]  # only the first blank is scored
    # The context is cut round the blank, and in the same way for every option.
    context = room - max(map(len, options))
    left = min(len(before), max(context // 2, context - len(after)))
    texts = []
    for count in sorted(set(map(len, options))):
        targets = [number for option in options if len(option) == count for number in option]
        output_positions = [1 + left + index % count for index in range(len(targets))]
        ids = [*before[len(before) - left :], *[mask] * count, *after[: context - left]]
        texts.append(Text(*tokenizer.frame(ids), output_positions, targets))
    return Encoded(texts, len(before) + len(after) > context)


def _answer(options: list[list[int]], encoded: Encoded, outputs: np.ndarray) -> Answer:
    pieces = list(map(len, options))
    order = sorted(range(len(options)), key=pieces.__getitem__)  # as `_encode` reads them
    parts = np.split(outputs.astype(np.float64), np.cumsum(sorted(pieces))[:-1])
    totals = dict(zip(order, (float(part.sum()) for part in parts), strict=True))
    return Answer([totals[index] for index in range(len(options))], pieces, encoded.truncated)


def _log_probabilities(model: Pretrained, encoded: Sequence[Encoded], title: str) -> list[np.ndarray]:
    grid, most_outputs = DeviceGrid(1, jax.local_device_count()), _MOST_LOGITS // model.config.vocab_size
    packed = pack(encoded, scoring_shape(encoded, grid.devices_per_seed, most_outputs))
    weights, outputs = grid.put(model.weights), []
    compute = grid.compute(model.config, "float32", packed.length, training=False)
    with track(title, len(packed.batches), "batches") as advance:
        for batch in packed.batches:
            outputs.append(np.asarray(_at_targets(model.config, compute, weights, grid.put_batch(batch))))
            advance()
    if not np.isfinite(outputs).all():
        raise XlmindicError(f"{model.name} gives probabilities that are not finite. Check its weights.")
    return packed.by_example(outputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _at_targets(config: EncoderConfig, compute: Compute, weights: Weights, batch: PackedBatch) -> jax.Array:
    # Close candidates would change places in bfloat16, and one pass is cheap.
    with jax.default_matmul_precision("highest"):
        model = model_skeleton(config, compute).bind(weights)
        logits = model.mlm_logits(model.encoder.states_at(batch.inputs, batch.output_positions))
    return jnp.take_along_axis(jax.nn.log_softmax(logits), jnp.maximum(batch.targets, 0)[:, None], -1)[:, 0]
