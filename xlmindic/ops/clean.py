"""Free what a run can make again, and nothing else."""

import collections
import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xlmindic.core import progress
from xlmindic.core.checksums import file_checksum
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import PARTIAL, is_file, local_path
from xlmindic.corpus import copies
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.corpus.shards import SHARD_SUFFIXES, TokenCorpus, free_shards
from xlmindic.pretrain.layout import COMMITTED
from xlmindic.store.contents import Contents, read_study
from xlmindic.store.folder import RunFolder, SeedFolder
from xlmindic.store.locks import Busy, locked_arms
from xlmindic.study.arm import ArmPlan
from xlmindic.study.stage import all_stages
from xlmindic.tasks.store import SPARE
from xlmindic.tokenizer.base import Tokenizer

_MANIFEST = "manifest.json"  # the record of each folder in _shared
Sizes = collections.Counter[tuple[str, str]]  # bytes, by what they are and why they go or stay
# What stays beside the stages' own files, and why. A file belongs to the first pattern that it fits.
_KEPT = {
    r"_shared/(inputs|names)/.*": ("copied inputs", "the job reads them, and their sources may be gone"),
    r".*": ("the report, logs, records and other files", "they are results, or not a study's to delete"),
}


@dataclass(frozen=True)
class Line:
    what: str
    size: int
    why: str


@dataclass(frozen=True)
class Cleaning:
    freed: list[Line]
    kept: list[Line]


@dataclass(frozen=True)
class _Spare:
    """Files of the run folder that can go."""

    what: str
    why: str
    names: list[str]
    delete: Callable[[], object]


def clean_run(run: RunFolder, dry_run: bool = False) -> Cleaning:
    """A dry run writes nothing, and so takes no lock."""
    with contextlib.ExitStack() as locks:
        if not dry_run:
            _lock_arms(run, locks)
        contents = Contents(run)
        spare = [
            *_half_written(contents),
            *_older_checkpoints(contents),
            *_shards(contents),
            *_spare_weights(contents),
        ]
        spare.append(_folder(contents, "_shared/compiled", "compiled programs", "a job compiles them again"))
        freed, kept = _cached_copies(contents, dry_run)
        left = dict(contents.files)
        for each in spare:
            if names := [name for name in each.names if left.pop(name, None)]:
                freed[each.what, each.why] += contents.size(names)
                if not dry_run:
                    each.delete()
    reasons = {
        pattern: why for stage in all_stages().values() for pattern, why in stage.files.items()
    } | _KEPT
    for name, file in left.items():
        kept[next(why for pattern, why in reasons.items() if re.fullmatch(pattern, name, re.S))] += file.size
    return Cleaning(_lines(freed), _lines(kept))


def _lines(sizes: Sizes) -> list[Line]:
    return [Line(what, size, why) for (what, why), size in sizes.most_common()]


def _lock_arms(run: RunFolder, locks: contextlib.ExitStack) -> None:
    """A job may be on an arm that the last study file lacks, so every arm that has a lock counts."""
    home, arms = run.lock("arm").parent, set(read_study(run)["arms"])
    arms |= {path.name.removeprefix("arm-") for path in home.glob("arm-*")}
    arms |= {path.name.removesuffix(".lock") for path in home.glob("jobs/*/*")}
    try:
        locks.enter_context(locked_arms(run, sorted(arms)))
    except Busy as busy:
        raise XlmindicError(
            f"A job is working on {busy.what}, so nothing was deleted. Wait for it, or stop it."
        ) from None


def _folder(contents: Contents, folder: str, what: str, why: str) -> _Spare:
    """A manifest goes first, so that a kill halfway leaves nothing that looks usable."""

    def delete() -> None:
        if f"{folder}/{_MANIFEST}" in contents.files:
            _remove(contents, f"{folder}/{_MANIFEST}")
        _remove(contents, folder)

    return _Spare(what, why, contents.under(folder), delete)


