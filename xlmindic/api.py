"""The public functions. Each imports what it needs when it is called, so that `import xlmindic` is quick.

`show=True` prints the tables that the function's command prints.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from upath import UPath

from xlmindic.config.schema import apply_overrides, build, plain_table, read_toml
from xlmindic.core.checksums import file_checksum
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import as_path, csv_text, is_file, local_path, unquote_cell, write_csv
from xlmindic.core.machine import collector_paused, keep_freed_memory, use_compilation_cache
from xlmindic.data import in_memory
from xlmindic.text.back import to_script, warning_of_typed_text
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from xlmindic.models.pretrained import Pretrained
    from xlmindic.report.page import Block
    from xlmindic.romanised.draw import Speller
    from xlmindic.romanised.model import RomanisationModel
    from xlmindic.store.models import Loaded

    Location = str | os.PathLike[str] | UPath

_TEXT_COLUMNS = """arm baseline model task group language language_a language_b metric outcomes precision
recipe floor settings influence measure data view spellings tokenizer"""
_converters: dict[Any, Callable[[str], str]] = {}


def transliterate(
    text: Any,
    scheme: str | Sequence[str] = "iso15919",
    *,
    to: str | None = None,
    normaliser: int = NORMALISER_VERSION,
    romanisation: Romanisation | Location | None = None,
) -> Any:
    """`text` normalised and transliterated: भारत and ভারত both give bhārata.

    Many texts give a list, and a Series gives a Series.
    `scheme` is a name or the path of a table file, or several of them to apply in order. `to` names a
    Brahmic script or a language, to reverse ISO 15919 into. `normaliser` is the version to apply.
    With a `romanisation`, the text is as people type it, and is restored to that language's script.
    """
    if romanisation is not None:
        if _names(scheme) != ["iso15919"]:
            raise XlmindicError("a romanisation gives the native script, and takes no scheme. Leave it out.")
        return _romanisation(romanisation, to).restore(text)
    names = scheme if isinstance(scheme, str) else tuple(scheme)
    key = names if to is None and normaliser == NORMALISER_VERSION else (names, to, normaliser)
    if not (convert := _converters.get(key)):
        pipeline = Pipeline(names, normaliser)
        convert = pipeline.convert if to is None else warning_of_typed_text(to_script(to, pipeline))
        if not any(part.source for part in pipeline.schemes):  # a table file may be edited between calls
            _converters[key] = convert
    return convert(text) if isinstance(text, str) else _like(text, list(map(convert, in_memory.texts(text))))


def transliterate_stream(pieces: Iterable[str], scheme: str | Sequence[str] = "iso15919") -> Iterator[str]:
    """The same output as `transliterate`, for text that arrives in pieces cut anywhere."""
    pipeline = Pipeline(scheme)
    return map(pipeline, pipeline.recut(pieces))


class Romanisation:
    """How people type one language in Latin letters, from `fit_romanisation` or `load_romanisation`."""

    def __init__(self, model: RomanisationModel, keep_english: bool = False):
        from xlmindic.romanised.restore import Restorer

        self._model, self._restorer = model, Restorer([model], keep_english)
        self.language = model.language

    def __repr__(self) -> str:
        return f"<xlmindic.Romanisation of {self.language}>"

    def restore(self, text: Any) -> Any:
        """Typed text in the native script. Many texts give a list, and a Series gives a Series."""
        if isinstance(text, str):
            return self._restorer.restore([text])[0]
        return _like(text, self._restorer.restore(in_memory.texts(text)))

    def spellings(self, word: str, top_k: int = 5) -> list[tuple[str, float]]:
        """The likeliest native spellings of one typed word, with their probabilities."""
        if not isinstance(word, str) or len(word.split()) != 1 or top_k < 1:
            raise XlmindicError(
                "spellings takes one word, and a top_k of 1 or more. For a line, use restore."
            )
        return self._restorer.spellings(word.strip())[:top_k]

    def romanise(self, text: Any, seed: int = 0, share: float = 1.0) -> Any:
        """Native text with this share of its words in spellings that people are likely to type."""
        if not 0 <= share <= 1:
            raise XlmindicError(f"share is {share}. Give a fraction of the words, from 0 to 1.")
        draw = functools.partial(self._speller.romanise, seed=seed, share=share)
        return draw(text) if isinstance(text, str) else _like(text, list(map(draw, in_memory.texts(text))))

    @functools.cached_property
    def _speller(self) -> Speller:
        from xlmindic.romanised.draw import Speller

        return Speller(self.language, self._model)


def fit_romanisation(
    language: str,
    corpus: Any,
    out: Location,
    *,
    lexicon: Any = None,
    english: Any = None,
    overwrite: bool = False,
    show: bool = False,
) -> Romanisation:
    """Fits a model of how people romanise a language, and saves it in `out`.

    `corpus` is native text, and `english` any English text: each a path, a list of `Path`s, or texts in
    memory. `lexicon` has words with people's spellings: one or more paths, a table, or a list of pairs.
    """
    from xlmindic.core.languages import find_language
    from xlmindic.report.page import Paragraph
    from xlmindic.romanised import fit
    from xlmindic.romanised.model import RomanisationModel

    found = find_language(language)
    RomanisationModel.check_destination(str(out), overwrite)
    lexicons = [] if lexicon is None else _lexicon_paths(lexicon)
    model = fit.fit_romanisation(found, _text_paths(corpus, found.code), lexicons, _text_paths(english, "en"))
    model.save(str(out))
    _print([Paragraph(f"{model.description} It is in {out}")], show)
    return Romanisation(model)


def load_romanisation(folder: Location, keep_english: bool = False) -> Romanisation:
    """With `keep_english`, restoring leaves English words in Latin letters."""
    from xlmindic.romanised.model import RomanisationModel

    return Romanisation(RomanisationModel.load(str(folder)), keep_english)


def _romanisation(given: Romanisation | Location, language: str | None = None) -> Romanisation:
    """`language` may also be its script."""
    from xlmindic.romanised.model import RomanisationModel

    if not isinstance(given, Romanisation):
        record = RomanisationModel.record(str(given))
        given = _stored_romanisation(str(given), file_checksum(record.path) if record.exists() else "")
    if language is not None:
        given._model.check_target(language)
    return given


@functools.lru_cache(maxsize=2)
def _stored_romanisation(folder: str, checksum: str) -> Romanisation:
    """A loop that names the folder in every call loads it once."""
    return load_romanisation(folder)


def _text_paths(given: Any, language: str) -> list[str]:
    if given is None or _are_paths(given):
        return [] if given is None else _names(given)
    return [in_memory.save_corpus(given, [language])["path"]]


def _lexicon_paths(given: Any) -> list[str]:
    is_named = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    return (
        _names(given) if is_named or _are_paths(given) else [str(in_memory.save_table(given, "the lexicon"))]
    )


def _are_paths(given: Any) -> bool:
    """A list of strings is a list of texts."""
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(each, os.PathLike | UPath) for each in given)
    return isinstance(given, str | os.PathLike | UPath)


class Model:
    """An encoder with its tokenizer, from `load`. It takes text as people write it."""

    def __init__(self, loaded: Loaded):
        from xlmindic.tokenizer.losses import mark_warnings, unknown_warnings

        self._loaded, self._checks = loaded, [mark_warnings, unknown_warnings]

    def __repr__(self) -> str:
        return f"<xlmindic.Model {self._loaded.source}>"

    def encode(
        self,
        texts: str | Iterable[str],
        layer: int | None = None,
        pooling: Literal["mean", "first"] | None = None,
    ) -> np.ndarray:
        """[texts, width], or [width] for one string. Layer 0 is the embedding output.

        With no `layer` or `pooling`, it is a sentence encoder's own vector, or else the last layer's mean.
        """
        from xlmindic.models.encode import encode

        self._check(listed := [texts] if isinstance(texts, str) else in_memory.texts(texts))
        vectors = encode(self._on_devices, listed, layer, pooling)
        return vectors[0] if isinstance(texts, str) else vectors

    def fill_mask(self, text: str | Iterable[str], top_k: int = 5) -> list[Any]:
        """The likeliest tokens for the mask, as transformers' fill-mask pipeline gives them.

        A model that reads ISO 15919 or Devanagari answers in the Brahmic script that `text` is in.
        """
        from xlmindic.models.answers import in_script_of
        from xlmindic.models.encode import fill_mask

        if not isinstance(text, str):
            return [self.fill_mask(each, top_k) for each in in_memory.texts(text)]
        tokenizer = self._loaded.encoder.tokenizer
        self._check(text.split(tokenizer.pieces[tokenizer.special.mask]))
        return in_script_of(text, fill_mask(self._on_devices, text, top_k), tokenizer)

    def predict(self, inputs: str | Iterable[Any]) -> Any:
        """A fine-tuned model's label, tags, option or answer for each input or row, or for one string."""
        is_one = isinstance(inputs, str) or (isinstance(inputs, Mapping) and not in_memory.is_table(inputs))
        self._check(listed := [inputs] if is_one else self._loaded.inputs(inputs))
        answers = self._loaded.predict(listed)
        return answers[0] if isinstance(inputs, str) else answers

    @functools.cached_property
    def _on_devices(self) -> Pretrained:
        from xlmindic.models.encode import on_devices

        return on_devices(self._loaded.encoder)

    def _check(self, inputs: list[Any]) -> None:
        """Warns of each thing that the tokenizer loses, at the first call that shows it."""
        from xlmindic.core.progress import warn

        model, texts = self._loaded.encoder, {"": list(_strings(inputs))}
        for check in list(self._checks):
            if warnings := check(model.tokenizer, model.name, texts):
                self._checks.remove(check)
            for warning in warnings:
                warn(warning)


