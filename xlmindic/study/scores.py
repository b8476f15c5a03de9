"""A study's scores and floors as they are reported, with every arm on the same test examples."""

import dataclasses
import functools
from collections.abc import Sequence

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES
from xlmindic.stats.floors import FloorScore
from xlmindic.stats.scores import Score
from xlmindic.stats.views import Loss, losses
from xlmindic.study.arm import ArmInputs
from xlmindic.study.floors import Floor
from xlmindic.study.stage import all_stages
from xlmindic.study.stages.overlap import overlap_record
from xlmindic.tasks.evaluate import with_unknown
from xlmindic.tasks.task import Task
from xlmindic.tasks.unseen import Seen, reported_scores, tested_among, trained_on


@dataclasses.dataclass(frozen=True)
class Results:
    """An example that any of these arms has met is left out for all."""

    arms: Sequence[ArmInputs]

    def scores(self, arms: Sequence[ArmInputs] = (), only: Task | None = None) -> list[Score]:
        """Of all the arms, or of these."""
        return [
            task.named(score)
            for arm in arms or self.arms
            for seed in arm.seeds
            for task in ([only] if only else arm.tasks)
            for score in self._task_scores(arm, task, seed)
        ]

    def floors(self, arms: Sequence[ArmInputs] = (), only: str | None = None) -> list[FloorScore]:
        return [
            dataclasses.replace(task.named(score), influence="")  # no floor is tested
            for arm in arms or self.arms
            for task in arm.tasks
            for name in arm.config.floors_of(task.name)
            if only in (None, name) and isinstance(floor := all_stages()[name], Floor)
            for score in floor.reported(arm, task, self.seen_in(task))
        ]

    def losses(
        self, scores: Sequence[Score], floors: Sequence[FloorScore], baseline: str | None = None
    ) -> list[Loss]:
        views = (view for arm in self.arms for task in arm.tasks for view in task.views.values())
        return losses(views, scores, floors, baseline)

    def _task_scores(self, arm: ArmInputs, task: Task, seed: int) -> list[Score]:
        """With the facts that stand beside them: unknown tokens, and test text in the corpus."""
        scores = reported_scores(arm.task_folder(seed, task.name), arm.name, task, self.seen_in(task))
        counts = _in_corpus(arm, task).get("examples", {})
        return [
            dataclasses.replace(score, corpus_overlap=counts.get(task.original_of(score.language)))
            for score in with_unknown(scores, arm.model_tokenizer, task)
        ]

    def seen_in(self, task: Task) -> Seen:
        return {code: self._seen.get(name, ()) for code, name in _test_sets(task).items()}

    @functools.cached_property
    def _seen(self) -> dict[str, set[int]]:
        """By test set."""
        found: dict[str, set[int]] = {}
        in_training: dict[str, Seen] = {}
        for arm in self.arms:
            for task in (each for each in arm.tasks if each.config.test_examples == "unseen"):
                if (data := fingerprint([task.data, task.fits])) not in in_training:
                    in_training[data] = trained_on(task)
                for source in (
                    in_training[data],
                    _in_corpus(arm, task).get("rows", {}),
                    _translated(arm, task),
                ):
                    for code, name in _test_sets(task).items():
                        found.setdefault(name, set()).update(source.get(code, ()))
        return found


def _test_sets(task: Task) -> dict[str, str]:
    originals = {code: task.original_of(code) for code in task.tested_on}
    return {code: f"{task.name} {own} {task.tested_on[own]}" for code, own in originals.items()}


def _in_corpus(arm: ArmInputs, task: Task) -> dict:
    return FILES.read(overlap_record(arm, task)) if arm.config.steps and arm.has_text else {}


def _translated(arm: ArmInputs, task: Task) -> Seen:
    """The test examples among the translations that the arm was distilled on."""
    return tested_among(task, arm.translations.sentences.values()) if arm.translations else {}
