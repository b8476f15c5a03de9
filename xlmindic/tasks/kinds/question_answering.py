"""Extractive question answering. A long context is read in windows, and an answer is a span of it as written.

An example's text is the context, and its labels the right answers, of which there may be none. Its parts are
the question, where the first answer begins, and the language, whose rules score it.
"""

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from xlmindic.core.errors import XlmindicError
from xlmindic.models.packing import NO_TARGET, Encoded, PackedBatch, Text
from xlmindic.romanised.words import TOKEN
from xlmindic.stats.examples import Counts
from xlmindic.tasks.answers import answer_f1, exact_match
from xlmindic.tasks.columns import Column, cell
from xlmindic.tasks.kinds import Spell, TrainedKind
from xlmindic.tasks.kinds.multiple_choice import MultipleChoice
from xlmindic.tasks.labels import is_mark
from xlmindic.tasks.ngrams import Matrix, Ngrams, side_by_side
from xlmindic.tasks.spans import UNIT, Aligned, align
from xlmindic.tasks.table import Examples, Fields, TaskTable
from xlmindic.tasks.task import Example, Fit, Labels, Task
from xlmindic.tokenizer.base import Tokenizer

_CONTEXT, _QUESTION = Column("context passage paragraph"), Column("question")
_ANSWERS = Column("answers answer answertext", "label_column")
_START, _IMPOSSIBLE = (
    Column("answerstart", shown="answer_start"),
    Column("isimpossible", shown="is_impossible"),
)
_PARAGRAPHS, _QUESTIONS, _TITLE = Column("paragraphs"), Column("qas"), Column("title")
_OF_A_QUESTION = ("answers", "is_impossible", "id", "language")
_ANSWERING, _ABSTAINING = ["start", "end"], ["start or no answer", "end or no answer"]  # the head's outputs
_LONGEST_OVERLAP = 128  # tokens that two windows share
_LONGEST_ANSWER = 30  # units, so that every arm chooses among the same spans
_POSITIONS = 2**15  # a window's one target is its answer's start times this, plus its end
_NOT_IN_CONTEXT = "-1"
_CHARACTERS = "characters"
_UNITS: dict[str, Callable[[str], int]] = {
    _CHARACTERS: len,
    "UTF-8 bytes": lambda text: len(text.encode("utf-8", "replace")),
    "UTF-16 units": lambda text: len(text.encode("utf-16-le", "replace")) // 2,
}
_SENTENCE_END = re.compile(r"[.!?।॥۔。]\s")


