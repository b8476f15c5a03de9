"""The jobs of a study, what each one needs, and whether its outputs are there already."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.corpus import slices
from xlmindic.corpus.clean import CleanCorpus, Origin
from xlmindic.corpus.inputs import CorpusInputs, byte_limit
from xlmindic.corpus.language import LanguageFiles
from xlmindic.launch.job import Job
from xlmindic.store.folder import Stage
from xlmindic.study import floors, measuring, pretraining, scores, text
from xlmindic.study.inputs import ArmInputs
from xlmindic.tasks.evaluate import most_shares
from xlmindic.tasks.task import Task
from xlmindic.tokenizer.base import Tokenizer

_ENCODED_BY_ONE_JOB, _MOST_ENCODING_JOBS = 1 << 30, 100


@dataclass(frozen=True)
class Node:
    job: Job
    is_done: Callable[[], bool]  # by the records of the work itself, whoever did it


def build_graph(arms: Sequence[ArmInputs], until: Stage, slots: int | None) -> list[Node]:
    """Each job comes after those that it needs. `slots` is how many run at once, or None on a cluster."""
    return _Builder(arms, until, slots).nodes


def refuse_stale_results(arms: Sequence[ArmInputs], until: Stage) -> None:
    """Each job reads the user's files for itself, so an edit on the way could mix two versions."""
    for node in build_graph(arms, until, None):
        if (node.job.kind in ("pretrain", "ngrams") or node.job.on_accelerator) and not node.is_done():
            raise XlmindicError(
                f"{node.job.name} is not of the study's inputs as they are now. They changed while the jobs "
                "ran, or its results were lost. Run the same command again."
            )


