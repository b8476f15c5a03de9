"""Find the test texts that are in the pretraining corpus."""

import itertools
from collections.abc import Iterable

import numpy as np

from xlmindic.core import progress
from xlmindic.core.done import Reader, Record
from xlmindic.core.errors import XlmindicError
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.study import text
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Key, Stage, Work
from xlmindic.tasks.task import Task

_LONG_ENOUGH = 40  # characters. A shorter text, such as a name, may stand in any corpus by chance


class Overlap(Stage):
    milestone, needs = Milestone.corpus, ("corpus",)

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        """With no steps, no text is read."""
        is_wanted = arm.has_text and arm.task_names and arm.config.steps
        return [Job(self.name, [arm.name])] if is_wanted else []

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return arm.corpus_folder.name

    def key(self, job: Job, arm: ArmInputs) -> Key:
        return {task.name: overlap_record(arm, task) for task in arm.tasks}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        return not all(map(reader.is_done, key.values()))

    def run(self, work: Work) -> None:
        """One pass over the corpus, for all the tasks that have no count yet."""
        tasks = {overlap_record(arm, task): task for arm in work.arms for task in arm.tasks}
        if missing := {record: task for record, task in tasks.items() if not record.is_done()}:
            try:
                _count(text.cleaned_text(work.arms[0]), missing)
            except XlmindicError as error:  # training needs only the shards
                progress.warn(f"the test examples in the pretraining corpus were not counted: {error}")


def overlap_record(arm: ArmInputs, task: Task) -> Record:
    """Only where they are left out of the score must it say which examples they are."""
    rows = ["rows"] * (task.config.test_examples == "unseen")
    folder = arm.run.shared("overlap", [arm.corpus_folder.name, task.kind.name, task.data, *rows])
    return Record(folder.with_suffix(".json"), "corpus-overlap")


def _count(corpus: CleanCorpus, tasks: dict[Record, Task]) -> None:
    from xlmindic.corpus.overlap import found_in_corpus  # it loads numba

    passages: dict[str, list[str]] = {}
    for task in tasks.values():
        for code in task.languages():
            passages.setdefault(code, []).extend(task.kind.texts(e)[0] for e in task.splits[code]["test"])
    found = {code: iter(each) for code, each in found_in_corpus(corpus, passages).items()}
    for record, task in tasks.items():
        counts, rows = {}, {}
        for code in task.languages():
            texts = [task.kind.texts(example)[0] for example in task.splits[code]["test"]]
            hits = np.flatnonzero(list(itertools.islice(found[code], len(texts)))).tolist()
            counts[code], rows[code] = len(hits), [at for at in hits if len(texts[at]) >= _LONG_ENOUGH]
        record.write(examples=counts, rows=rows)