def load(
    model: Location,
    scheme: str | Sequence[str] = (),
    *,
    language: str | None = None,
    romanisation: Any = None,
) -> Model:
    """From RUN/ARM[/SEED], a Hub id, a transformers folder, or the folder of a task that kept its models.

    `scheme` transliterates for a model from elsewhere. `language` chooses among a task's per-language models.
    With a `romanisation`, or one for each of several languages, typed text is restored to its script first.
    """
    from xlmindic.store.models import load_any

    return Model(_restoring(load_any(str(model), _names(scheme), language), romanisation))


def _restoring(loaded: Loaded, romanisation: Any) -> Loaded:
    from xlmindic.romanised.restore import Restorer

    if not (found := [_romanisation(each) for each in _listed(romanisation or ())]):
        return loaded
    keep_english = any(each._restorer.keep_english for each in found)
    return loaded.restoring(Restorer([each._model for each in found], keep_english))


@dataclass(frozen=True)
class StudyResults:
    """A run's outputs as that call left them, whatever a later one does in its folder."""

    folder: Path | UPath
    _written: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def _of(cls, folder: Location, names: Iterable[str]) -> StudyResults:
        return cls(_location(folder), {name: (as_path(str(folder)) / name).read_bytes() for name in names})

    @property
    def scores(self) -> pd.DataFrame:
        return _read_csv(self._output("scores.csv"))

    @property
    def floors(self) -> pd.DataFrame:
        return _read_csv(self._output("floors.csv"))

    @property
    def search(self) -> pd.DataFrame:
        return _read_csv(self._output("search.csv"))

    @property
    def views(self) -> pd.DataFrame:
        return _read_csv(self._output("views.csv"))

    @property
    def comparison(self) -> pd.DataFrame:
        return _read_csv(self._output("comparison.csv"))

    @property
    def pairs(self) -> pd.DataFrame:
        return _read_csv(self._output("pairs.csv"))

    @property
    def predictions(self) -> pd.DataFrame:
        import pandas as pd

        return pd.read_parquet(io.BytesIO(self._output("predictions.parquet")))

    @property
    def means(self) -> pd.DataFrame:
        return _read_csv(self._output("means.csv"))

    @property
    def geometry(self) -> pd.DataFrame:
        return _read_csv(self._output("geometry.csv"))

    @property
    def report(self) -> Path | UPath:
        content, path = self._output("report.html"), self.folder / "report.html"
        if not path.exists() or path.read_bytes() != content:
            raise XlmindicError(f"A later call has replaced {path}. To keep both, give each its own `out`.")
        return path

    def _output(self, name: str) -> bytes:
        if name not in self._written:  # one that is there may be of an earlier study
            raise XlmindicError(f"This run did not write {name}. Run all its arms, until a later stage.")
        return self._written[name]