class _Builder:
    def __init__(self, arms: Sequence[ArmInputs], until: Stage, slots: int | None) -> None:
        self.nodes: list[Node] = []
        self._until, self._slots = until, slots
        self._corpus_jobs: dict[str, list[str]] = {arm.name: [] for arm in arms}
        self._text_bytes: dict[str, float] = {}
        self._fine_tunings = sum(len(arm.seeds) * len(arm.tasks) for arm in arms)
        self._fine_tunings += len(floors.wanting(arms, "untrained"))
        if until in (Stage.floors, Stage.tokenizer) or until.includes(Stage.evaluate):
            self._floors(arms, "ngrams", {})
        if until.includes(Stage.corpus):
            for own in group_by((a for a in arms if a.sources), lambda arm: arm.corpus_folder.name).values():
                self._corpus(own)
        if not until.includes(Stage.tokenizer):
            return
        shards: dict[str, str] = {}
        for own in group_by(arms, lambda arm: arm.tokenizer_folder.name).values():
            shards |= self._shards(own)
        for arm in arms if until.includes(Stage.pretrain) else ():
            for seed in arm.seeds:
                self._model(arm, seed, [shards[arm.name], *self._corpus_jobs[arm.name]])
        if until.includes(Stage.evaluate):
            self._floors(arms, "untrained", shards)

    def _add(self, job: Job, is_done: Callable[..., bool], *arguments: object) -> str:
        self.nodes.append(Node(job, functools.partial(is_done, *arguments)))
        return job.name

    def _corpus(self, arms: list[ArmInputs]) -> None:
        """A small language is left to the job that lists them all."""
        arm, names = arms[0], [arm.name for arm in arms]
        inputs, sizes = _read_sizes(arm)
        large = [code for code in sizes if sizes[code] > slices.SMALLEST_BYTES]
        is_built = CleanCorpus.record(arm.corpus_folder).is_done()
        needs = [self._language(arm, code, inputs) for code in large] if inputs and not is_built else []
        is_many = sum(sizes[code] for code in sizes if code not in large) > slices.SMALLEST_BYTES
        job = Job("corpus", names, needs, wants_every_core=is_many)
        name = self._add(job, lambda: all(map(text.is_corpus_built, arms)))
        self._corpus_jobs |= {each: [name] for each in names}
        self._text_bytes |= dict.fromkeys(names, sum(sizes.values()))
        if any(arm.tasks and arm.config.pretrain.steps for arm in arms):
            self._add(Job("overlap", names, [name]), scores.is_overlap_counted, arms)

    def _language(self, arm: ArmInputs, code: str, inputs: CorpusInputs) -> str:
        files = LanguageFiles(code, inputs, arm.corpus_folder)
        where = {"folder": arm.corpus_folder.name, "found": {code: arm.sources[code]}}
        own = [] if files.is_clean() else slices.cut_slices(inputs.feeds[code], _cap(arm, code))
        own = own if len(own) > 1 else []
        needs = [
            self._add(
                Job("filter", [arm.name], language=code, share=[at, len(own)], text=where | {"slice": each}),
                files.slices.has,
                each,
            )
            for at, each in enumerate(own)
        ]
        job = Job("clean", [arm.name], needs, language=code, text=where, wants_every_core=not own)
        return self._add(job, files.is_clean)

    def _shards(self, arms: list[ArmInputs]) -> dict[str, str]:
        """For arms with one tokenizer. Gives each one's last job before pretraining."""
        job = Job("tokenizer", [arms[0].name], self._corpus_jobs[arms[0].name])
        tokenizer = self._add(job, Tokenizer.record(arms[0].tokenizer_folder).is_whole)
        last: dict[str, str] = {}
        for own in group_by(arms, lambda arm: arm.shards_folder.name).values():
            arm = next(filter(pretraining.will_train, own), own[0])
            needs, size = [tokenizer, *self._corpus_jobs[arm.name]], self._text_bytes.get(arm.name, 0)
            count = self._slots or min(math.ceil(size / _ENCODED_BY_ONE_JOB), _MOST_ENCODING_JOBS)
            encoded = [
                self._add(Job("encode", [own[0].name], needs, share=share), _is_share_encoded, arm, *share)
                for share in _shares(count if size > slices.SMALLEST_BYTES else 1)
            ]
            job = Job("shards", [arm.name for arm in own], needs + encoded)
            last |= dict.fromkeys(job.arms, self._add(job, _are_shards_built, own))
        return last

    def _model(self, arm: ArmInputs, seed: int, needs: list[str]) -> None:
        job = Job("pretrain", [arm.name], needs, seed, on_accelerator=bool(arm.config.pretrain.steps))
        is_trained = functools.cache(functools.partial(pretraining.is_trained, arm, seed))
        job = dataclasses.replace(job, needs=[self._add(job, is_trained)], on_accelerator=True)

        def is_fine_tuned(task: Task) -> bool:
            return is_trained() and measuring.is_fine_tuned(arm, seed, task)

        for task in arm.tasks if self._until.includes(Stage.evaluate) else ():
            own = dataclasses.replace(job, kind="evaluate", task=task.name)
            self._fine_tuning(own, task, functools.partial(is_fine_tuned, task))
        if arm.parallel and self._until.includes(Stage.geometry):
            own = dataclasses.replace(job, kind="geometry")
            self._add(own, lambda: is_trained() and measuring.is_measured(arm, seed))

    def _floors(self, arms: Sequence[ArmInputs], floor: str, shards: dict[str, str]) -> None:
        def are_scored(users: list[tuple[ArmInputs, Task]]) -> bool:
            return all(floors.is_scored(arm, task, floor) for arm, task in users)

        for users in floors.sharing(arms, floor):
            names, task = [arm.name for arm, _ in users], users[0][1]
            needs = list(dict.fromkeys(shards[name] for name in names if shards))
            job = Job(floor, names, needs, task=task.name, on_accelerator=floor == "untrained")
            if job.on_accelerator:
                self._fine_tuning(job, task, functools.partial(are_scored, users))
            else:
                self._add(job, are_scored, users)

    def _fine_tuning(self, job: Job, task: Task, is_done: Callable[[], bool]) -> None:
        """Where a few jobs would leave devices idle, each is split by seeds, or by a search's settings."""
        slots, is_done = self._slots or 1, functools.cache(is_done)
        count = min(math.ceil(2 * slots / self._fine_tunings), slots, most_shares(task))
        shares = [dataclasses.replace(job, share=share) for share in _shares(count)]
        needs = job.needs + [self._add(share, is_done) for share in shares]
        self._add(dataclasses.replace(job, needs=needs), is_done)


def _shares(count: int) -> list[list[int]]:
    """One share would be all of the work, which the job that gathers them does anyway."""
    return [[at, count] for at in range(count)] if count > 1 else []


def _cap(arm: ArmInputs, code: str) -> float:
    return byte_limit(arm.corpus.max_mb.get(code))


def _read_sizes(arm: ArmInputs) -> tuple[CorpusInputs | None, dict[str, float]]:
    """Estimated from the files even once they are cleaned, so that the same command gives the same jobs."""
    is_built = CleanCorpus.record(arm.corpus_folder).is_done()
    if is_built and _are_shards_built([arm]):
        return None, {}
    try:
        inputs = Origin(arm.corpus, arm.config.data).inputs(arm.sources)
    except XlmindicError:
        if not is_built:
            raise
        return None, dict(CleanCorpus.open(arm.corpus_folder).sizes())
    return inputs, {code: slices.text_bytes(feeds, _cap(arm, code)) for code, feeds in inputs.feeds.items()}


def _are_shards_built(arms: list[ArmInputs]) -> bool:
    return all(text.has_shards(arm, pretraining.will_train(arm)) and text.is_listed(arm) for arm in arms)


def _is_share_encoded(arm: ArmInputs, share: int, shares: int) -> bool:
    return text.has_shards(arm, pretraining.will_train(arm)) or text.has_share(arm, share, shares)
