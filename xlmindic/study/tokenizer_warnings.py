"""What to warn of in an arm's model, before it is trained and again in the report."""

import contextlib
import itertools

from xlmindic.core.errors import XlmindicError
from xlmindic.study.arm import ArmInputs
from xlmindic.study.pretraining import lost_weights
from xlmindic.study.text import cleaned_text
from xlmindic.tasks.evaluate import texts_to_check
from xlmindic.tokenizer.losses import Texts, warnings_by_source

_DOCUMENTS, _CHARACTERS = 200, 1000  # of the corpus in each language, and of each document


def arm_warnings(arm: ArmInputs) -> list[str]:
    return [*reading_warnings(arm), *lost_weights(arm)]


def reading_warnings(arm: ArmInputs) -> list[str]:
    sources = texts_to_check(arm.tasks)
    if arm.parallel:
        sources["the parallel sentences"] = arm.parallel.sentences
    if arm.start and arm.sources:  # any other tokenizer was learnt from the corpus
        with contextlib.suppress(XlmindicError):  # training needs only the shards
            sources["the corpus"] = _corpus_sample(arm)
    return warnings_by_source(arm.tokenizer, f"the arm {arm.name}", sources)


def _corpus_sample(arm: ArmInputs) -> Texts:
    clean = cleaned_text(arm)
    return {
        code: [text[:_CHARACTERS] for text in itertools.islice(clean.documents(code, "train"), _DOCUMENTS)]
        for code in clean.languages
    }
