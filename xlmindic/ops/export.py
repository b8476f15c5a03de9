"""From a run folder to a checked transformers folder with its model card, and on to the Hub."""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import AnyPath, as_path, write_text
from xlmindic.core.groups import group_by
from xlmindic.core.languages import country_names, find_language
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.hub import destination, export, push
from xlmindic.hub.card import Facts, Origin, ScoreRow, last_part, write_card
from xlmindic.hub.normaliser_steps import why_not_compiled
from xlmindic.hub.tokenizers import pipeline_of
from xlmindic.models.families import family_of
from xlmindic.models.pretrained import Pretrained
from xlmindic.report.page import Block, Paragraph, Table
from xlmindic.romanised.tokenizer import Restoring
from xlmindic.stats.contrast import Sample
from xlmindic.stats.scores import Score
from xlmindic.store.folder import RunFolder, SeedFolder
from xlmindic.store.models import (
    absolute,
    head_of,
    is_evaluation,
    kept_tokenizer,
    load_model,
    normalised,
    refuse_whole_run,
    resolve_model,
)
from xlmindic.study.scheme_coverage import card_warnings
from xlmindic.tasks.evaluate import saved_scores
from xlmindic.tasks.kept import FineTuned, load_finetuned
from xlmindic.tasks.store import LATEST, Evaluation
from xlmindic.tasks.task import VIEW_MARK
from xlmindic.tasks.unseen import as_reported
from xlmindic.tokenizer.losses import mark_warnings

# For each language. The steps in tokenizer.json are far slower than our engine.
_CHECKED_LINES, _CHECKED_CHARACTERS = 300, 400
_START, _TEACHER = "it started from this", "the teacher"
_NOT_RESTORING = (
    "This model was scored behind a romanisation that restores the native script, which transformers cannot "
    "do. For romanised text, load it with xlmindic.load(MODEL, romanisation=DIR)."
)
_SHAPE = "vocab_size embedding_size hidden_size layers heads ffn_size max_length dropout"
_PRETRAINING = """steps batch_size sequence_length temperature masking mask_rate optimizer learning_rate
warmup_steps decay_steps weight_decay"""

# The model, what fine-tuning recorded of it, the text to check it on, and what its card says.
_Exported = tuple[Pretrained, FineTuned | None, dict[str, list[str]], Facts]


def export_model(
    name: str,
    to: str,
    task: str | None = None,
    language: str | None = None,
    upload: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    cautions: Sequence[str] = (),
) -> list[Block]:
    """`name` is RUN/ARM[/SEED], or a task's folder. Nothing reaches `to` or the Hub unchecked."""
    kept = _kept_folder(name, task)
    if language and not (task or kept):
        raise XlmindicError("--language chooses among a task's models. Add --task, or leave it out.")
    if public and not upload:
        raise XlmindicError("--public is for an upload. Add --push REPO, or leave it out.")
    destination.check_destination(to, overwrite)
    repository = push.check_repository(upload, public) if upload is not None else None
    if kept:
        model, tuned, held_out, facts = _of_evaluation(kept, language)
    else:
        model, tuned, held_out, facts = _of_study(name, task, language)
    if isinstance(model.tokenizer, Restoring):
        model = dataclasses.replace(model, tokenizer=model.tokenizer.inner)
        facts = dataclasses.replace(facts, warnings=[*facts.warnings, _NOT_RESTORING])
    head = head_of(tuned) if tuned else None
    warnings = [*facts.warnings, *mark_warnings(model.tokenizer, last_part(model.name), held_out)]
    facts = dataclasses.replace(facts, warnings=[*cautions, *warnings])
    for warning in warnings:
        progress.warn(warning)
    location = repository.id if repository else absolute(to).name
    with destination.staging_folder(to) as staged:
        export.write_model(model, staged, head)
        write_text(staged / "README.md", write_card(model, head, facts, location))
        progress.say("Checking the export against the trained model")
        agreements = export.verify(model, staged, held_out)
        destination.move_into_place(staged, to)
        address = push.push(staged, repository) if repository else None
    destination.mark_finished(to)
    _warn_if_not_compiled(model, to)
    rows = [[code, f"{each.lines:,}", f"{each.tokens:,}"] for code, each in agreements.items()]
    blocks: list[Block] = [
        Table("Token ids agree on held-out text", ["language", "lines", "tokens"], rows),
        Paragraph(f"The reloaded weights and logits are identical. The model is in {to}"),
    ]
    if address:
        blocks.append(Paragraph(f"Uploaded as a {'public' if public else 'private'} repository: {address}"))
    return blocks


def _kept_folder(name: str, task: str | None) -> str | None:
    """The task's folder, unless a study's model is named beside it."""
    if is_evaluation(as_path(name)):
        if task:
            raise XlmindicError(f"{name} is a task's folder already. Leave out --task.")
        return name
    path = absolute(name)
    if not task or any(RunFolder(each).record.exists() for each in (path, path.parent, path.parent.parent)):
        return None
    if is_evaluation(path / task):
        return str(path / task)
    if not is_evaluation(as_path(task)):
        return None
    model = resolve_model(name)
    if Evaluation.latest(task).pretrained not in (model.identity, normalised(model).identity):
        raise XlmindicError(f"{task} was not fine-tuned from {name} as it is. Name that folder alone.")
    return task


