"""The fine-tuned models that an evaluation has kept."""

from dataclasses import dataclass, replace

import safetensors.numpy
from upath import UPath

from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import stored_config
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import SENTENCE
from xlmindic.stats.scores import Score
from xlmindic.tasks.presets import Recipe
from xlmindic.tasks.store import MODEL, Evaluation
from xlmindic.tasks.task import VIEW_MARK
from xlmindic.tokenizer.base import Tokenizer


@dataclass(frozen=True)
class FineTuned:
    """A model that an evaluation kept."""

    kind: str
    labels: tuple[str, ...]  # by id; empty for multiple choice
    config: EncoderConfig
    weights: Weights  # `encoder.*` and the head's
    recipe: Recipe
    languages: tuple[str, ...]  # that it was fine-tuned on
    seed: int
    scores: list[Score]  # on the whole test split
    folder: UPath  # of its task
    pretrained: str  # the `identity` of the model that it started from, whose tokenizer it needs
    tokenizer_folder: UPath | None  # where `keep_tokenizer` saved that


def keep_tokenizer(folder: AnyPath, model: Pretrained) -> None:
    """Beside the last evaluation's settings, so that its kept models load and export on their own."""
    saved = Evaluation.latest(folder)
    if saved.is_fine_tuned and not Tokenizer.record(saved.folder / "tokenizer").is_whole():
        model.tokenizer.save(saved.folder / "tokenizer")
    if saved.is_fine_tuned:
        saved.source.once(lambda: {"name": model.name})


def load_finetuned(folder: AnyPath, language: str | None = None, seed: int | None = None) -> FineTuned:
    """From the folder that `evaluate` was given: this seed's model, or else the best on dev.

    `language` chooses among the models of the per-language protocol.
    """
    saved = Evaluation.latest(folder)
    settings, kind = saved.settings, saved.settings["kind"]
    if not saved.is_fine_tuned:
        raise XlmindicError(f"{folder} is a {kind} task, which fine-tunes no model. Use the pretrained one.")
    fit = _choose_fit(folder, settings["fits"], language)
    records = {n: saved.result(fit, n) for n in range(saved.seed_count) if seed in (None, n)}
    # A damaged result is refused: to pass over it could choose another seed.
    stored = {number: record.read() for number, record in records.items() if record.exists()}
    results = {number: result for number, result in stored.items() if result.get("model_kept")}
    if not results:
        which = "" if seed is None else f" of seed {seed}"
        raise XlmindicError(
            f"{folder} holds no model{which}. Evaluate again with the task's keep_model = true."
        )
    best = max(results, key=lambda number: results[number]["dev"])
    result, tokenizer = results[best], saved.folder / "tokenizer"
    try:
        weights = safetensors.numpy.load(records[best].read_file(MODEL))
    except safetensors.SafetensorError:
        raise Damaged(records[best].file(MODEL), records[best].remedy) from None
    config = stored_config(settings["config"])
    return FineTuned(
        kind=kind,
        labels=tuple(result["labels"]),
        config=config if saved.recipe.pooling == SENTENCE else replace(config, sentence=None),
        weights=weights,
        recipe=saved.recipe,
        languages=tuple(settings["fits"][fit]),
        seed=best,
        scores=[
            Score("", "", code, metric, None, best, **fields)
            for code, own in result["test"].items()
            for metric, fields in own.items()
            if VIEW_MARK not in code
        ],
        folder=as_path(folder),
        pretrained=saved.pretrained,
        tokenizer_folder=tokenizer if Tokenizer.record(tokenizer).exists() else None,
    )


def _choose_fit(folder: AnyPath, fits: dict[str, list[str]], language: str | None) -> str:
    if language in fits:
        return language
    if len(fits) == 1 and (language is None or "all" in fits):
        return next(iter(fits))
    raise XlmindicError(f"{folder} has a model for each of {', '.join(fits)}. Choose one of these languages.")
