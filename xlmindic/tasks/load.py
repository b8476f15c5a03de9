"""From a task's name and config to its checked examples. No model is needed."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence

from xlmindic.config.evaluation import SEARCHABLE, TaskConfig
from xlmindic.config.idle_keys import are_refused
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import as_path, is_folder
from xlmindic.core.groups import group_by
from xlmindic.core.languages import MULTIPLE
from xlmindic.core.progress import say
from xlmindic.data.hub import Revisions
from xlmindic.data.parallel import read_parallel
from xlmindic.tasks.files import (
    SPLITS,
    Files,
    fetch_files,
    find_files,
    has_split_files,
    pair_files,
)
from xlmindic.tasks.indicxtreme import SOURCES, fetch_sources
from xlmindic.tasks.kinds import TaskKind, all_kinds, kind_named
from xlmindic.tasks.presets import PRESETS, preset_of, recorded_preset
from xlmindic.tasks.read import SplitFile
from xlmindic.tasks.task import Example, Task


def find_task_files(
    name: str,
    config: TaskConfig,
    languages: Sequence[str] | None,
    data: str | None,
    revision: Revisions | None = None,
) -> Files:
    """Of the config's languages, or else of those of `languages` that the task has, or else of all.

    `revision` gives the commit at which to read a Hub data set; without it, the newest is read.
    """
    config = with_preset(name, config, data)
    wanted = _wanted(config, languages)
    prefix, preset = config.preset or name, preset_of(config)
    only = config.languages[0] if len(config.languages) == 1 else None
    folder = as_path(config.path) if config.path else None
    if data and not folder:
        tasks = as_path(data) / "tasks"
        folder = tasks / (name if is_folder(tasks / name) else prefix)
    is_parallel = (
        config.kind and kind_named(config.kind).reads_parallel_text and (folder or not config.dataset)
    )
    if is_parallel and not (folder and has_split_files(folder, prefix)):
        files = _parallel_files(config, prefix, wanted, data, revision)
    elif folder:
        files = find_files(folder, prefix, only)
    elif prefix in SOURCES and not config.dataset:
        files = fetch_sources(SOURCES[prefix], wanted, revision)
    elif dataset := config.dataset or preset.dataset:
        own = [*preset.languages.split(), *config.train_languages] if preset.languages else None
        commit = revision(dataset) if revision else None
        files = fetch_files(dataset, prefix, own if wanted is None else wanted, commit)
    else:
        raise XlmindicError(
            f"task '{name}' is not a preset, and has no 'path' or 'dataset'. {suggest(name, PRESETS)}"
        )
    chosen = {code: paths for code, paths in files.items() if not wanted or code in (*wanted, MULTIPLE)}
    # A language that no file is named for may be in another's column of languages.
    return files if not chosen or {*config.languages, *config.train_languages} - files.keys() else chosen


def _wanted(config: TaskConfig, languages: Sequence[str] | None) -> list[str] | None:
    wanted = config.languages or languages
    return [*wanted, *config.train_languages] if wanted else None


def _parallel_files(
    config: TaskConfig, name: str, wanted: Sequence[str] | None, data: str | None, revision: Revisions | None
) -> Files:
    source, target, languages = config.path or name, config.target_language, None
    if not (data or as_path(source).exists()):  # the Hub is asked for each language by name
        own = [code for code in preset_of(config).languages.split() if not wanted or code in wanted]
        languages = [*(config.languages or own), target]
    parallel = read_parallel(source, languages, None, None if config.path else data, revision)
    if target not in parallel.sentences:
        raise XlmindicError(
            f"{source} has no {target} to retrieve. Set target_language to one of: "
            f"{', '.join(parallel.sentences)}."
        )
    if parallel.dropped:
        say(f"{source}: left out {parallel.dropped:,} row(s) in which a language has no text.")
    return pair_files(parallel.sentences, target)


def load_task(
    name: str,
    config: TaskConfig,
    languages: Sequence[str] | None,
    data: str | None,
    files: Files | None = None,
    needs_train: bool = True,
    tell: Callable[[str], None] = say,
) -> Task:
    """`files` are those that `find_task_files` gave, or copies of them.

    A model that is already fine-tuned needs no train split.
    """
    files = dict(files or find_task_files(name, config, languages, data))
    config, notes = with_preset(name, config, data), []
    if config.preset == "inltkh" and not config.languages and len(files) > 1 and "te" in files:
        del files["te"]
        notes.append(
            "te is left out, because IndicGLUE's copy is really ACTSA. Name it in 'languages' to keep it."
        )
    read, splits = _read_files(name, config, files, _wanted(config, languages))
    notes += [f"{title}: {note}." for title, file in read.items() for note in file.notes]
    if not (needs_train := needs_train or any("train" in own for own in splits.values())):
        config = dataclasses.replace(config, protocol="multilingual", train_languages=())
    task = Task(name, _one_kind(list(read.values())), config, splits, tuple(notes))
    counts = {code: [len(own.get(split, ())) for split in SPLITS] for code, own in splits.items()}
    for code in splits.keys() - set(config.languages or splits):  # it is only there to train on
        splits[code].pop("test", None)
    _check_splits(task, needs_train)
    task = _with_dev(task.kind.checked(task))
    task = dataclasses.replace(task, notes=(*task.notes, *_remarks(task)))
    lines = (*_how_read(task, list(read.values()), counts), *task.notes)
    tell("\n".join(f"{name}: {line}" for line in lines))
    return task


def _read_files(
    name: str, config: TaskConfig, files: Files, wanted: Sequence[str] | None
) -> tuple[dict[str, SplitFile], dict[str, dict[str, list[Example]]]]:
    """Each file under a title, and the examples by language and split."""
    read: dict[tuple[str, str], SplitFile] = {}
    kinds, trained = all_kinds(), list[SplitFile]()
    for split in SPLITS:
        for code, path in ((code, paths[split]) for code, paths in files.items() if split in paths):
            read[code, split] = SplitFile(
                path, config, kinds, code, is_test=split == "test", trained=trained, wanted=wanted or ()
            )
        trained = trained or [file for (_, own), file in read.items() if own == "train"]
    splits: dict[str, dict[str, list[Example]]] = {}
    sources: dict[tuple[str, str], SplitFile] = {}
    for (_, split), file in (read := dict(sorted(read.items()))).items():
        for code, examples in file.by_language.items():
            other = sources.setdefault((code, split), file)
            if splits.setdefault(code, {}).setdefault(split, examples) != examples:
                raise XlmindicError(
                    f"{other.path} and {file.path} both hold the {code} {split} split. Keep its rows in one."
                )
    missing = [code for code in (*config.languages, *config.train_languages) if code not in splits]
    if missing or not splits:
        found = sorted({code for file in read.values() for code in file.languages})
        has = f" It has {', '.join(found)}." if found else ""
        raise XlmindicError(
            f"task '{name}' has no data in {', '.join(missing or wanted or ())}.{has} Change the languages."
        )
    titled = {f"{code} {split}".removeprefix(f"{MULTIPLE} "): file for (code, split), file in read.items()}
    return {title: file for title, file in titled.items() if file.examples}, dict(sorted(splits.items()))


def _how_read(task: Task, read: list[SplitFile], counts: dict[str, list[int]]) -> Iterator[str]:
    """Files that were read alike share a line."""
    yield f"read as {task.kind.name}."
    for layout, own in group_by(read, lambda file: file.layout).items():
        more = f" and {len(own) - 1} more" if own[1:] else ""
        yield f"{own[0].path.parent.name}/{own[0].path.name}{more}: {layout}."
    sizes = (f"{code} " + "/".join(str(size or "-") for size in own) for code, own in counts.items())
    yield f"examples in {'/'.join(SPLITS)}: {', '.join(sizes)}."
    code, split = next((code, split) for split in SPLITS for code in task.languages(split))
    first = task.splits[code][split][0]
    texts = " | ".join(map(_short, [first.text, *task.kind.texts(first)[1:6]]))
    yield f"the first example of {code} {split}: {texts}, labelled {_short(' '.join(first.labels))}."


def _short(text: str) -> str:
    return repr(text if len(text) <= 70 else f"{text[:70]}…")


def with_preset(
    name: str, config: TaskConfig, data: str | None, defaults: Defaults | None = None
) -> TaskConfig:
    """With its `preset`, `kind`, `protocol` and `train_languages` filled in."""
    preset = (config.preset or name.partition(".")[0]).lower()
    if config.preset and preset not in PRESETS:
        raise XlmindicError(f"task '{name}': there is no preset '{preset}'. {suggest(preset, PRESETS)}")
    # IndicXTREME's presets train on English, which a user's own files of such a name may lack.
    is_own = config.path or config.dataset or (data and preset in SOURCES)
    if is_own and not config.preset and preset in (*SOURCES, "flores"):
        preset = ""
    sources = config.train_languages
    if preset in PRESETS and not sources and not config.protocol:
        sources = recorded_preset(preset, defaults or Defaults())["train_languages"]
    return dataclasses.replace(
        config,
        preset=preset if preset in PRESETS else None,
        kind=config.kind or (PRESETS[preset].kind if preset in PRESETS else None),
        protocol=config.protocol or ("zero_shot" if sources else "multilingual"),
        train_languages=tuple(sorted(set(sources))),
    )


def _one_kind(read: Sequence[SplitFile]) -> type[TaskKind]:
    if len(kinds := {file.kind.name: file.path for file in read}) > 1:
        found = ", but ".join(f"{path} reads as {kind}" for kind, path in kinds.items())
        raise XlmindicError(f"{found}. Give them the same columns, or set 'kind'.")
    return read[0].kind


def _check_splits(task: Task, needs_train: bool) -> None:
    if task.config.grid and not task.kind.is_fine_tuned:
        raise XlmindicError(
            f"task '{task.name}': {task.kind.name} has no dev split on which to choose its "
            f"{next(iter(task.config.grid))}. Give one value."
        )
    if task.config.layer is not None and not task.kind.reads_parallel_text:
        raise XlmindicError(f"task '{task.name}': {task.kind.name} reads the last layer. Remove 'layer'.")
    if not task.languages():
        raise XlmindicError(f"task '{task.name}' has no test split. Add LANG/test.csv, or another format.")
    for fit in task.fits if task.kind.is_fine_tuned and needs_train else ():
        if untrained := [code for code in fit.train or fit.test if "train" not in task.splits[code]]:
            raise XlmindicError(f"task '{task.name}' has no train split in {', '.join(untrained)}. Add one.")


def refuse_idle_settings(tasks: Sequence[Task]) -> None:
    """A value may be meant for all of these tasks, and need have an effect on only one."""
    for task in tasks:
        for key in _idle_settings(task):
            alike = (each for each in tasks if getattr(each.config, key) == getattr(task.config, key))
            if all(key in _idle_settings(each) for each in alike) and are_refused(task.defaults):
                raise XlmindicError(
                    f"task '{task.name}': '{key}' has no effect on {task.kind.name}. Remove it."
                )


def _idle_settings(task: Task) -> list[str]:
    config, kind = task.config, task.kind
    keys = [] if kind.is_fine_tuned else [key for key in SEARCHABLE if key != "max_length"]
    if kind.reads_parallel_text:
        keys.remove("pooling")
    idle = [key for key in keys if getattr(config, key) is not None]
    return idle + ["target_language"] * (not kind.reads_parallel_text and config.target_language != "en")


def _remarks(task: Task) -> Iterator[str]:
    used = (*task.languages(), *task.config.train_languages)
    if unscored := [code for code in task.splits if code not in used]:
        yield f"{', '.join(unscored)}: no test split, so no score."
    untrained = set(task.languages()) - set(task.languages("train"))
    if (
        untrained
        and task.kind.is_fine_tuned
        and task.config.protocol == "multilingual"
        and task.fits[0].train
    ):
        yield f"{', '.join(sorted(untrained))}: no train split, so the score is zero-shot."
    if task.withheld:
        yield f"{', '.join(task.withheld)}: the test answers are withheld: predictions, and no score."
    yield from task.kind.remarks(task)


def _with_dev(task: Task) -> Task:
    if not (lacking := [code for fit in task.fits for code in fit.train if "dev" not in task.splits[code]]):
        return task
    splits = {code: task.splits[code] | _hold_out(task.splits[code]["train"]) for code in lacking}
    notes = [f"{', '.join(lacking)}: no dev split, so a tenth of train chooses the model."]
    if alone := [code for code, own in splits.items() if own["train"] == own["dev"]]:
        notes.append(f"{', '.join(alone)}: train has one distinct text, so that is dev too.")
    return dataclasses.replace(task, splits=task.splits | splits, notes=(*task.notes, *notes))


def _hold_out(examples: list[Example]) -> dict[str, list[Example]]:
    """A tenth of the distinct texts, by a fixed hash: the same for every arm and seed, and not in train."""
    texts = sorted({e.text for e in examples}, key=lambda text: hashlib.sha256(text.encode()).digest())
    if len(texts) < 2:
        return {"dev": examples}
    held = set(texts[: max(1, round(len(texts) / 10))])
    return {
        "train": [e for e in examples if e.text not in held],
        "dev": [e for e in examples if e.text in held],
    }
