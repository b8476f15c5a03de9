"""Fine-tune every seed of one model on a task, and score it."""

import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.done import Reader
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work
from xlmindic.tasks.presets import chosen_settings
from xlmindic.tasks.store import Evaluations
from xlmindic.tasks.task import METHOD_VERSION


class Evaluate(Stage):
    milestone, needs, made_from, reads = (
        Milestone.evaluate,
        ("pretrain",),
        "pretrain",
        Reads.corpus | Reads.tasks,
    )
    needs_of_all_arms, hosts, version = ("tokenizer",), "any", METHOD_VERSION
    files: ClassVar = {r"[^/]+/\d+/tasks/.*": ("scores and kept task models", "they are the results")}

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        return [
            Job(self.name, [arm.name], seed=seed, task=task, on_accelerator=True)
            for seed in arm.seeds
            for task in arm.task_names
        ]

    def key(self, job: Job, arm: ArmInputs) -> Key:
        """A search chooses some of its settings, so it is a function of those."""
        from xlmindic.tasks.evaluate import evaluation_key

        model, task = arm.model(job.seed), arm.task(job.task)
        return {
            "config": task.config,
            "with": lambda chosen: evaluation_key(model, task.with_settings(**chosen)),
        }

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        folder, config = arm.task_folder(job.seed, str(job.task)), arm.config.tasks[str(job.task)]

        def asked(chosen: dict[str, Any]) -> Key:
            longest = reader.read(arm.folder(job.seed).finished)["config"]["max_length"]
            return _stated(dataclasses.replace(config, **chosen), longest)

        return Evaluations(folder, key.get("config", config), reader).left(key.get("with", asked))

    def most_shards(self, job: Job, arm: ArmInputs) -> int:
        from xlmindic.tasks.evaluate import most_shards

        return most_shards(arm.task(job.task))

    def run(self, work: Work) -> None:
        from xlmindic.tasks.evaluate import evaluate

        job, arm = work.job, work.arms[0]
        task = arm.task(job.task)
        evaluate(arm.model(job.seed), task, arm.task_folder(job.seed, task.name), arm.name, job.shard)


def _stated(config: TaskConfig, longest: int) -> Key:
    """The part of an evaluation's key that the study file gives."""
    stated = {name: value for name in ("kind", "protocol") if (value := getattr(config, name))}
    stated |= chosen_settings(config) | {"layer": config.layer}
    if config.train_languages:
        stated["train_languages"] = sorted(set(config.train_languages))
    if config.precision != "auto":
        stated["precision"] = config.precision
    if "max_length" in stated:
        stated["max_length"] = min(stated["max_length"], longest)
    return stated
