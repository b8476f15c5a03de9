"""The commands that score, compare and audit models and tokenizers from anywhere."""

from typing import Annotated, Any

import typer

import xlmindic
from xlmindic.api.measures import run_audit
from xlmindic.cli.study import option
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import apply_overrides, build, read_toml
from xlmindic.config.study import geometry_table
from xlmindic.core.errors import XlmindicError

Languages = Annotated[str | None, option("A,B", "Only these languages.")]
Rows = Annotated[int | None, typer.Option(min=1, max=10**18, metavar="N", help="Only the first N sentences.")]
Schemes = Annotated[
    list[str] | None,
    option(
        "NAME", "Transliterate first, or only `normalise`, for a model from outside a run folder. Repeatable."
    ),
]
_MODEL = "A Hub id, a transformers folder, or RUN/ARM[/SEED]."
_PARALLEL = option(
    "PARALLEL", "A table with a column for each language, a folder with a file for each, flores or xnli."
)


def _items(text: str | None) -> list[str]:
    """A list as people type it, with commas or spaces."""
    return (text or "").replace(",", " ").split()


def evaluate(
    model: Annotated[str, typer.Argument(help=_MODEL)],
    task: Annotated[list[str], option("NAME-OR-FOLDER", "A preset or a folder. May be repeated.")],
    out: Annotated[str, option("DIR", "Where scores.csv and each seed's predictions go.")],
    seeds: Annotated[int | None, option("N", "Fine-tuning seeds.  [default: 9]")] = None,
    languages: Languages = None,
    train_languages: Annotated[
        str | None, option("A,B", "Fine-tune on these alone, and score the rest zero-shot.")
    ] = None,
    arm: Annotated[str | None, option("NAME", "The model's name in scores.csv.")] = None,
    scheme: Schemes = None,
    data: Annotated[str | None, option("DIR", "Read presets from DIR/tasks, not the Hub.")] = None,
    view: Annotated[
        list[str] | None,
        option("NAME-OR-PATH", "Also score the test set romanised, mixed, or as in these files. Repeatable."),
    ] = None,
    views_from: Annotated[
        list[str] | None, option("DIR", "The romanisation that draws a language's views. Repeatable.")
    ] = None,
    romanisation: Annotated[
        list[str] | None,
        option("DIR", "Restore romanised text with this, before the model reads it. Repeatable."),
    ] = None,
    fine_tune: Annotated[
        bool,
        typer.Option(help="With --no-fine-tune, or no train split, a fine-tuned model is scored as it is."),
    ] = True,
    keep_model: Annotated[
        bool,
        typer.Option(
            "--keep-model", help="Save each seed's weights. For the best's alone: --set keep_model=best."
        ),
    ] = False,
    overrides: Annotated[
        list[str] | None, option("KEY=VALUE", "A task key, such as learning_rate=5e-5.", "--set")
    ] = None,
) -> None:
    """Fine-tune and score any encoder over several seeds. A rerun does only the seeds that are missing."""
    table: dict[str, Any] = {"keep_model": keep_model} | ({} if seeds is None else {"seeds": seeds})
    lists = {"languages": languages, "train_languages": train_languages}
    table |= {key: _items(value) for key, value in lists.items() if value}
    table |= {key: value for key, value in {"views": view, "views_from": views_from}.items() if value}
    table = apply_overrides(table, overrides or [])
    build(TaskConfig, table)  # so that no key passes for one of the function's own arguments
    xlmindic.evaluate(
        model,
        task,
        out=out,
        arm=arm,
        scheme=scheme or (),
        data=data,
        romanisation=romanisation,
        fine_tune=fine_tune,
        show=True,
        **table,
    )


def compare(
    scores: Annotated[
        list[str], typer.Argument(help="Sheets of each run's score, by model, task and language.")
    ],
    baseline: Annotated[str, option("ARM", "The arm that the others are compared with.")],
    out: Annotated[str, option("DIR", "Where report.html and the tables go.")],
    exact: Annotated[
        bool, typer.Option("--exact", help="Give Mann-Whitney's exact p, not the asymptotic one.")
    ] = False,
    sizes: Annotated[
        str | None, option("FILE", "A table of language,size, to plot gain against corpus size.")
    ] = None,
) -> None:
    """Test each arm's scores against a baseline, with intervals, Holm's correction and effect sizes."""
    xlmindic.compare(scores, baseline, out=out, exact=exact, sizes=sizes, show=True)


def geometry(
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL...", help=f"{_MODEL} Or vectors, as .npz. The first is the baseline."),
    ] = None,
    data: Annotated[str | None, _PARALLEL] = None,
    rows: Rows = None,
    languages: Languages = None,
    layers: Annotated[str | None, option("0,8", "Only these layers. 0 is the embedding output.")] = None,
    pooling: Annotated[
        str | None, option("mean|first", "How tokens make a sentence's vector: mean by default.")
    ] = None,
    level: Annotated[
        str | None, option("sentence|word|token", "The points for Φ and PCA: sentences by default.")
    ] = None,
    group: Annotated[list[str] | None, option("A,B", "Draw a PCA of these languages. Repeatable.")] = None,
    scheme: Schemes = None,
    config: Annotated[
        str | None, option("FILE", "A TOML file with a [geometry] table. Flags override it.")
    ] = None,
    out: Annotated[str, option("DIR", "Where geometry.csv and report.html go.")] = "runs/geometry",
) -> None:
    """Audit how equally models treat languages: anisotropy, Γ, Φ, CKA and retrieval at every layer."""
    flags = {
        "models": models,
        "data": data,
        "rows": rows,
        "languages": _items(languages),
        "layers": [int(item) if item.isdecimal() and len(item) < 19 else item for item in _items(layers)],
        "pooling": pooling,
        "level": level,
        "groups": [_items(each) for each in group or ()],
    }
    keys: dict[str, Any] = {key: value for key, value in flags.items() if value}
    if config:
        keys = geometry_table(read_toml(config), config, keys)
    elif not models or not (data or all(name.lower().endswith(".npz") for name in models)):
        raise XlmindicError("Name a MODEL and its --data, or give --config FILE.")
    run_audit(out=out, scheme=scheme or (), show=True, **keys)


def fertility(
    tokenizers: Annotated[
        list[str], typer.Argument(metavar="TOKENIZER...", help="A Hub id, a transformers folder, or RUN/ARM.")
    ],
    data: Annotated[
        str, option("TEXT", "Parallel sentences, as for geometry, or a text file in one language.")
    ],
    languages: Languages = None,
    rows: Rows = None,
    scheme: Schemes = None,
    out: Annotated[str | None, option("DIR", "Also write fertility.csv here.")] = None,
) -> None:
    """Measure how well tokenizers serve each language."""
    xlmindic.fertility(
        tokenizers, data, languages=_items(languages), rows=rows, scheme=scheme or (), out=out, show=True
    )