def open_run(folder: Location) -> StudyResults:
    """The outputs of a study, an evaluation or an audit, as its folder has them. No work is started."""
    from xlmindic.core.progress import warn
    from xlmindic.store.folder import RunFolder
    from xlmindic.study.milestone import Milestone

    run = RunFolder(str(folder))
    names = [name for name in Milestone.report.outputs if is_file(run.path / name)]
    if not (names or run.record.exists()):
        raise XlmindicError(f"{folder} holds no study and no results. Give the `out` of an earlier call.")
    if run.reported.is_done():
        if (record := run.reported.read()).get("superseded"):
            warn(
                f"{folder} holds the results of earlier settings or data. Run its study again to update them."
            )
        if changed := [
            n for n in names if record["checksums"].get(n) not in (None, file_checksum(run.path / n))
        ]:
            raise Damaged(run.path / changed[0], "Run the study again, which rewrites it and trains nothing.")
    elif run.record.exists():  # it stopped before its report, so one that is there is an earlier study's
        names = [name for name in names if name in Milestone.geometry.outputs]
    return StudyResults._of(run.path, names)


def run_study(
    study: Location | Mapping[str, Any] | None = None,
    out: Location | None = None,
    *,
    overrides: Sequence[str] = (),
    until: str = "report",
    arm: str | None = None,
    overwrite: bool = False,
    profile: bool = False,
    seed: int | None = None,
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    show: bool = False,
) -> StudyResults:
    """Runs or resumes a study: a file, a dict of the same keys, or by default the built-in one.

    `overrides` are such as "pretrain.steps=100". `jobs` runs that many at once on this machine. `slurm` has
    sbatch's options, with which the jobs are submitted; it then returns without their results.
    """
    from xlmindic.config import idle_keys
    from xlmindic.config.study import build_study, geometry_table, study_name
    from xlmindic.launch import local
    from xlmindic.store.folder import RunFolder
    from xlmindic.study import builtin
    from xlmindic.study.in_memory import with_data_saved
    from xlmindic.study.milestone import Milestone
    from xlmindic.study.request import Request

    keep_freed_memory()
    if sum(each is not None for each in (seed, jobs, slurm)) > 1:
        raise XlmindicError("--seed, --jobs and --slurm are three ways to split a study. Choose one.")
    digest, run, overrides = None, None, _names(overrides)
    if study is None:
        source, (table, run) = "the built-in study", builtin.builtin_table(_name(out), overrides)
    elif isinstance(study, Mapping):
        source, table = "study", plain_table(with_data_saved(study))
    else:
        source, table = str(study), read_toml(str(study))
        digest = hashlib.sha256(as_path(source).read_bytes()).hexdigest()
    table = apply_overrides(table, overrides)
    if list(table) == ["geometry"]:  # such a file audits the models that it lists
        if (seed, jobs, slurm) != (None, None, None):
            raise XlmindicError(
                f"{source} is an audit, which is one job. Leave out --seed, --jobs and --slurm."
            )
        _audit(**geometry_table(table, source), out=(out := out or "runs/geometry"), show=show)
        return StudyResults._of(out, ("geometry.csv", "report.html"))
    run, milestone = run or RunFolder(str(out or f"runs/{study_name(table, source)}")), Milestone.named(until)
    unsized = build_study(table, source, run.defaults)  # mistakes show before JAX is loaded
    unsized.choose_arms(arm, seed)
    if idle_keys.are_refused(run.defaults):  # the built-in study's own keys are not the user's to remove
        idle_keys.refuse_idle_keys(table if study else apply_overrides({}, overrides), unsized, source)
    with contextlib.nullcontext() if jobs is None else local.Machine(local.divide_machine(jobs)) as machine:
        from xlmindic.launch import in_order, side_by_side

        if study is None and "data" not in table:
            table = table | {"data": builtin.write_builtin_data(run)}
        identity = {"study_sha256": digest, "overrides": overrides}
        request = Request(table, source, milestone, arm, overwrite, profile, identity)
        config = request.sized_study(run)
        summary: Sequence[Block] | None
        if machine:
            summary = side_by_side.run_here(config, run, request, machine)
        elif slurm is not None:
            summary = side_by_side.submit(config, run, request, slurm)
        else:
            use_compilation_cache(run.compiled)
            summary = in_order.run_in_order(config, run, request, seed)
    _print(summary or (), show)
    is_partial = summary is None or seed is not None or (arm and len(config.arms) > 1)
    return StudyResults._of(run.path, () if is_partial else milestone.outputs)


