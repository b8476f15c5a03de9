"""A tag for every word, read at its first piece. A long sentence is cut into windows, never shortened."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from xlmindic.core.errors import XlmindicError
from xlmindic.models.packing import NO_TARGET, Encoded, Text
from xlmindic.stats.examples import Counts
from xlmindic.tasks.columns import LABEL, TEXT, Column, cell, plain_name
from xlmindic.tasks.conll import WORDS, Word, WordRows, conllu_sentences, is_conllu
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.labels import is_mark
from xlmindic.tasks.ngrams import Matrix, Ngrams, side_by_side
from xlmindic.tasks.table import Examples, Fault, Fields, TaskTable
from xlmindic.tasks.task import Example, Labels, Task

_PARTS_OF_SPEECH = ("upos", "pos", "postag", "postags", "xpos")
_ENTITIES = "nertags nertag ner tags tag"
_TAGS = Column(f"{_ENTITIES} labels label {' '.join(_PARTS_OF_SPEECH)}", "label_column", "tags")
_ONLY_TAGS = Column(f"{_ENTITIES} {' '.join(_PARTS_OF_SPEECH)}")  # that make a `text` a sentence of words
# The ways to write a tag other than O. A file keeps to one: B-PER, B_PER, BPER or B.
_STYLES = [re.compile(rf"([BIESLU]){style}") for style in (r"-(\S+)", r"_(\S+)", r"([A-Z]\S+)", "()")]
_ENTITY_TAG = re.compile(r"O|[BIESLU](-.+)?")  # once it is read
_ROWS_TO_RECOGNISE = 5000


def entity_f1(true: Labels, predicted: Labels) -> Counts:
    """Micro F1 over entities whose type and both ends are right, as conlleval counts them."""
    wanted, found = _entities(true), _entities(predicted)
    right, uses = (
        np.bincount([index for index, *_ in each], minlength=len(true))
        for each in (wanted & found, [*wanted, *found])
    )
    return Counts.of(2 * right, uses)


def token_macro_f1(true: Labels, predicted: Labels) -> Counts:
    """The mean F1 of every tag that occurs, O included, over words. The paper's NER scores are these."""
    sentence = np.repeat(np.arange(len(true)), list(map(len, true)))
    columns: dict[str, int] = {}
    tags, guesses = (
        np.array([columns.setdefault(tag, len(columns)) for own in side for tag in own], int)
        for side in (true, predicted)
    )

    def by_tag(chosen: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((weights, (sentence, chosen)), (len(true), len(columns)))

    ones = np.ones(len(sentence))
    return Counts(by_tag(tags, 2.0 * (tags == guesses)), by_tag(tags, ones) + by_tag(guesses, ones))


def word_accuracy(true: Labels, predicted: Labels) -> Counts:
    right = [sum(map(str.__eq__, *pair)) for pair in zip(true, predicted, strict=True)]
    return Counts.of(right, list(map(len, true)))


def _entities(sentences: Labels) -> set[tuple[int, int, int, str]]:
    entities = set()
    for index, tags in enumerate(sentences):
        start, open_type = 0, None
        for position, tag in enumerate((*tags, "O")):
            prefix, _, entity_type = tag.partition("-")
            continues = prefix in "IEL" and entity_type == open_type and tags[position - 1][0] in "BI"
            if not continues:
                if open_type is not None:
                    entities.add((index, start, position, open_type))
                start, open_type = position, None if tag == "O" else entity_type
    return entities


class Tagging(TrainedKind):
    transformers_class, pipeline = "TokenClassification", "token-classification"
    precedence = 30
    columns = (WORDS, _TAGS)
    pools, reads_in_windows = False, True
    metrics: ClassVar = {"entity_f1": entity_f1, "token_macro_f1": token_macro_f1}

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        if is_conllu(table):
            return True
        if table.has_header and not table.chosen(WORDS):
            return table.has(*cls.columns) or (table.has(TEXT, _ONLY_TAGS) and not table.has(LABEL))
        rows = WordRows(table, _ROWS_TO_RECOGNISE)
        if not rows.rows or len(table.header) < 2 or (table.has_header and not table.has(_TAGS)):
            return False
        tags = _tag_column(rows)
        return are_word_tags(table, _word_column(rows, tags), tags)

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        if is_conllu(table):
            return _with_standard_tags(table, conllu_sentences(table, _TAGS))
        top = WordRows(table, _ROWS_TO_RECOGNISE)
        if not top.rows or len(table.header) < 2:
            raise XlmindicError(f"{table.path} has no words with tags. {table.outline()} Give each a column.")
        tags = _tag_column(top)
        words = _word_column(top, tags)
        if not table.has_header and _is_heading(top.column(tags)):
            table.take_header([number for number, _ in table.rows].index(top.numbers[0]))
        elif table.has_header and not (table.has(_TAGS) and (table.has(WORDS) or table.has(TEXT))):
            raise table.unknown_layout([words], [tags])
        table.use(WORDS, words)
        table.use(_TAGS, tags)
        has_sentences = not (
            top.has_single_words(words) or (top.has_single_words(tags) and any(top.column(tags)))
        )
        if table.holds_lists(words) or has_sentences:
            examples = table.examples(cls.example)
            sentences = [[(n, *pair) for pair in zip(e.parts, e.labels, strict=True)] for n, e in examples]
        else:
            sentences = list(WordRows(table).sentences(words, tags))
            _check_not_a_word_list(table, sentences)
        return _with_standard_tags(table, sentences)

    @staticmethod
    def example(fields: Fields) -> Example:
        words, tags = (
            [cell(item) for item in value] if isinstance(value, list) else cell(value).split()
            for value in (fields[WORDS], fields[_TAGS])
        )
        if len(tags) < 2 and all(map(is_mark, tags)):
            tags = [""] * len(words)
        if len(words) != len(tags):
            raise XlmindicError(f"{len(words)} words but {len(tags)} tags. Give each word one tag.")
        return tagged(words or [""], tags or ["O"])

    @classmethod
    def checked(cls, task: Task) -> Task:
        marks_entities = {
            all(map(_ENTITY_TAG.fullmatch, task.labels([code], [split]))): f"{code} {split}"
            for code, splits in task.splits.items()
            for split in splits
            if split != "test" or code not in task.withheld
        }
        if len(marks_entities) > 1:
            raise XlmindicError(
                f"task '{task.name}': the tags of {marks_entities[True]} mark entities, and those of "
                f"{marks_entities[False]} are plain. Check which column holds them, or set label_column."
            )
        if False in marks_entities:
            note = "the tags mark no entities, so the score is their accuracy over words."
            task = dataclasses.replace(task, kind=_PlainTagging, notes=(*task.notes, note))
        return super().checked(task)

    @classmethod
    def inputs(cls, table: TaskTable) -> list[Any]:
        return [words for (words,) in table.texts_in([WORDS if table.has(WORDS) else TEXT])]

    @staticmethod
    def unlabelled(given: Any) -> Example:
        words = given.split() if isinstance(given, str) else given
        if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
            raise XlmindicError("it is not a sentence. Give each as a string, or as a list of words.")
        return tagged(words, [""] * len(words))

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        words = list({word for example in examples for word in example.parts})
        pieces = dict(zip(words, self.tokenizer.encode_words(words), strict=True))
        starts = list({word for example in examples for word in example.parts[:1]})
        first_pieces = dict(zip(starts, self.tokenizer.encode_first_words(starts), strict=True))
        room = self.max_length - 2
        encoded = []
        for example in examples:
            own = [(pieces if at else first_pieces)[word] for at, word in enumerate(example.parts)]
            # A word that gives no piece, such as a lone joiner, still needs a place for its tag.
            sentence = [ids[:room] or [self.tokenizer.special.unk] for ids in own]
            targets = [self.label_ids.get(tag, NO_TARGET) for tag in example.labels]
            cut = any(len(ids) > room for ids in own)
            encoded.append(Encoded(list(self._windows(sentence, targets, room)), cut))
        return encoded

    def _windows(self, words: list[list[int]], targets: list[int], room: int) -> Iterator[Text]:
        """Each word is read in one window. Later windows begin with the end of the last, as context."""
        ids: list[int] = []
        output_positions: list[int] = []
        for index, word in enumerate(words):
            if len(ids) + len(word) > room:
                yield Text(
                    *self.tokenizer.frame(ids),
                    output_positions,
                    targets[index - len(output_positions) : index],
                )
                context = min(room // 4, room - len(word), len(ids))
                ids, output_positions = ids[len(ids) - context :], []
            output_positions.append(len(ids) + 1)
            ids += word
        yield Text(
            *self.tokenizer.frame(ids), output_positions, targets[len(words) - len(output_positions) :]
        )

    @staticmethod
    def shown(labels: tuple[str, ...]) -> list[str]:
        return list(labels)

    @staticmethod
    def floor_rows(ngrams: Ngrams, examples: Sequence[Example]) -> Matrix:
        """Each word beside its two neighbours, and whether it begins or ends its sentence."""
        words = [word for example in examples for word in example.parts]
        before = [word for example in examples for word in ("", *example.parts[:-1])]
        after = [word for example in examples for word in (*example.parts[1:], "")]
        ends = ([not word for word in side] for side in (before, after))
        return side_by_side(*map(ngrams.vectors, (words, before, after)), *ends)


class _PlainTagging(Tagging):
    """Tags such as parts of speech, which mark no spans."""

    metrics: ClassVar = {"accuracy": word_accuracy}


def tagged(words: Iterable[str], tags: Iterable[str]) -> Example:
    parts = tuple(words)
    return Example(" ".join(parts), tuple(tags), parts)


def _standard_tags(counts: Counter[str]) -> dict[str, str]:
    """Each tag that is written in the commonest style, as B-PER or as a bare B."""
    readings = []
    for style in _STYLES:
        found = {tag: match.groups() for tag in counts if (match := style.fullmatch(tag.upper()))}
        if style is _STYLES[2]:  # LOC is no L-OC, and INDIA no I-NDIA, unless another tag is of that type
            types = Counter(name for _, name in set(found.values()))
            begun = {name for prefix, name in found.values() if prefix == "B"}
            found = {tag: (p, name) for tag, (p, name) in found.items() if name in begun or types[name] > 1}
        readings.append({tag: "-".join(filter(None, parts)) for tag, parts in found.items()})
    return {"O": "O", "o": "O"} | max(readings, key=lambda reading: sum(counts[tag] for tag in reading))


def are_tags(cells: Sequence[str], fraction: float = 0.6) -> bool:
    """Whether most mark entities. Classes such as BUSINESS or E pass for such tags only beside O."""
    counts = Counter(cells)
    names = _standard_tags(counts)
    sure = (tag for tag in names if "O" in counts or "o" in counts or "-" in tag)
    return sum(counts[tag] for tag in sure) > fraction * len(cells)


def are_word_tags(table: TaskTable, words: int, tags: int) -> bool:
    """Whether the cells of these two columns look like words with a tag for each."""
    if table.holds_lists(words) or table.holds_lists(tags):
        return table.holds_lists(words) and table.holds_lists(tags)
    rows = WordRows(table, _ROWS_TO_RECOGNISE)
    cells = rows.column(tags)
    if not rows.has_single_words(words):
        return are_tags(" ".join(cells).split()) and not rows.has_single_words(tags)
    return are_tags(cells) or (rows.has_single_words(tags) and rows.has_sentences(words, tags))


def _tag_column(rows: WordRows) -> int:
    """By its key or its name, or else by its tags, or else the last. -1 is each row's last cell."""
    table, named = rows.table, rows.table.find(_TAGS)
    if named is not None and table.chosen(_TAGS):
        return named
    if not table.has_header and (are_tags(rows.column(-1)) or len(table.header) > 50):
        return -1
    found = [index for index in table.indices if are_tags(" ".join(rows.column(index)).split())]
    if named not in found and len(rivals := found if named is None else [*found, named]) > 1:
        raise XlmindicError(
            f"{table.path} has tags in the columns {table.titles(sorted(rivals))}. Choose one, as in "
            f"label_column = {table.key_value(found[-1])}."
        )
    return [*found, table.indices[-1]][0] if named is None else named


def _word_column(rows: WordRows, tags: int) -> int:
    """A column `sentence` may hold the words, or the ids of their sentences."""
    table = rows.table
    text = None if table.has(WORDS) else table.find(TEXT)
    is_id = text is not None and plain_name(table.header[text]) == "sentence" and rows.has_single_words(text)
    return rows.word_column(tags) if text is None or is_id else text


def _is_heading(cells: list[str]) -> bool:
    """Whether the first is a word above tags, and not a tag with a slip in it."""
    first = cells[0]
    is_word = not first.isascii() or bool(re.fullmatch(r"[A-Za-z][a-z][A-Za-z _]*", first))
    return is_word and first not in cells[1:] and are_tags(cells[1:]) and " " not in "".join(cells[1:])


def _check_not_a_word_list(table: TaskTable, sentences: list[list[Word]]) -> None:
    """Words with their classes, as in a lexicon, would be one long sentence."""
    is_label = plain_name(table.header[table.used[_TAGS]]) in LABEL.spellings.split()
    if (
        is_label
        and len(sentences) == 1
        and not (table.config.kind or are_tags([t for *_, t in sentences[0]]))
    ):
        raise XlmindicError(
            f"{table.path} has words with labels, and nothing divides them into sentences. If each row is "
            f'an example, set kind = "classification", text_column = {table.key_value(table.used[WORDS])}.'
        )


def _check_plain_tags(table: TaskTable, counts: Counter[str], phrases: int) -> None:
    """Entities that were scored as plain tags would get the accuracy of a tagger that says O.

    `phrases` counts the words that have spaces in them, as texts with classes do.
    """
    index, [(commonest, count)] = table.used[_TAGS], counts.most_common(1)
    is_numbered = commonest.isdecimal() and plain_name(table.header[index]) not in _PARTS_OF_SPEECH
    is_mostly_outside = commonest in ("O", "o", "_") and count > counts.total() / 3
    if is_numbered or is_mostly_outside or max(phrases, len(counts) - 100) > counts.total() / 2:
        shown = ", ".join(repr(tag[:20]) for tag, _ in counts.most_common(4))
        raise XlmindicError(
            f"{table.path} has tags that mark no entities in {table.title(index)}, and do not look like "
            f"parts of speech, such as {shown}. Write tags by name, as O, B-PER and I-PER or as NOUN. If "
            "another column has them, set label_column. If each row is an example of its own, set "
            'kind = "classification".'
        )


def _with_standard_tags(table: TaskTable, sentences: list[list[Word]]) -> Examples:
    are_blank = [all(is_mark(tag) for *_, tag in sentence) for sentence in sentences]
    counts = Counter(
        tag for own, is_blank in zip(sentences, are_blank, strict=True) if not is_blank for *_, tag in own
    )
    names = _standard_tags(counts)
    wrong = Counter({tag: count for tag, count in counts.items() if tag and tag not in names})
    usual = "O or B-PER"
    entities = sum(counts[tag] for tag, name in names.items() if name != "O")
    if wrong.total() > max(entities, 1) or (wrong and wrong.total() == counts.total()):
        _check_plain_tags(table, counts, sum(" " in word for own in sentences for _, word, _ in own))
        names = {tag: tag for tag in counts if tag in ("-", "?") or not is_mark(tag)}  # punctuation's own
        usual = "NOUN"
    for sentence, is_blank in zip(sentences, are_blank, strict=True):
        if is_blank:
            yield sentence[0][0], tagged([word for _, word, _ in sentence], [""] * len(sentence))
        elif bad := [(number, tag) for number, _, tag in sentence if tag not in names]:
            table.reject(*(Fault(n, f"{tag[:40]!r} is not a tag such as {usual}.", "tag") for n, tag in bad))
        else:
            numbers, words, tags = zip(*sentence, strict=True)
            yield numbers[0], Example(" ".join(words), tuple(map(names.__getitem__, tags)), words)
