"""Named tasks, with the settings of tables 5 (ALBERT) and 6 (RemBERT) of Moosa et al., or IndicXTREME's."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from xlmindic.config.evaluation import Kind, TaskConfig
from xlmindic.core.defaults import Defaults


@dataclass(frozen=True)
class Recipe:
    """How to fine-tune. The defaults are those of Mosbach et al. 2021, on which table 5 builds."""

    batch_size: int = 16
    learning_rate: float = 2e-5
    weight_decay: float = 0.01
    classifier_dropout: float = 0.1
    label_smoothing: float = 0.0
    warmup_ratio: float = 0.1
    epochs: int | None = 20
    steps: int | None = None
    max_length: int = 512
    pooling: str = "first"  # as the key has it, or "sentence" for a sentence encoder's own vector
    embedding_learning_rate: float | None = None


RECIPE_KEYS = tuple(field.name for field in dataclasses.fields(Recipe))


@dataclass(frozen=True)
class Preset:
    kind: Kind | None = None
    dataset: str | None = None
    languages: str = ""  # what is fetched from the Hub when no languages are asked for
    by_epochs: Recipe = dataclasses.field(default_factory=Recipe)  # table 5
    by_steps: Recipe = dataclasses.field(default_factory=Recipe)  # table 6
    own_classes: bool = False  # each language has others, so numbers for them cannot be matched
    train_languages: tuple[str, ...] = ()  # unless the task names a protocol
    unread: str = ""  # its columns of text that the published method does not read

    @property
    def is_published(self) -> bool:
        """Whether its settings were chosen for this task."""
        return (self.by_epochs, self.by_steps) != (Recipe(), Recipe())


def _table5(batch_size: int, rate: float = 2e-5, dropout: float = 0.1, epochs: int = 20) -> Recipe:
    return Recipe(batch_size, rate, classifier_dropout=dropout, epochs=epochs)


def _table6(
    steps: int, rate: float = 1e-5, size: int = 16, decay: float = 0.1, smoothing: float = 0
) -> Recipe:
    return Recipe(size, rate, weight_decay=decay, label_smoothing=smoothing, epochs=None, steps=steps)


def _from_english(
    kind: Kind, rate: float = 3e-5, decay: float = 0, epochs: int = 5, length: int = 128
) -> Preset:
    """With the defaults of the scripts in AI4Bharat/IndicBERT."""
    recipe = Recipe(32, rate, weight_decay=decay, epochs=epochs, max_length=length)
    return Preset(kind, by_epochs=recipe, by_steps=recipe, train_languages=("en",))


_GLUE = "ai4bharat/indic_glue"
_ELEVEN = "as bn gu hi kn ml mr or pa ta te"
_CLASSES: Kind = "classification"
PRESETS = {
    "news": Preset(
        _CLASSES,
        "Sakshamrzt/IndicNLP-Multilingual",
        _ELEVEN,
        _table5(16),
        _table6(2500),
        own_classes=True,
        unread="headline",
    ),
    "wstp": Preset("multiple_choice", _GLUE, _ELEVEN, _table5(256, epochs=3), _table6(12500, 8e-6, size=256)),
    "wikiann": Preset("tagging", "unimelb-nlp/wikiann", _ELEVEN, _table5(512), _table6(10000, 5e-5)),
    "wiki-ner": Preset("tagging", _GLUE, _ELEVEN, _table5(512), _table6(10000, 5e-5)),
    "csqa": Preset("cloze", _GLUE, _ELEVEN),
    "bbca": Preset(_CLASSES, _GLUE, "hi", _table5(16), _table6(2500, decay=0.01)),
    "sna": Preset(_CLASSES, _GLUE, "bn", _table5(16, epochs=8), _table6(2500, smoothing=0.1)),
    "inltkh": Preset(_CLASSES, _GLUE, "gu ml mr ta", _table5(256), _table6(5000), own_classes=True),
    "iitp-mr": Preset(_CLASSES, _GLUE, "hi", _table5(64, 5e-5, dropout=0.25), _table6(5000)),
    "iitp-pr": Preset(_CLASSES, _GLUE, "hi", _table5(16, 5e-5, dropout=0.5), _table6(5000)),
    "actsa-sc": Preset(_CLASSES, _GLUE, "te", by_steps=_table6(5000)),  # table 5 has no row for it
    "md": Preset(_CLASSES, _GLUE, "hi", _table5(32, dropout=0.5), _table6(2500, 8e-6, smoothing=0.1)),
    "sib200": Preset(_CLASSES, "Davlan/sib200", f"{_ELEVEN} bh mai ne sa si"),
    "indicsentiment": _from_english(_CLASSES),
    "indicxnli": _from_english("pairs"),
    "indiccopa": _from_english("multiple_choice", 2e-5, 0.01, length=512),
    "indicxparaphrase": _from_english("pairs", length=512),
    "indicqa": _from_english("question_answering", length=384),
    "naamapadam": _from_english("tagging", 2e-5, epochs=10, length=512),
    "massive-intent": _from_english(_CLASSES),
    "massive-slots": _from_english("tagging", 2e-5, epochs=10, length=512),
    "flores": Preset("retrieval", languages=f"{_ELEVEN} ks mai mni_Beng ne sa sat ur"),
}


def preset_of(config: TaskConfig) -> Preset:
    return PRESETS.get(config.preset or "", Preset())


def recorded_preset(name: str | None, defaults: Defaults) -> dict[str, Any]:
    """Its `train_languages`, and its recipes by `epochs` and by `steps`, as a run has recorded them."""
    preset = PRESETS.get(name or "", Preset())
    today = {"train_languages": preset.train_languages, "epochs": preset.by_epochs, "steps": preset.by_steps}
    return defaults.table(f"preset {name or 'none'}", today)


def chosen_settings(config: TaskConfig) -> dict[str, Any]:
    """The keys of a recipe that the config gives."""
    chosen = {key: value for key in RECIPE_KEYS if (value := getattr(config, key)) is not None}
    if config.epochs or config.steps:
        chosen |= {"epochs": config.epochs, "steps": config.steps}
    return chosen


def resolve_recipe(config: TaskConfig, family_recipe: str, defaults: Defaults | None = None) -> Recipe:
    """The preset's settings for a family's `finetuning_recipe`, and over them the config's own."""
    preset = recorded_preset(config.preset, defaults or Defaults())
    return Recipe(**preset[family_recipe] | chosen_settings(config))
