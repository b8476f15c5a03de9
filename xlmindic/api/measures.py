"""Score models and tokenizers, and compare the scores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from xlmindic.api.models import Model, as_loaded
from xlmindic.api.text import behind_romanisation
from xlmindic.api.values import (
    as_frame,
    as_list,
    as_name,
    as_names,
    read_frame,
    show_blocks,
)
from xlmindic.config.schema import build, plain_table
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, write_csv
from xlmindic.core.machine import collector_paused, keep_freed_memory
from xlmindic.data import in_memory

if TYPE_CHECKING:
    import pandas as pd

    from xlmindic.api.values import Location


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
    tasks = find_tasks(as_names(task), plain_table(settings), as_name(data), run.defaults, needs_train=False)
    scores, loaded = [], behind_romanisation(as_loaded(model, scheme), romanisation)
    for own, summary in evaluate_tasks(loaded, tasks, run, arm, fine_tune):
        scores += own
        show_blocks(summary, show)
    return as_frame(COLUMNS, map(vars, scores))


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
    found, accounts = read_sheets([scores] if in_memory.is_table(scores) else as_list(scores))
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
    show_blocks(findings.for_terminal(), show)
    return as_frame(comparison.COLUMNS, comparison.records(result, corpus_sizes))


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
    run_audit(models, data, out=out, scheme=scheme, show=show, **settings)
    return read_frame((as_path(str(out)) / "geometry.csv").read_bytes())


def run_audit(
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
        each._loaded.source if isinstance(each, Model) else str(each): each for each in as_list(models)
    }
    config = build(GeometryConfig, plain_table(settings | {"models": list(by_source), "data": data}))

    def resolve(source: str) -> Any:
        given = by_source[source]
        return (
            as_loaded(given, scheme).encoder
            if isinstance(given, Model)
            else load_measurable(source, as_names(scheme))
        )

    show_blocks(audit_models(config, str(out), resolve, has_text=data is not None), show)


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

    sentences, loaded = read_sentences(data, as_names(languages), rows), {}
    for each in as_list(tokenizers):
        if isinstance(each, Model):
            loaded[each._loaded.source] = as_loaded(each, scheme).encoder.tokenizer
        else:
            loaded[str(each)] = resolve_tokenizer(str(each), as_names(scheme))
    records, blocks = measure_tokenizers(loaded, sentences)
    show_blocks(blocks, show)
    if out:
        write_csv(as_path(str(out)) / "fertility.csv", FERTILITY_COLUMNS, records)
    return as_frame(FERTILITY_COLUMNS, records)
