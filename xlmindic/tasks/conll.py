"""Tables with a row for each word, as CoNLL is: which column holds the words, and where sentences end."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import conllu.parser
from conllu.exceptions import ParseException

from xlmindic.core.errors import XlmindicError
from xlmindic.data.delimited import trimmed
from xlmindic.data.tables import SPREADSHEET_ERRORS, UNCLOSED_QUOTE, split_suffix, too_many_cells
from xlmindic.tasks.columns import LABEL, LANGUAGE, TEXT, Column, as_text, plain_name
from xlmindic.tasks.table import SPREADSHEET_ERROR, Fault, TaskTable

WORDS = Column("tokens words token word form", "text_column")
_FEWEST_UNDER_TEXT = 5  # sentences, in a file with the header of a classification
_LONGEST_ON_AVERAGE = 100  # words in a sentence
_SENTENCE_ID, _WORD_NUMBER = Column("sentences"), Column("positions")
_SENTENCE_NAME = re.compile(r"sent(ence)?(id|idx|index|no|num|number|#)?|sid")
_SUFFIXES = (".conll", ".conllu", ".bio", ".iob", ".iob2", ".bioes", ".bilou")
_LONGEST_SENTENCE = 10_000
_CONLLU = [name.upper() for name in conllu.parser.DEFAULT_FIELDS]

Word = tuple[int, str, str]  # its row's number, its text and its tag


class WordRows:
    """A table without its comments."""

    def __init__(self, table: TaskTable, rows: int | None = None):
        self.table = table
        self.numbers: list[int] = []
        self.rows: list[list[str]] = []
        self._after_gap: set[int] = set()
        previous = 0
        for number, cells in table.rows[:rows]:
            cells = list(map(as_text, cells)) if table.is_typed else cells
            if not table.is_typed and self.rows and (number > previous + 1 or cells[0] == "-DOCSTART-"):
                self._after_gap.add(len(self.rows))
            if cells and (table.is_typed or not self._is_comment(trimmed(cells))):
                self.numbers.append(number)
                self.rows.append(trimmed(cells) or [""])
            previous = number + "".join(cells).count("\n")

    def _is_comment(self, cells: list[str]) -> bool:
        if not cells[0].startswith("#") or cells[0] in SPREADSHEET_ERRORS:
            return cells[0].startswith("-DOCSTART-") or (len(cells) == 1 and not self.rows)  # or a title
        # `#` is also a word, and then its row is like the others.
        is_like_a_word = len(cells) > 1 and re.fullmatch(r"[A-Z]|[A-Za-z]-\S+|[A-Z_]+|o", cells[-1])
        return " = " in " ".join(cells) or not is_like_a_word

    def column(self, index: int) -> list[str]:
        return [cells[index] if max(index, 0) < len(cells) - (index < 0) else "" for cells in self.rows]

    def word_column(self, tags: int) -> int:
        """The first that is no id or number."""
        if (named := self.table.find(WORDS)) is not None:
            return named
        others = [index for index in self.table.indices if index != tags % len(self.table.header)] or [0]
        return next((index for index in others if not self._is_bookkeeping(index)), others[0])

    def _is_bookkeeping(self, index: int) -> bool:
        cells = self.column(index)
        numbered = sum(bool(re.search("[0-9]", each)) for each in cells[:2000])
        is_named = _SENTENCE_NAME.fullmatch(plain_name(self.table.header[index]))
        return (
            bool(is_named) or numbered > 0.9 * len(cells[:2000]) or len(_changes(cells)) < len(cells) / 2 - 1
        )

    def has_single_words(self, index: int) -> bool:
        return sum(" " in each for each in self.column(index)) < len(self.rows) / 2

    def has_sentences(self, words: int, tags: int) -> bool:
        """Whether anything shows that its rows come in groups."""
        if split_suffix(self.table.path.name)[1] in _SUFFIXES:
            return True
        starts, shown_by = self._starts(words, tags)
        groups, rows = len(starts) + 1, len(self.rows)
        if not shown_by:  # a list of names with their classes may have a stray empty row too
            phrases = sum(" " in word for word in self.column(words))
            fewest = _FEWEST_UNDER_TEXT if self.table.has(TEXT, LABEL) else 2
            if groups < fewest or rows > groups * _LONGEST_ON_AVERAGE or phrases > rows / 10:
                return False
        return 2 <= groups <= rows / 2

    def _starts(self, words: int, tags: int) -> tuple[set[int], dict[Column, int]]:
        """The rows that begin a sentence, after the first, and any column that shows them.

        A column that is named for sentences decides. Otherwise the finest division does, since documents
        have ids too.
        """
        found: list[tuple[set[int], dict[Column, int]]] = []
        for index in sorted(set(self.table.indices) - {words, tags % len(self.table.header)}):
            cells = self.column(index)
            changes = _changes(cells)
            if restarts := _restarts(cells):
                found.append((restarts, {_WORD_NUMBER: index}))
            elif changes and _SENTENCE_NAME.fullmatch(plain_name(self.table.header[index])):
                if len(changes) < len(cells) - 1 or not self._after_gap:
                    return changes, {_SENTENCE_ID: index}
            elif len(changes) < len(cells) / 2 and _are_ids([cells[at] for at in (0, *changes)]):
                found.append((changes, {_SENTENCE_ID: index}))
        return max([*found, (self._after_gap, {})], key=lambda each: len(each[0]))

    def sentences(self, words: int, tags: int) -> Iterator[list[Word]]:
        """Those whose rows are all sound."""
        table, (starts, shown_by) = self.table, self._starts(words, tags)
        table.used |= shown_by
        spans = list(itertools.starmap(range, itertools.pairwise(sorted({0, *starts, len(self.rows)}))))
        longest = max(map(len, spans))
        if longest > _LONGEST_SENTENCE or (len(spans) > 20 and len(spans) > 0.9 * len(self.rows)):
            size = (
                f"a sentence of {longest:,} words" if longest > _LONGEST_SENTENCE else "sentences of one word"
            )
            raise XlmindicError(
                f"{table.path} has {size}. Keep each sentence's rows together, with an empty line after "
                "them or one value in a column 'sentence_id'."
            )
        rows = list(zip(self.numbers, _without_prefix(self.column(words)), self.column(tags), strict=True))
        broken = self._broken(words)
        if (index := table.find(LANGUAGE)) is not None:
            table.marks_words = not _changes(self.column(index)) <= starts
        for span in spans:
            own = rows[span.start : span.stop]
            if faults := [broken[at] for at in span if at in broken]:
                table.reject(*faults)
            elif errors := [row[0] for row in own if not SPREADSHEET_ERRORS.isdisjoint(row)]:
                table.leave_out(errors[0], f"{SPREADSHEET_ERROR}, and each one's sentence")
            else:
                yield own

    def _broken(self, words: int) -> dict[int, Fault]:
        table, broken = self.table, {}
        unclosed, width = set(table.unclosed), len(table.header)
        for at, (number, cells) in enumerate(zip(self.numbers, self.rows, strict=True)):
            if number in unclosed and cells[min(words, len(cells) - 1)] != '"':
                broken[at] = Fault(number, UNCLOSED_QUOTE)
            elif table.has_header and len(cells) > width and -1 not in table.used.values():
                broken[at] = Fault(number, too_many_cells(cells, width))
        return broken


def _conllu_row(line: str) -> list[Any] | None:
    """Its id, which is a number or such as (1, "-", 2), and its other cells as written. None if it is bad."""
    cells = line.split("\t")  # the library's own reader also splits at two spaces, which a form may hold
    try:
        number = conllu.parser.parse_id_value(cells[0])
    except ParseException:
        return None
    return [number, *cells[1:]] if number is not None and len(cells) == len(_CONLLU) else None


def is_conllu(table: TaskTable) -> bool:
    """Whether its first lines, but for comments, are ten cells from a word's number on."""
    top = [line for line in table.text[:20_000].split("\n") if line.strip() and not line.startswith("#")][:3]
    return bool(top) and all(map(_conllu_row, top)) and bool(re.match(r"1[-\t].*\t_(\t|$)", top[0]))