class QuestionAnswering(TrainedKind):
    transformers_class = "QuestionAnswering"  # for which transformers 5 has no pipeline
    reads_two_texts, reads_in_windows = True, True
    precedence = 40
    columns = (_CONTEXT, _QUESTION, _ANSWERS)
    has_labels, pools = False, False
    metrics: ClassVar = {"f1": answer_f1, "exact_match": exact_match}

    def __init__(self, tokenizer: Tokenizer, max_length: int, labels: Sequence[str]):
        super().__init__(tokenizer, min(max_length, _POSITIONS), labels)
        self._contexts: dict[str, Aligned] = {}
        self._questions: dict[str, list[int]] = {}
        self._room = self.max_length - len(tokenizer.frame([], [])[0])

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        return _is_squad(table) or (table.has(*cls.columns) and not MultipleChoice.recognises(table))

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        if _is_squad(table):
            _flatten(table)
        for column in (*cls.columns, *(column for column in (_START, _IMPOSSIBLE) if table.has(column))):
            table.use(column)
        table.check_unread_text(_TITLE)
        if (unit := _unit_of_starts(table)) != _CHARACTERS:
            table.remarks.append(f"answer_start counts {unit}")
        examples = list(table.examples(functools.partial(cls.example, unit=unit)))
        answered = [example for _, example in examples if any(example.labels)]
        lost = sum(example.parts[1] == _NOT_IN_CONTEXT for example in answered)
        if 2 * lost > len(answered):
            raise XlmindicError(
                f"{table.path}: {len(answered) - lost:,} of its {len(examples):,} questions have an answer "
                "that is a span of their context. Give such answers; for classes, such as yes and no, "
                'set kind = "pairs" with text_column and pair_column.'
            )
        if lost:
            table.remarks.append(f"{lost:,} answer(s) are not in their contexts: scored, but not trained on")
        return iter(examples)

    @staticmethod
    def example(fields: Fields, unit: str = _CHARACTERS) -> Example:
        context, question = _context(fields), cell(fields[_QUESTION])
        answers = [] if cell(fields.get(_IMPOSSIBLE)).lower() in ("true", "1") else _answers(fields)
        if answers and all(_is_placeholder(text, start, context) for text, start in answers):
            return Example(question and context, ("",), (question, _NOT_IN_CONTEXT))
        # A stated start is often a little off, so it only chooses among the answer's places.
        places = [
            min(found, key=lambda at: abs(_UNITS[unit](context[:at]) - start))
            for text, start in answers
            if (found := _places(text, context))
        ]
        texts = sorted(dict.fromkeys(text for text, _ in answers), key=lambda text: text not in context)
        return Example(question and context, tuple(texts), (question, str([*places, _NOT_IN_CONTEXT][0])))

    @classmethod
    def checked(cls, task: Task) -> Task:
        splits = {
            code: {name: [e._replace(parts=(*e.parts, code)) for e in each] for name, each in own.items()}
            for code, own in task.splits.items()
        }
        for code, own in splits.items():
            for name in sorted(own.keys() - {"test"}):
                if not any(example.labels for example in own[name]):
                    raise XlmindicError(
                        f"task '{task.name}': no {code} {name} question has an answer, so they may be "
                        "withheld. Give the file that has them."
                    )
        return super().checked(dataclasses.replace(task, splits=splits))

    @classmethod
    def respelled(cls, example: Example, spell: Spell) -> Example:
        """An answer that ends inside a word takes the whole of it, as its letters no longer part there."""
        context, (question, stated, *language) = example.text, example.parts
        words = [word.span() for word in TOKEN.finditer(context) if not word[0].isascii()]
        answers, starts = list[str](), list[str]()
        for answer in example.labels:
            first = int(stated) if not answers else context.find(answer)
            last = first + len(answer)
            first = next((start for start, end in words if start < first < end), first)
            last = next((end for start, end in words if start < last < end), last)
            answers.append(spell(context[first:last] if first >= 0 else answer))
            starts.append(str(len(spell(context[:first]))) if first >= 0 else _NOT_IN_CONTEXT)
        start = [*starts, _NOT_IN_CONTEXT][0]
        return Example(spell(context), tuple(dict.fromkeys(answers)), (spell(question), start, *language))

    @classmethod
    def like(cls, view: list[Example], test: Sequence[Example]) -> list[Example]:
        return [each._replace(parts=(*each.parts, test[0].parts[2])) for each in view]

    @classmethod
    def outline(cls, example: Example) -> object:
        return len(example.parts[0].split()), len(example.text.split())

    @classmethod
    def remarks(cls, task: Task) -> Iterator[str]:
        for fit in task.fits:
            for code in task.scored(fit) if cls.head_labels(task, fit) == _ANSWERING else ():
                if count := sum(not example.labels for example in task.splits[code]["test"]):
                    yield (
                        f"{code} test: {count:,} question(s) have no answer. Every training question has "
                        "one, so the model always answers, and they count as errors."
                    )

    @classmethod
    def head_labels(cls, task: Task, fit: Fit) -> list[str]:
        return _ANSWERING if all(e.labels for e in task.examples("train", fit.train)) else _ABSTAINING

    @classmethod
    def inputs(cls, table: TaskTable) -> list[Any]:
        return table.texts_in([_QUESTION, _CONTEXT])

    @staticmethod
    def unlabelled(given: Any) -> Example:
        match given:
            case [str(question), str(context)] | {"question": str(question), "context": str(context)}:
                return Example(context, (), (question, _NOT_IN_CONTEXT))
        raise XlmindicError("it is not a question with its context. Give each as (question, context).")

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        contexts = list({example.text for example in examples} - self._contexts.keys())
        self._contexts.update(zip(contexts, align(self.tokenizer, contexts), strict=True))
        questions = [example.parts[0] for example in examples]
        self._questions.update(zip(questions, self.tokenizer.encode(questions), strict=True))
        return list(map(self._encode, examples))

    def _windows(self, example: Example) -> tuple[list[int], int, list[range]]:
        """The question's ids, where the context begins after them, and each window's tokens of it."""
        question = self._questions[example.parts[0]][: self._room // 2]
        size, count = self._room - len(question), len(self._contexts[example.text].ids)
        overlap = min(_LONGEST_OVERLAP, size // 2)
        firsts = range(0, max(count - overlap, 1), size - overlap)
        offset = len(self.tokenizer.frame(question, [])[0]) - 1
        return question, offset, [range(first, min(first + size, count)) for first in firsts]

    def _encode(self, example: Example) -> Encoded:
        context, (question, offset, windows) = self._contexts[example.text], self._windows(example)
        tokens = context.tokens[_in_answer(example, context.characters)]
        texts = []
        for window in windows:
            ids, segments = self.tokenizer.frame(question, context.ids[window.start : window.stop])
            targets = np.full(len(ids), NO_TARGET, np.int32)
            if len(tokens) and window.start <= tokens[0, 0] and tokens[-1, 1] < window.stop:
                start, end = offset - window.start + tokens[[0, -1], [0, 1]]
                targets[0] = start * _POSITIONS + end
            elif len(tokens) or not example.labels:
                targets[0] = 0  # the first token stands for no answer here
            texts.append(Text(ids, segments, range(len(ids)), targets))  # type: ignore[arg-type]
        return Encoded(texts, len(question) < len(self._questions[example.parts[0]]))

    @staticmethod
    def units(train: Sequence[Encoded]) -> Sequence[Sequence[Text]]:
        return [[text] for example in train for text in example.texts if text.targets[0] != NO_TARGET]

    @staticmethod
    def output_count(labels: int) -> int:
        return 2

    @staticmethod
    def loss(logits: jax.Array, batch: PackedBatch, unit_size: int, smoothing: float) -> jax.Array:
        """The mean of two softmaxes over each window's tokens. Its first read has its target and weight."""
        is_first, count = batch.weights > 0, len(logits)
        is_real = (is_first | (batch.output_positions > 0))[:, None]
        window = jnp.maximum(jnp.cumsum(is_first) - 1, 0)

        def over_window(reduce: Any, values: jax.Array, padding: float) -> jax.Array:
            return reduce(jnp.where(is_real, values, padding), window, count)[window]

        shifted = logits - over_window(jax.ops.segment_max, jax.lax.stop_gradient(logits), -1e30)
        shifted = jnp.where(is_real, shifted, 0)
        log_p = shifted - jnp.log(jnp.maximum(over_window(jax.ops.segment_sum, jnp.exp(shifted), 0), 1))
        places = jnp.stack(jnp.divmod(jnp.maximum(batch.targets, 0), _POSITIONS), 1)
        right = jnp.take_along_axis(log_p, jnp.arange(count)[:, None] + places, 0)
        sizes = jnp.maximum(over_window(jax.ops.segment_sum, jnp.ones_like(logits), 0), 1)
        uniform = over_window(jax.ops.segment_sum, log_p, 0) / sizes
        return -(((1 - smoothing) * right + smoothing * uniform).mean(1) * batch.weights).sum()

    @staticmethod
    def outputs(logits: jax.Array, allowed: jax.Array) -> jax.Array:
        return logits

    def decode(self, example: Example, outputs: np.ndarray) -> tuple[str, ...]:
        """The span with the highest sum of logits in any window, unless every window prefers no answer."""
        context, (_, offset, windows) = self._contexts[example.text], self._windows(example)
        best, answer, nothing = -np.inf, "", np.inf
        ends = np.cumsum([offset + len(window) + 1 for window in windows])
        for window, logits in zip(windows, np.split(outputs, ends[:-1]), strict=True):
            nothing = min(nothing, logits[0].sum())
            inside = np.flatnonzero(
                (context.tokens[:, 0] >= window.start) & (context.tokens[:, 1] < window.stop)
            )
            if not len(inside):
                continue
            starts, stops = logits[context.tokens[inside] + offset - window.start, [0, 1]].T
            padded = np.pad(stops, (0, _LONGEST_ANSWER - 1), constant_values=-np.inf)
            sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, _LONGEST_ANSWER)
            if sums.max() > best:
                best, (first, more) = sums.max(), divmod(sums.argmax(), _LONGEST_ANSWER)
                answer = example.text[slice(*context.characters[inside[[first, first + more]], [0, 1]])]
        return ("" if list(self.labels) == _ABSTAINING and nothing > best else answer,)

    @classmethod
    def truth(cls, example: Example) -> list[str]:
        return list(example.labels)

    @classmethod
    def counts(cls, examples: Sequence[Example], predicted: Labels) -> dict[str, Counts]:
        true, language = [example.labels for example in examples], examples[0].parts[2]
        return {name: metric(true, predicted, language) for name, metric in cls.metrics.items()}

    @classmethod
    def chance(cls, examples: Sequence[Example]) -> dict[str, float]:
        return cls.score(examples, [("",)] * len(examples))

    @staticmethod
    def floor_rows(ngrams: Ngrams, examples: Sequence[Example]) -> Matrix:
        """Each word, and how much of the question is in it, on each side of it and in its sentence."""
        spans = [_floor_words(example.text) for example in examples]
        owner = np.repeat(np.arange(len(examples)), list(map(len, spans)))
        words = [e.text[start:end] for e, own in zip(examples, spans, strict=True) for start, end in own]
        vectors, questions = ngrams.vectors(words), ngrams.vectors([e.parts[0] for e in examples])
        match = _shared(vectors, questions, owner)
        parts = zip(examples, spans, np.split(match, np.cumsum(list(map(len, spans)))[:-1]), strict=True)
        near = np.concatenate([_nearness(*each) for each in parts])
        is_number, is_capital = ([test(word[:1]) for word in words] for test in (str.isdigit, str.isupper))
        # A number suits some questions, such as those with "when".
        numbers = np.flatnonzero(is_number)
        asked = Matrix(
            (np.ones(len(numbers), np.float32), (numbers, owner[numbers])), (len(words), len(examples))
        )
        return side_by_side(vectors, asked @ questions, match, is_number, is_capital, *near.T)

    @staticmethod
    def floor_targets(example: Example) -> Sequence[str]:
        return np.where(_in_answer(example, _floor_words(example.text)), "yes", "no").tolist()

    @staticmethod
    def floor_answer(example: Example, scores: np.ndarray, classes: Sequence[str]) -> tuple[str, ...]:
        """The best word, and the run of words round it that are within a standard deviation of it."""
        own = scores[:, -1]
        runs, _ = ndimage.label(own >= own.max() - own.std())
        spans = _floor_words(example.text)[runs == runs[own.argmax()]][:_LONGEST_ANSWER]
        return (example.text[spans[0, 0] : spans[-1, 1]],)


def _is_squad(table: TaskTable) -> bool:
    """A file of one article is read as its paragraphs."""
    places = (table.find(column) for column in (_PARAGRAPHS, _QUESTIONS))
    return any(index is not None and table.holds_lists(index) for index in places)


def _flatten(table: TaskTable) -> None:
    """SQuAD's articles hold paragraphs, which hold questions. Each question becomes a row."""
    index, rows = table.find(_PARAGRAPHS), list[Any]()
    for number, cells in table.rows:
        try:
            rows += [
                [paragraph["context"], asked["question"], *map(asked.get, _OF_A_QUESTION)]
                for paragraph in (
                    [dict(zip(table.header, cells, strict=False))] if index is None else cells[index]
                )
                for asked in paragraph["qas"]
            ]
        except (LookupError, TypeError):
            why = "a paragraph lacks its 'context' or 'qas', or a question its 'question'."
            raise XlmindicError(f"{table.path}, article {number}: {why} Mend it.") from None
    table.header, table.unit = ["context", "question", *_OF_A_QUESTION], "question"
    table.rows, table.used = list(enumerate(rows, 1)), {}
    while len(table.header) > 4 and not any(row[len(table.header) - 1] for row in rows):
        table.header.pop()  # or it would be listed as ignored
    unanswered = [number for number, row in table.rows if row[2] is None and not row[3]]
    if 0 < len(unanswered) < len(rows):  # all would be withheld
        raise XlmindicError(f"{table.path}, question {unanswered[0]} lacks its 'answers'. Mend it.")


def _context(fields: Fields) -> str:
    """Its spaces count in answer_start."""
    return fields[_CONTEXT] if isinstance(fields[_CONTEXT], str) else cell(fields[_CONTEXT])


def _is_placeholder(answer: str, start: int, context: str) -> bool:
    """As `NA` is, unless the context has it, and `?`, unless it stands at the stated place."""
    is_there = answer in context if answer[-1].isalnum() else context.startswith(answer, start)
    return is_mark(answer) and not is_there


def _places(answer: str, context: str) -> list[int]:
    return [match.start() for match in re.finditer(f"(?={re.escape(answer)})", context)]


def _unit_of_starts(table: TaskTable) -> str:
    """That in which answer_start most often falls exactly on its answer."""
    exact = Counter({_CHARACTERS: 0})
    for _, cells in table.rows[:: len(table.rows) // 1000 + 1]:
        with contextlib.suppress(XlmindicError):  # the row is named when it is read
            context = _context(fields := table.fields(cells))
            for text, start in _answers(fields)[:1]:
                before = [context[:at] for at in _places(text, context)[:100]]
                exact.update(unit for unit, size in _UNITS.items() if start in map(size, before))
    return exact.most_common(1)[0][0]


def _answers(fields: Fields) -> list[tuple[str, int]]:
    """From SQuAD's list of objects, the Hub's object of lists, or plain cells."""
    given = fields[_ANSWERS]
    if isinstance(given, dict) and isinstance(texts := given.get("text"), list):
        starts = given["answer_start"] if isinstance(given.get("answer_start"), list) else []
        given = [{"text": text, "answer_start": [*starts[at:], 0][0]} for at, text in enumerate(texts)]
    answers = []
    for each in given if isinstance(given, list) else [given]:
        each = each if isinstance(each, dict) else {"text": each, "answer_start": fields.get(_START)}
        if "text" not in each:
            raise XlmindicError("an answer has no 'text'. Add it.")
        start = re.match(r"\d{1,9}", cell(each.get("answer_start")))
        answers.append((cell(each["text"]), int(start[0]) if start else 0))
    return [(text, start) for text, start in answers if text]


def _in_answer(example: Example, spans: np.ndarray) -> np.ndarray:
    """Which of these spans of the context overlap its first answer."""
    if not example.labels or example.parts[1] == _NOT_IN_CONTEXT:
        return np.zeros(len(spans), bool)
    start = int(example.parts[1])
    return (spans[:, 1] > start) & (spans[:, 0] < start + len(example.labels[0]))


@functools.lru_cache(256)
def _floor_words(context: str) -> np.ndarray:
    return np.array([unit.span() for unit in UNIT.finditer(context) if unit[0][0].isalnum()] or [(0, 0)])


def _shared(words: Matrix, questions: Matrix, owner: np.ndarray) -> np.ndarray:
    """The share of each word's weight that is in n-grams of its own question."""
    rows = np.repeat(np.arange(len(owner)), np.diff(words.indptr))
    is_asked = np.asarray(questions[owner[rows], words.indices]).ravel() > 0 if words.nnz else 0
    return np.bincount(rows, words.data**2 * is_asked, len(owner))


def _nearness(example: Example, spans: np.ndarray, match: np.ndarray) -> np.ndarray:
    """[words, features]: the mean match before and after each word, and its sentence's total."""
    sums, at = np.concatenate([[0], match.cumsum()]), np.arange(len(match))
    before = [(sums[at] - sums[np.maximum(at - n, 0)]) / n for n in (1, 3, 10)]
    after = [(sums[np.minimum(at + 1 + n, len(at))] - sums[at + 1]) / n for n in (1, 3, 10)]
    sentence = np.searchsorted([end.start() for end in _SENTENCE_END.finditer(example.text)], spans[:, 0])
    totals = np.bincount(sentence, match**2)[sentence]
    return np.stack([*before, *after, totals / max(totals.max(), 1e-9), totals == totals.max()], 1)