def _remove(contents: Contents, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        contents.run.path.fs.rm(contents.address(name), recursive=True)


def _half_written(contents: Contents) -> Iterator[_Spare]:
    reason = "half-written files and checkpoints", "a killed job left them, and nothing reads them"
    # The commands that write elsewhere in the folder hold none of our locks.
    for name in contents.matching(rf"(_shared/(.+/)?|[^/]+/\d+/(.+/)?)?{PARTIAL.pattern}"):
        yield _Spare(*reason, [name], functools.partial(_remove, contents, name))
    saved = contents.matching(r"[^/]+/\d+/checkpoints/\d+(\.orbax-checkpoint-tmp[^/]*)?/.+")
    for folder in sorted({"/".join(name.split("/")[:4]) for name in saved}):
        # Orbax renames a local checkpoint once it is whole. In a bucket it adds a file.
        is_whole = local_path(contents.run.path) or f"{folder}/{COMMITTED}" in contents.files
        if not (is_whole and folder.rpartition("/")[2].isdecimal()):
            yield _folder(contents, folder, *reason)


def _spare_weights(contents: Contents) -> Iterator[_Spare]:
    reason = "fine-tuned weights that were not asked for", "they are fine-tuned again for new test text"
    for name in contents.matching(rf".+/seed-\d+/{re.escape(SPARE)}"):
        yield _Spare(*reason, [name], functools.partial(_remove, contents, name))


def _older_checkpoints(contents: Contents) -> Iterator[_Spare]:
    for name in contents.matching(r"[^/]+/\d+/model/model\.json"):
        model = name.removesuffix("/model/model.json")
        arms = (
            contents.record(f"{model}/inputs.json").get("settings"),
            contents.study["arms"].get(model.split("/")[0]),
        )
        if not arms[0]:
            continue
        # These keys may change on a resume. A step older than the latest few was kept on purpose.
        settings = [arm["pretrain"] for arm in arms if arm]
        recent = contents.checkpoints(model)[-max(each["keep_checkpoints"] for each in settings) : -1]
        intervals = [each["keep_every"] for each in settings if each["keep_every"]]
        older = [step for step in recent if all(step % interval for interval in intervals)]
        for step in older if older and _weights_verify(contents, model) else ():
            reason = "older checkpoints", "their models are finished, and the weights verify"
            yield _folder(contents, f"{model}/checkpoints/{step}", *reason)


def _weights_verify(contents: Contents, model: str) -> bool:
    folder = SeedFolder(contents.run.path / model)
    expected = contents.record(f"{model}/model/model.json").get("weights_digest")
    if is_file(folder.weights) and file_checksum(folder.weights) == expected:
        return True
    progress.warn(
        f"{folder.weights if expected else folder.finished.path} is missing or damaged, so its checkpoints "
        f"stay. Delete {folder.model} and run the study again: it is rebuilt from the last checkpoint."
    )
    return False


def _shards(contents: Contents) -> Iterator[_Spare]:
    arms = {name.split("/")[0]: contents.record(name) for name in contents.matching(r"[^/]+/arm\.json")}
    # An arm names its shards only once they are whole. Until then, any of them may be the ones that it needs.
    waiting = [arm for arm in contents.arms if arm not in arms and not _is_finished(contents, arm)]
    if waiting or not all(arms.values()):  # or its record of them is damaged
        return

    @functools.cache
    def is_sound(corpus: str) -> bool:
        path = contents.run.path / corpus
        return CleanCorpus.record(path).is_done() and CleanCorpus.open(path).is_sound()

    def can_encode(corpus: str, tokenizer: str) -> bool:
        """Otherwise the shards may be the only sound copy of the text."""
        return Tokenizer.record(contents.run.path / tokenizer).is_whole() and is_sound(corpus)

    stored = contents.matching(r"_shared/shards-\w+/.+")
    for folder in sorted({"/".join(name.split("/")[:2]) for name in stored}):
        users = {
            arm: own for arm, own in arms.items() if folder in (own.get("shards"), own.get("second_shards"))
        }
        tokens = [name for name in contents.under(folder) if name.endswith(SHARD_SUFFIXES)]
        if not users:
            yield _folder(contents, folder, "shards that no arm uses", "a study encodes those that it needs")
        elif (
            all(_is_finished(contents, arm) for arm in users)
            and tokens
            and all(can_encode(own["corpus"], own["tokenizer"]) for own in users.values())
        ):
            reason = "shards of finished arms", "they are encoded again if a new model needs them"
            yield _Spare(*reason, tokens, functools.partial(free_shards, contents.run.path / folder))


def _is_finished(contents: Contents, arm: str) -> bool:
    if arm in contents.arms:
        plan = ArmPlan(arm, contents.arms[arm], contents.run)
        return all(plan.is_trained(seed, contents) for seed in plan.seeds)
    begun = contents.matching(rf"{re.escape(arm)}/\d+/inputs\.json")  # the study file has dropped this arm
    return all(name.removesuffix("inputs.json") + "model/model.json" in contents.files for name in begun)


def _cached_copies(contents: Contents, dry_run: bool) -> tuple[Sizes, Sizes]:
    """Those that are freed, and those that stay."""
    freed, kept, what = Sizes(), Sizes(), "this machine's copies of the shards"
    manifests = contents.matching(rf"_shared/shards-\w+/{_MANIFEST}")
    for name in () if local_path(contents.run.path) else filter(contents.record, manifests):
        copy = copies.copy_folder(TokenCorpus.open((contents.run.path / name).parent))
        if size := sum(path.stat().st_size for path in copy.rglob("*") if path.is_file()):
            if dry_run or copies.evict(copy):
                freed[what, "a job copies them again"] += size
            else:
                kept[what, "a job on another run is reading them"] += size
    return freed, kept