def _of_study(name: str, task: str | None, language: str | None) -> _Exported:
    run, folder = _finished_seed(name)
    model = pretrained = load_model(folder)
    if tuned := _fine_tuned(folder, pretrained, task, language) if task else None:
        model = dataclasses.replace(model, config=tuned.config, read_weights=lambda: tuned.weights)
    held_out, facts = _held_out(run, folder), _card_facts(run, folder, pretrained, task, tuned)
    return (
        model,
        tuned,
        held_out,
        dataclasses.replace(facts, warnings=[*facts.warnings, *card_warnings(run, folder, held_out)]),
    )


def _of_evaluation(name: str, language: str | None) -> _Exported:
    tuned, source = (
        load_finetuned(name, language and find_language(language).code),
        Evaluation.latest(name).source,
    )
    model = Pretrained(
        name, tuned.config, kept_tokenizer(name, tuned), tuned.pretrained, lambda: tuned.weights
    )
    task, start = absolute(name).name, last_part(source.read()["name"]) if source.is_done() else None
    languages = list(dict.fromkeys([*tuned.languages, *(score.language for score in tuned.scores)]))
    settings = {"started from": start, **{key: getattr(tuned.config, key) for key in _SHAPE.split()}}
    settings |= {f"fine-tuning {key}": value for key, value in vars(tuned.recipe).items()}
    facts = Facts(
        title=f"{start}: {task}" if start else task,
        languages=languages,
        settings={key: value for key, value in settings.items() if value is not None},
        scores=list(_own_scores(task, tuned)),
        fine_tuning=_fine_tuning(task, tuned),
        origins=[Origin.of(_START, source.read()["name"].partition("+")[0])] if start else [],
    )
    return model, tuned, _stand_in_text(languages), facts


def _stand_in_text(languages: Sequence[str]) -> dict[str, list[str]]:
    """To check a model that has no corpus."""
    return {code: list(country_names(find_language(code)).values()) for code in languages}


def _finished_seed(name: str) -> tuple[RunFolder, SeedFolder]:
    path, seed = absolute(name), "0"
    if path.name.isdecimal() and not RunFolder(path.parent).record.exists():
        path, seed = path.parent, path.name.lstrip("0") or "0"
    refuse_whole_run(name, path)
    if not (run := RunFolder(path.parent)).record.exists():
        raise XlmindicError(
            f"{run.path} is not a run folder. Name RUN/ARM, where RUN is the --out of a study, "
            "or the folder of a task that kept its models."
        )
    if path.name not in (arms := run.arms()):
        hint = suggest(path.name, arms) if arms else "Run its study past the pretrain stage."
        raise XlmindicError(f"{run.path} has no arm '{path.name}'. {hint}")
    if not (folder := SeedFolder(path / seed)).finished.is_done():
        raise XlmindicError(
            f"{folder.path} has no finished model. Check the seed, or run the study past the pretrain stage."
        )
    return run, folder


def _evaluated_tasks(folder: SeedFolder) -> list[str]:
    return sorted(path.parent.name for path in (folder.path / "tasks").glob(f"*/{LATEST}"))


def _fine_tuned(folder: SeedFolder, model: Pretrained, task: str, language: str | None) -> FineTuned:
    tasks = _evaluated_tasks(folder)
    path = folder.task(task) if task in tasks else as_path(task)
    if not is_evaluation(path):
        remedy = "Run the study past the evaluate stage, with keep_model = true."
        hint = suggest(task, tasks) if tasks else remedy
        raise XlmindicError(f"{folder.path} has not been evaluated on '{task}'. {hint}")
    tuned = load_finetuned(path, language and find_language(language).code)
    if tuned.pretrained != model.identity:
        raise XlmindicError(
            f"{path} was fine-tuned from another model than {folder.path}. Check the arm and the seed."
        )
    return tuned


def _held_out(run: RunFolder, folder: SeedFolder) -> dict[str, list[str]]:
    started = folder.started.read()
    if not started["inputs"]["corpus"]:
        return _stand_in_text(sorted(started["settings"]["languages"]))
    path = run.shared("corpus", started["inputs"]["corpus"])
    if not CleanCorpus.record(path).is_done():
        raise XlmindicError(
            f"{path} is missing or damaged, and the export is checked on its held-out text. "
            "Restore it, or run the study again with --until corpus."
        )
    corpus = CleanCorpus.open(path)
    return {
        code: [line[:_CHECKED_CHARACTERS] for line in corpus.held_out_lines(code, _CHECKED_LINES)]
        for code in corpus.languages
    }