def conllu_sentences(table: TaskTable, tags: Column) -> list[list[Word]]:
    """The syntactic words. A multiword token only spells some together, and an empty node is unsaid."""
    table.header, table.left_out, skipped = list(_CONLLU), {}, Counter[str]()
    words = table.use(WORDS)
    column = table.use(tags, None if table.chosen(tags) else _CONLLU.index("UPOS"))
    lines, sentences = enumerate(table.text.split("\n"), 1), []
    for _, block in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        rows = {n: _conllu_row(line) or [] for n, line in block if line.strip() and line[0] != "#"}
        if bad := [n for n, cells in rows.items() if not cells]:
            table.reject(*(Fault(n, "it is not CoNLL-U's ten cells, with tabs between them.") for n in bad))
            continue
        skipped.update(cells[0][1] for cells in rows.values() if isinstance(cells[0], tuple))
        sentence = [(n, cells[words], cells[column]) for n, cells in rows.items() if type(cells[0]) is int]
        if sentence:
            sentences.append(sentence)
    if skipped:
        table.remarks.append(
            f"{skipped['-']:,} multiword token(s) are read as their words, and {skipped['.']:,} empty "
            "node(s) are left out"
        )
    return sentences


def _changes(cells: Sequence[str]) -> set[int]:
    """Where a new value begins. An id may be given on its sentence's first row alone."""
    filled = [(at, each) for at, each in enumerate(cells) if each]
    return {at for (_, before), (at, each) in itertools.pairwise(filled) if each != before}


def _are_ids(values: Sequence[str]) -> bool:
    return len(set(values)) == len(values) and all(re.search(r"\d", each) for each in values)


def _restarts(cells: Sequence[str]) -> set[int]:
    """Where a column that numbers each sentence's words begins again."""
    numbers = [(at, int(each)) for at, each in enumerate(cells) if each.isdecimal() and len(each) < 10]
    steps = [(at, number - before, number) for (_, before), (at, number) in itertools.pairwise(numbers)]
    restarts = {at for at, step, number in steps if step <= 0 and number == numbers[0][1] <= 1}
    counts_up = sum(step == 1 for _, step, _ in steps)
    return (
        restarts
        if counts_up >= len(restarts) and counts_up + len(restarts) >= 0.9 * (len(cells) - 1)
        else set()
    )


def _without_prefix(words: list[str]) -> list[str]:
    """WikiANN's own files put the language before every word, as in `hi:भारत`."""
    prefix = re.match(r"[a-z]{2,3}:", words[0])
    is_everywhere = prefix and all(word.startswith(prefix[0]) for word in words)
    return [word[prefix.end() :] for word in words] if prefix and is_everywhere else words
