"""A study's scores, with the facts that stand beside them: unknown tokens, and test text in the corpus."""

import dataclasses
import itertools
from collections.abc import Sequence

from xlmindic.core import progress
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.stats.scores import Score
from xlmindic.study.inputs import ArmInputs
from xlmindic.study.text import cleaned_text
from xlmindic.tasks.evaluate import saved_scores, with_unknown
from xlmindic.tasks.task import Task


def task_scores(arm: ArmInputs, task: Task, seed: int) -> list[Score]:
    """Of the model with this pretraining seed."""
    scores = with_unknown(saved_scores(arm.folders[seed].task(task.name), arm.name), arm.tokenizer, task)
    record = _overlap_record(arm, task)
    counts = record.read()["examples"] if arm.config.pretrain.steps and record.is_done() else {}
    return [dataclasses.replace(score, corpus_overlap=counts.get(score.language)) for score in scores]


def count_corpus_overlap(arms: Sequence[ArmInputs]) -> None:
    """One pass over each corpus, for all the tasks that have no count yet. With no steps, none was read."""
    trained = [arm for arm in arms if arm.config.pretrain.steps]
    for own in group_by(trained, lambda arm: arm.corpus_folder.name).values():
        tasks = {_overlap_record(arm, task): task for arm in own for task in arm.tasks}
        if missing := {record: task for record, task in tasks.items() if not record.is_done()}:
            try:
                _count(cleaned_text(own[0]), missing)
            except XlmindicError as error:  # training needs only the shards
                progress.warn(f"the test examples in the pretraining corpus were not counted: {error}")


def is_overlap_counted(arms: Sequence[ArmInputs]) -> bool:
    trained = (arm for arm in arms if arm.config.pretrain.steps)
    return all(_overlap_record(arm, task).is_done() for arm in trained for task in arm.tasks)


def _count(corpus: CleanCorpus, tasks: dict[Record, Task]) -> None:
    from xlmindic.corpus.overlap import found_in_corpus  # it loads numba

    passages: dict[str, list[str]] = {}
    for task in tasks.values():
        for code in task.languages():
            passages.setdefault(code, []).extend(task.kind.texts(e)[0] for e in task.splits[code]["test"])
    found = {code: iter(each) for code, each in found_in_corpus(corpus, passages).items()}
    for record, task in tasks.items():
        sizes = {code: len(task.splits[code]["test"]) for code in task.languages()}
        record.write(
            examples={code: sum(itertools.islice(found[code], size)) for code, size in sizes.items()}
        )


def _overlap_record(arm: ArmInputs, task: Task) -> Record:
    folder = arm.run.shared("overlap", [arm.corpus_folder.name, task.identity["kind"], task.identity["data"]])
    return Record(folder.with_suffix(".json"), "corpus-overlap")