def _warn_if_not_compiled(model: Pretrained, to: AnyPath) -> None:
    pipeline = pipeline_of(model.tokenizer)
    if not (reason := pipeline and why_not_compiled(pipeline)):
        return
    names = [
        str(as_path(to) / name) if scheme.source else name
        for name, scheme in export.schemes_to_call(pipeline).items()
    ]
    progress.warn(
        f"The tokenizer cannot transliterate, because {reason}. "
        f"Users must call xlmindic.transliterate(text, {names!r}{export.pinned_normaliser(pipeline)}) "
        "on every input, as the card shows."
    )


def _card_facts(
    run: RunFolder, folder: SeedFolder, model: Pretrained, task: str | None, tuned: FineTuned | None
) -> Facts:
    """Settings are those that the model was trained with, whatever the study file says now."""
    study, started = run.record.read()["study"], folder.started.read()
    arm, name = started["settings"], last_part(task or "")
    sources = (
        arm["corpus"]["sources"]
        if arm["pretrain"]["steps"] or arm.get("vocabulary") or arm.get("distil")
        else []
    )
    origins = {_START: arm["model"]["start_from"], _TEACHER: (arm.get("distil") or {}).get("teacher")}
    # With a data folder, the Hub's data sets were never read.
    datasets = [source["hub"] for source in sources if source["hub"] and not arm["data"]]
    return Facts(
        title=f"{study['name']}: {model.name}" + (f", {name}" if tuned else ""),
        languages=arm["languages"],
        note=study["note"],
        sources=list(dict.fromkeys(_source(source, arm["data"]) for source in sources)),
        datasets=list(dict.fromkeys(datasets)),
        settings=_settings(model, started, folder.finished.read()),
        scores=list(_own_scores(name, tuned) if tuned else _study_scores(folder, model)),
        fine_tuning=_fine_tuning(name, tuned) if tuned else "",
        warnings=folder.finished.read().get("teacher_warnings", []),
        origins=[Origin.of(role, source) for role, source in origins.items() if source],
    )


def _source(source: dict[str, Any], data: str | None) -> str:
    if source["path"]:
        return f"the files {last_part(source['path'])}"
    if data:
        return "a local data folder"
    details = [source[key] for key in ("subset", "split", "revision") if source[key]]
    return f"{source['hub']} ({', '.join(details)})"


def _settings(model: Pretrained, started: dict[str, Any], finished: dict[str, Any]) -> dict[str, Any]:
    arm = started["settings"]
    start, signal = arm["model"]["start_from"], arm["signal"] or {}
    if signal:
        signal = signal | {"scheme": " + ".join(map(last_part, signal["scheme"]))}
    settings = {
        "started from": start and last_part(start),
        "TransMI merge": arm["model"]["transmi"],
        **{key: getattr(model.config, key) for key in _SHAPE.split()},
        **{key: getattr(model.config, key) for key in family_of(model.config).study_keys},
        **{
            key: arm["pretrain"][key]
            for key in (_PRETRAINING.split() if arm["pretrain"]["steps"] else ["steps"])
        },
        **{
            f"{key} after step {phase['after_step']}": phase[key]
            for phase in arm["pretrain"]["phases"]
            for key in ("mask_rate", "temperature")
        },
        **{f"signal.{key}": value for key, value in signal.items()},
        **{
            f"{table}.{key}": last_part(value) if key in ("teacher", "parallel") else value
            for table in ("vocabulary", "distil")
            for key, value in (arm.get(table) or {}).items()
            if value
        },
        "pretraining seed": model.pretrain_seed,
        "precision": finished["precision"],
        "devices": finished["devices"],
        "packages": ", ".join(f"{name} {version}" for name, version in started["packages"].items()),
    }
    return {key: value for key, value in settings.items() if value is not None}


def _fine_tuning(name: str, tuned: FineTuned) -> str:
    languages, seed = ", ".join(tuned.languages), tuned.seed
    return f"It was fine-tuned for {name} on {languages}. This is seed {seed}, the best on the dev split."


def _own_scores(name: str, tuned: FineTuned) -> Iterator[ScoreRow]:
    return (_score_row(name, [score]) for score in as_reported(tuned.folder, tuned.scores))


def _score_row(title: str, runs: Sequence[Score]) -> ScoreRow:
    first, values = runs[0], [score.value for score in runs]
    spread = statistics.stdev(values) if len(values) > 1 else None
    whole = Sample(tuple(values), runs).published
    return ScoreRow(
        title, first.language, first.metric, statistics.mean(values), spread, len(values), first.chance, whole
    )


def _study_scores(folder: SeedFolder, model: Pretrained) -> Iterator[ScoreRow]:
    for name in _evaluated_tasks(folder):
        if (evaluation := Evaluation.latest(folder.task(name))).pretrained != model.identity:
            continue
        reported = as_reported(folder.task(name), saved_scores(folder.task(name), model.name))
        runs = group_by(
            (s for s in reported if VIEW_MARK not in s.language), lambda s: (s.language, s.metric)
        )
        for (code, _), scores in runs.items():
            sources = evaluation.trained_on(code)
            is_zero_shot = sources and code not in sources
            yield _score_row(f"{name}, zero-shot from {', '.join(sources)}" if is_zero_shot else name, scores)