def evaluate(
    model: Model | Location,
    task: Any,
    *,
    name: str = "task",
    out: Location = "runs/evaluation",
    arm: str | None = None,
    scheme: str | Sequence[str] = (),
    data: Location | None = None,
    romanisation: Any = None,
    fine_tune: bool = True,
    show: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Fine-tunes and scores a model on presets or folders, and gives these tasks' rows of scores.csv.

    The task may also be data in memory, which is called `name` there.
    `settings` are a task's keys, such as `seeds`, `languages` and `learning_rate`. Saved seeds are reused.
    The n-gram floor of each task goes in floors.csv.
    A fine-tuned model is scored as it is on a task with no train split, or without `fine_tune`.
    """
    from xlmindic.config.study import folder_name
    from xlmindic.ops.evaluate import evaluate_tasks, find_tasks
    from xlmindic.stats.scores import COLUMNS
    from xlmindic.store.folder import RunFolder
    from xlmindic.study.in_memory import task_keys

    keep_freed_memory()
    if in_memory.is_in_memory(task):
        task, settings = folder_name(name), task_keys(settings | {"path": task}, [])
    (run := RunFolder(str(out))).refuse_if_study()
    tasks = find_tasks(_names(task), plain_table(settings), _name(data), run.defaults, needs_train=False)
    scores, loaded = [], _restoring(_loaded(model, scheme), romanisation)
    for own, summary in evaluate_tasks(loaded, tasks, run, arm, fine_tune):
        scores += own
        _print(summary, show)
    return _frame(COLUMNS, map(vars, scores))


@collector_paused()
def compare(
    scores: pd.DataFrame | Location | Sequence[pd.DataFrame | Location],
    baseline: str,
    *,
    out: Location | None = None,
    exact: bool = False,
    sizes: Location | None = None,
    show: bool = False,
) -> pd.DataFrame:
    """Tests each arm against the baseline, and gives comparison.csv. With `out`, writes the report too."""
    from xlmindic.core.progress import say
    from xlmindic.report.comparison import Findings, write_comparison
    from xlmindic.stats import comparison
    from xlmindic.stats.corpus_sizes import read_sizes
    from xlmindic.stats.scores import read_sheets
    from xlmindic.store.folder import RunFolder

    if out:
        RunFolder(str(out)).refuse_if_study()
    found, accounts = read_sheets([scores] if in_memory.is_table(scores) else _listed(scores))
    for account in accounts:
        say(account)
    corpus_sizes = read_sizes(str(sizes)) if sizes else None
    result = comparison.compare(found, baseline, "exact" if exact else "asymptotic")
    if not result.rows:
        raise XlmindicError(
            f"no other arm has a task, language and metric in common with '{baseline}'. Add its scores."
        )
    if corpus_sizes is not None and not any(row.language in corpus_sizes for row in result.rows):
        raise XlmindicError(f"{sizes} has none of the scores' languages. Check its language column.")
    findings = Findings(result)
    if out:
        write_comparison(str(out), findings, corpus_sizes, accounts)
    _print(findings.for_terminal(), show)
    return _frame(comparison.COLUMNS, comparison.records(result, corpus_sizes))


def audit(
    models: Model | Location | Sequence[Model | Location] = (),
    data: Any = None,
    *,
    out: Location = "runs/geometry",
    scheme: str | Sequence[str] = (),
    show: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Measures models on parallel sentences, writes a report, and gives geometry.csv.

    A model may also be an .npz file of vectors. `data` is FLORES by default, unless all of them are.
    It may be a table in memory, with a column for each language.
    The first is the baseline. `settings` are the keys of [geometry], such as `languages` and `rows`.
    """
    _audit(models, data, out=out, scheme=scheme, show=show, **settings)
    return _read_csv((as_path(str(out)) / "geometry.csv").read_bytes())


def _audit(
    models: Any = (),
    data: Any = None,
    *,
    out: Location,
    scheme: str | Sequence[str] = (),
    show: bool,
    **settings: Any,
) -> None:
    """For callers that have no use for the table, which is large at many languages."""
    from xlmindic.config.evaluation import GeometryConfig
    from xlmindic.ops.audit import audit_models
    from xlmindic.store.models import load_measurable

    keep_freed_memory()
    data = in_memory.save_parallel(data) if in_memory.is_in_memory(data) else data
    by_source = {
        each._loaded.source if isinstance(each, Model) else str(each): each for each in _listed(models)
    }
    config = build(GeometryConfig, plain_table(settings | {"models": list(by_source), "data": data}))

    def resolve(source: str) -> Any:
        given = by_source[source]
        return (
            _loaded(given, scheme).encoder
            if isinstance(given, Model)
            else load_measurable(source, _names(scheme))
        )

    _print(audit_models(config, str(out), resolve, has_text=data is not None), show)


def fertility(
    tokenizers: Model | Location | Sequence[Model | Location],
    data: Any,
    *,
    languages: str | Sequence[str] = (),
    rows: int | None = None,
    scheme: str | Sequence[str] = (),
    out: Location | None = None,
    show: bool = False,
) -> pd.DataFrame:
    """How well tokenizers serve each language. With `out`, it also writes fertility.csv there.

    `data` is parallel sentences, or text in the one language that `languages` or its file's name gives.
    """
    from xlmindic.ops.fertility import measure_tokenizers, read_sentences
    from xlmindic.report.text import FERTILITY_COLUMNS
    from xlmindic.store.models import resolve_tokenizer

    sentences, loaded = read_sentences(data, _names(languages), rows), {}
    for each in _listed(tokenizers):
        if isinstance(each, Model):
            loaded[each._loaded.source] = _loaded(each, scheme).encoder.tokenizer
        else:
            loaded[str(each)] = resolve_tokenizer(str(each), _names(scheme))
    records, blocks = measure_tokenizers(loaded, sentences)
    _print(blocks, show)
    if out:
        write_csv(as_path(str(out)) / "fertility.csv", FERTILITY_COLUMNS, records)
    return _frame(FERTILITY_COLUMNS, records)


def adapt(
    model: Location,
    languages: str | Sequence[str],
    to: Location,
    *,
    data: Location | None = None,
    corpus: Any = None,
    parallel: Any = None,
    task: Any = None,
    pivot: str | None = None,
    minutes: float | None = None,
    teacher: Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    show: bool = False,
) -> pd.DataFrame:
    """Fits a published encoder to these languages and exports it. Gives each language before and after.

    It chooses a scheme for each script, and trims the vocabulary. It trains only for a budget of `minutes`.
    `corpus`, `parallel` and `task` may be paths or data in memory, and stand for those in the folder `data`.
    """
    from xlmindic.core.languages import find_language
    from xlmindic.ops.adapt.command import Adaptation
    from xlmindic.ops.adapt.outcome import COLUMNS
    from xlmindic.ops.evaluate import find_tasks
    from xlmindic.store.folder import RunFolder
    from xlmindic.study.in_memory import task_keys, with_data_saved

    keep_freed_memory()
    names = languages.split(",") if isinstance(languages, str) else languages
    codes = list(dict.fromkeys(find_language(name.strip()).code for name in names if name.strip()))
    shared: dict[str, Any] = {"languages": codes} | ({"data": str(data)} if data else {})
    if corpus is not None:
        shared["corpus"] = corpus if in_memory.is_in_memory(corpus) else {"sources": [{"path": str(corpus)}]}
    run, settings = RunFolder(str(out or f"runs/adapt-{as_path(str(to)).name}")), dict[str, Any]()
    if in_memory.is_in_memory(task):
        task, settings = "task", plain_table(task_keys({"path": task}, codes))
    found = find_tasks(_names(task), settings, _name(data), run.defaults, codes)[0] if task else None
    rows = Adaptation(
        source=str(model),
        shared=plain_table(with_data_saved(shared)),
        to=str(to),
        run=run,
        task=found,
        parallel=_name(in_memory.save_parallel(parallel) if in_memory.is_in_memory(parallel) else parallel),
        pivot=pivot and find_language(pivot).code,
        minutes=minutes,
        teacher=_name(teacher),
        overwrite=overwrite,
        run_study=run_study,
        show=functools.partial(_print, show=show),
    ).carry_out()
    return _frame(COLUMNS, rows)


def export(
    model: Location,
    to: Location,
    *,
    task: Location | None = None,
    language: str | None = None,
    push: str | None = None,
    public: bool = False,
    overwrite: bool = False,
    show: bool = False,
) -> Path | UPath:
    """Writes RUN/ARM[/SEED], its model of `task`, or a task's kept model, as a transformers folder."""
    from xlmindic.ops.export import export_model

    _print(export_model(str(model), str(to), _name(task), language, push, public, overwrite), show)
    return _location(to)


def _loaded(model: Model | Location, scheme: str | Sequence[str]) -> Loaded:
    if isinstance(model, Model) and scheme:
        raise XlmindicError("A loaded model has its scheme already. Give the scheme to `load`.")
    return (model if isinstance(model, Model) else load(model, scheme))._loaded


def _location(path: Location) -> Path | UPath:
    return local_path(str(path)) or as_path(str(path))


def _frame(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """By way of CSV, so that it equals the file's."""
    return _read_csv(csv_text(columns, rows).encode())


def _read_csv(content: bytes) -> pd.DataFrame:
    """Names stay text: pandas would take the language `nan`, or an arm called 1, for a number."""
    import pandas as pd

    frame = pd.read_csv(io.BytesIO(content), low_memory=False)
    names = [name for name in frame if name in _TEXT_COLUMNS.split()]
    as_text = pd.read_csv(io.BytesIO(content), usecols=names, dtype=str, na_filter=False)
    frame[names] = as_text.map(unquote_cell)
    return frame


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Mapping) or not isinstance(items, Iterable) else list(items)


def _like(given: Any, values: list[Any]) -> Any:
    """A Series for a Series, so that it can be a column beside it."""
    if hasattr(given, "iloc") and given.ndim == 1:
        return type(given)(values, given.index, name=given.name)
    return values


def _strings(inputs: Iterable[Any]) -> Iterator[str]:
    """Texts, words and options, however they are nested."""
    for each in inputs:
        if isinstance(each, str):
            yield each
        elif isinstance(each, list | tuple | Mapping):
            yield from _strings(each.values() if isinstance(each, Mapping) else each)


def _name(path: Location | None) -> str | None:
    return str(path) if path else None


def _names(items: Any) -> list[str]:
    return list(map(str, _listed(items)))


def _print(blocks: Iterable[Block], show: bool) -> None:
    from xlmindic.report.terminal import print_blocks, without_warnings

    if show:
        print_blocks(blocks)
    else:
        without_warnings(blocks)
