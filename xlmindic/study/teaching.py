"""An arm's teacher in a run folder: which languages it teaches, and its lessons."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.config.adaptation import DistilConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES, Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import find_language
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.stage import Key
from xlmindic.study.text import cleaned_text
from xlmindic.tokenizer.losses import MANY_UNKNOWN, unknown_rate

if TYPE_CHECKING:
    from xlmindic.pretrain.lessons import Lesson

TRANSLATIONS = "translations"  # in place of a language
_READING_KEYS = (
    "teacher",
    "languages",
    "sentences",
    "words",
    "parallel",
    "parallel_source",
    "parallel_languages",
)
_LINES_TRIED = 200
_HELD_OUT_ONE_IN, _MOST_HELD_OUT = 20, 100  # of the translations


def _distil(arm: ArmPlan) -> DistilConfig:
    assert arm.config.distil
    return arm.config.distil


def settings(arm: ArmPlan) -> dict[str, Any]:
    """Those that decide what the teacher reads."""
    return {key: getattr(_distil(arm), key) for key in _READING_KEYS}


def key(arm: ArmInputs) -> Key:
    assert arm.teacher
    return {"inputs": fingerprint([arm.teacher.identity, arm.corpus_folder.name, arm.translations])}


def literacy_record(arm: ArmPlan) -> Record:
    return arm.run.teaching(arm.name, "literacy")


def vectors_folder(arm: ArmInputs) -> UPath:
    assert arm.teacher
    return arm.run.shared("teacher", arm.teacher.identity)


def check_teacher(arm: ArmInputs) -> dict[str, Any]:
    """A language that it cannot read is learnt from translations, or refused, unless the file insists."""
    from xlmindic.models.encode import on_devices
    from xlmindic.pretrain.teacher import Literacy

    assert arm.teacher
    distil, clean, teacher = _distil(arm), cleaned_text(arm), on_devices(arm.teacher)
    translated = arm.translations.sentences if arm.translations else {}
    asked = arm.config.languages if distil.languages is None else distil.languages
    lines = {
        code: clean.held_out_lines(code, _LINES_TRIED) for code in asked if distil.sentences or distil.words
    }
    source = {distil.parallel_source: translated[distil.parallel_source][:_LINES_TRIED]} if translated else {}
    literacy = {code: Literacy.of(teacher, code, own) for code, own in (source | lines).items()}
    taught, warnings = list(lines), []
    for code, fault in ((code, own.fault) for code, own in literacy.items() if own.fault):
        told = f"the teacher seems not to read {find_language(code).name} ({code}): {fault}."
        if code in (distil.languages or ()):
            warnings.append(f"{told} It teaches it all the same, as distil.languages names it.")
        elif code in translated and code not in source:
            taught.remove(code)
            warnings.append(f"{told} That language is learnt from its translations alone.")
        else:
            raise XlmindicError(
                f"{arm.name}: {told} Choose another teacher, or give translations from a language that it "
                "reads in distil.parallel. Or list in distil.languages those that it is to teach."
            )
    warnings += [
        f"nothing teaches {find_language(code).name} ({code}) to the arm {arm.name}."
        for code in arm.config.languages
        if code not in (*taught, *translated)
    ]
    return {"taught": taught, "warnings": warnings, "literacy": literacy}


def teacher_warnings(arm: ArmPlan) -> list[str]:
    return FILES.read(literacy_record(arm)).get("warnings", []) if arm.config.distil else []


def teach(arm: ArmInputs, language: str) -> dict[str, list[str]]:
    """Has the teacher read one language's texts. Gives the parts that hold each kind."""
    from xlmindic.pretrain.teacher import save_vectors, texts_to_teach

    assert arm.teacher
    distil, texts = _distil(arm), {}
    if language == TRANSLATIONS and arm.translations:
        language, texts = (
            distil.parallel_source,
            {"sources": arm.translations.sentences[distil.parallel_source]},
        )
    elif language in literacy_record(arm).read()["taught"]:
        texts = texts_to_teach(cleaned_text(arm), language, distil.sentences, distil.words)
    title = f"{arm.teacher.name} reads {language}"
    return {
        kind: save_vectors(arm.teacher, own, vectors_folder(arm), f"{title} {kind.replace('_', '-')}")
        for kind, own in texts.items()
        if own
    }


def lessons(arm: ArmInputs) -> list[Lesson]:
    from xlmindic.pretrain.lessons import Lesson
    from xlmindic.pretrain.teacher import read_vectors

    found = [
        Lesson(code, kind, *read_vectors(vectors_folder(arm), parts))
        for code in sorted(arm.config.languages)
        for kind, parts in arm.run.teaching(arm.name, code).read()["parts"].items()
    ]
    if arm.translations:
        _, vectors = read_vectors(
            vectors_folder(arm), arm.run.teaching(arm.name, TRANSLATIONS).read()["parts"]["sources"]
        )
        scored = {each.language for each in found if each.is_held_out}
        for code, sentences in arm.translations.sentences.items():
            found += _split(Lesson(code, TRANSLATIONS, sentences, vectors), code not in scored)
    if all(each.is_held_out for each in found):
        raise XlmindicError(f"{arm.name}: the teacher has nothing to teach. Add to distil.languages.")
    return found


def romanised_lessons(arm: ArmInputs, lessons: Sequence[Lesson]) -> list[Lesson]:
    """For the remedy distil: the student reads drawn spellings, and gives the original's vector."""
    from xlmindic.romanised.draw import Speller

    if not (arm.config.romanised and "distil" in arm.config.remedies):
        return []
    spellers = {code: Speller(code, model) for code, model in arm.romanisations.items()}
    found = [
        dataclasses.replace(each, texts=[spellers[each.language].romanise(text, n) for text in each.texts])
        for each in lessons
        if each.language in spellers and not each.is_held_out
        for n in range(arm.config.romanised.draws)
    ]
    if (rate := unknown_rate(arm.tokenizer, [text for each in found for text in each.texts])) >= MANY_UNKNOWN:
        raise XlmindicError(
            f"{arm.name}: its tokenizer does not know {rate:.0%} of the romanised text. Start from a "
            'published encoder, or give it a scheme that writes Latin letters, such as scheme = "natural".'
        )
    return found


def _split(lesson: Lesson, is_scored: bool) -> Iterator[Lesson]:
    """Its last rows are held out in every language."""
    first = len(lesson.texts) - min(len(lesson.texts) // _HELD_OUT_ONE_IN, _MOST_HELD_OUT)
    yield dataclasses.replace(lesson, texts=lesson.texts[:first], vectors=lesson.vectors[:first])
    if is_scored and lesson.texts[first:]:
        yield dataclasses.replace(
            lesson, kind="held_out", texts=lesson.texts[first:], vectors=lesson.vectors[first:]
        )
