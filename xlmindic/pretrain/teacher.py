"""What a teacher reads, whether it can, and its vectors, which are stored once for every student."""

import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import regex
import safetensors.numpy
import xxhash
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import country_names, find_language
from xlmindic.corpus.clean import CleanCorpus, sample_lines
from xlmindic.models.config import fastest_dtype
from xlmindic.models.encode import on_devices, read_texts, reading_of
from xlmindic.models.pretrained import Pretrained
from xlmindic.tokenizer.losses import MANY_UNKNOWN, unknown_rate

_SENTENCE_END = regex.compile(r"(?<=\p{Sentence_Terminal})\s+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{1,31}")
_SHORTEST, _LONGEST = 20, 300  # characters in a sentence
_SAMPLE_CHARACTERS = 20_000_000
_HELD_OUT = 100
_PART = 1000  # texts, whose vectors are saved together
_FEWEST_NAMES_FOUND, _FEWEST_NAMES = 0.25, 50


def _sentences(lines: Iterable[str], count: int) -> list[str]:
    """In the order of their hashes, so that a larger count only adds to them."""
    found = {each.strip() for line in lines for each in _SENTENCE_END.split(line)}
    ordered = sorted(
        found, key=lambda each: (not _SHORTEST <= len(each) <= _LONGEST, xxhash.xxh3_64_digest(each.encode()))
    )
    return list(filter(None, ordered))[:count]


def texts_to_teach(clean: CleanCorpus, language: str, sentences: int, words: int) -> dict[str, list[str]]:
    """By their kind."""
    lines = list(sample_lines(clean, language, max(_SAMPLE_CHARACTERS, sentences * _LONGEST)))
    counts = collections.Counter(word for line in lines for word in _WORD.findall(line))
    return {
        "sentences": _sentences(lines, sentences),
        "words": [word for word, _ in counts.most_common(words)],
        "held_out": _sentences(clean.held_out_lines(language, 10 * _HELD_OUT), _HELD_OUT),
    }


@dataclass(frozen=True)
class Literacy:
    """How a model reads a language. Pieces for a script do not show that it was taught the language."""

    unknown: float  # the share of its tokens
    names_found: float | None  # the share of CLDR's names of countries whose nearest English name is right

    @classmethod
    def of(cls, model: Pretrained, language: str, lines: Sequence[str]) -> "Literacy":
        english, own = (country_names(find_language(code)) for code in ("en", language))
        codes = [code for code in own if own[code] != english[code]]
        found = None
        if len(codes) >= _FEWEST_NAMES:
            names = [each[code] for each in (own, english) for code in codes]
            found = float(
                finds_translation(*np.split(read_texts(model, names, reading_of(model), False)[0], 2)).mean()
            )
        return cls(unknown_rate(model.tokenizer, lines), found)

    @property
    def fault(self) -> str | None:
        if self.unknown >= MANY_UNKNOWN:
            return f"{self.unknown:.0%} of its tokens are unknown"
        if self.names_found is not None and self.names_found < _FEWEST_NAMES_FOUND:
            return f"it finds the English for only {self.names_found:.0%} of the names of countries"
        return None


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def finds_translation(vectors: np.ndarray, translations: np.ndarray) -> np.ndarray:
    """For each row, whether the nearest translation by cosine is the one in that row."""
    return (vectors @ unit_rows(translations).T).argmax(1) == np.arange(len(vectors))


def _part(folder: UPath, name: str) -> Record:
    remedy = "Run the study again, which has the teacher read that part anew."
    return Record(folder / name / "part.json", "teacher_vectors", remedy)


def save_vectors(teacher: Pretrained, texts: Sequence[str], folder: UPath, title: str) -> list[str]:
    """Gives the names of the parts. Each is named by its texts, and computed unless it is there."""
    chunks = [list(texts[at : at + _PART]) for at in range(0, len(texts), _PART)]
    names = list(map(fingerprint, chunks))
    missing = {
        name: own for name, own in zip(names, chunks, strict=True) if not _part(folder, name).is_whole()
    }
    if not missing:
        return names
    teacher, left = on_devices(teacher), sum(map(len, missing.values()))
    with progress.track(title, len(texts), "texts", done=len(texts) - left) as advance:
        for name, own in missing.items():
            vectors, are_cut = read_texts(teacher, own, reading_of(teacher), False, fastest_dtype())
            if not np.isfinite(vectors := vectors.astype(np.float16)).all():
                raise XlmindicError(f"{teacher.name} gives vectors that are not finite. Check its weights.")
            files = {
                "texts.json": json.dumps(own).encode(),
                "vectors.safetensors": safetensors.numpy.save({"vectors": vectors}),
            }
            _part(folder, name).write_with(files, cut=sum(are_cut))
            advance(len(own))
    if cut := sum(_part(folder, name).read()["cut"] for name in missing):
        progress.warn(f"{title}: {cut:,} of them were cut to the length that it takes.")
    return names


def read_vectors(folder: UPath, names: Sequence[str]) -> tuple[list[str], np.ndarray]:
    def parts(file: str) -> Iterator[bytes]:
        return (_part(folder, name).read_file(file) for name in names)

    texts = [text for content in parts("texts.json") for text in json.loads(content)]
    return texts, np.concatenate(
        [safetensors.numpy.load(each)["vectors"] for each in parts("vectors.safetensors")]
    )
