"""A study file: shared settings, and arms that each override some of them."""

import copy
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, get_args

from pydantic import AfterValidator

from xlmindic.config.adaptation import DistilConfig, RomanisedConfig, VocabularyConfig
from xlmindic.config.choices import CHOSEN, OPEN, choose, with_implied_family
from xlmindic.config.corpus import CorpusConfig, Source, TokenizerConfig
from xlmindic.config.evaluation import Floor, GeometryConfig, TaskConfig
from xlmindic.config.schema import ANY_CASE, Flag, Invalid, LanguageCode, Many, between, build, default_values
from xlmindic.config.training import ModelConfig, PretrainConfig, SignalConfig, transliterating
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import as_path

ALL_LANGUAGES = "all"  # the group that every task has, beside the study's own


def folder_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise Invalid(f"'{name}' will name a folder. Use up to 64 letters, digits, '-', '_' and '.'.")
    return name


FolderName = Annotated[str, AfterValidator(folder_name)]


@dataclass(frozen=True)
class Arm:
    """Everything that one arm does: the study's settings, with its own over them."""

    languages: Many[LanguageCode]
    """`hi`, `hin`, `hin_Deva` and `Hindi` are all Hindi. Name any other language by its code and script, as
    in `xyz_Deva`."""
    scheme: Many[str] = ()
    """Transliteration schemes, by name or as table files. They apply in order."""
    normalise: Flag = True
    """Whether a published model reads normalised text, as every other model does. Otherwise a scheme would
    get the credit for normalising."""
    data: str | None = None
    """A folder that stands in for the Hub's data sets."""
    pretrain_seeds: Annotated[int, between(1, 100)] = 1
    """How many models each arm pretrains. With one, the verdict is of that model and not of the arm. Default:
    3, or 1 with no pretraining."""
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    """The table of the pretraining text."""
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    """The table of the tokenizer's training."""
    model: ModelConfig = field(default_factory=ModelConfig)
    """The table of the model's shape, or of the encoder to start from."""
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    """The table of masked language modelling."""
    signal: SignalConfig | None = None
    """The table for transliteration in pretraining only."""
    vocabulary: VocabularyConfig | None = None
    """The table of changes to a starting model's vocabulary."""
    distil: DistilConfig | None = None
    """The table of distillation from a teacher."""
    romanised: RomanisedConfig | None = None
    """The table of remedies for romanised text."""
    tasks: dict[FolderName, TaskConfig] = field(default_factory=dict)
    """A table for each task to score."""
    floors: Many[Annotated[Floor, ANY_CASE]] = ("ngrams", "untrained")
    """The scores with no pretraining that each task gets."""
    geometry: GeometryConfig | None = None
    """The table for measuring how languages are aligned."""

    def __post_init__(self) -> None:
        if not self.languages:
            raise Invalid('\'languages\' is empty. List at least one, such as ["hi", "bn"].')
        if twice := [code for code in self.languages if self.languages.count(code) > 1]:
            raise Invalid(f"'languages' names {twice[0]} twice. Remove one.")
        length = self.pretrain.sequence_length * bool(self.mlm_steps or not self.distil)
        if (self.model.max_length or length) < length:
            raise Invalid("pretrain.sequence_length is more than model.max_length. Lower it.")
        if not self.steps and not self.model.start_from:
            raise Invalid("pretrain.steps is 0, and there is no model.start_from. Set one of them.")
        if not self.steps and self.pretrain_seeds > 1:
            raise Invalid("with pretrain.steps = 0, every seed is one model. Set pretrain_seeds = 1.")
        if self.model.transmi and not transliterating(self.scheme):
            raise Invalid('model.transmi needs a scheme that transliterates, such as scheme = "iso15919".')
        if self.geometry and self.geometry.models:
            raise Invalid("a study measures its arms. Remove geometry.models, or keep only [geometry].")
        if self.signal:
            self._check_signal(self.signal)
        if self.vocabulary and not self.model.start_from:
            raise Invalid("[vocabulary] changes a trained encoder's. Name one in model.start_from.")
        layers = (self.distil and self.distil.keep_layers) if self.model.start_from else self.model.layers
        if layers == 0 and self.mlm_steps:
            raise Invalid("a model with no layers sees no context, so it can only be distilled. Give it one.")
        if self.distil:
            self._check_distil(self.distil)
        if "distil" in self.remedies and not self.distil:
            raise Invalid("the remedy distil needs a teacher. Add a [distil] table.")

    @property
    def remedies(self) -> tuple[str, ...]:
        return self.romanised.remedy if self.romanised else ()

    @property
    def mlm_steps(self) -> int:
        return self.pretrain.steps + (self.vocabulary.steps if self.vocabulary else 0)

    @property
    def steps(self) -> int:
        """Of all its phases: new embeddings, pretraining and distillation. They are numbered through."""
        return self.mlm_steps + (self.distil.steps if self.distil else 0)

    @property
    def has_corpus(self) -> bool:
        """An encoder that is used as it is needs none. One that is named still measures its tokenizer."""
        is_named = self.corpus.sources != CorpusConfig.sources
        is_in_data = self.data and (as_path(self.data) / "corpus").exists()
        return bool(self.steps or self.vocabulary or is_named or is_in_data)

    def floors_of(self, task: str) -> list[str]:
        own = self.tasks[task].floors
        return [floor for floor in get_args(Floor) if floor in (self.floors if own is None else own)]

    def _check_distil(self, distil: DistilConfig) -> None:
        if not self.model.start_from and (distil.frozen or distil.keep_layers is not None):
            raise Invalid("distil.frozen and keep_layers are for a trained encoder. Set model.start_from.")
        if others := {*(distil.languages or ()), *(distil.parallel_languages or ())} - {*self.languages}:
            raise Invalid(f"[distil] names {min(others)}, which 'languages' lacks. Add it there.")
        if (self.model.max_length or distil.sequence_length) < distil.sequence_length:
            raise Invalid("distil.sequence_length is more than model.max_length. Lower it.")

    def _check_signal(self, signal: SignalConfig) -> None:
        if transliterating(self.scheme):
            raise Invalid("an arm with 'signal' reads the original scripts. Remove 'scheme' from it.")
        if not self.pretrain.steps:
            raise Invalid("'signal' acts in pretraining, and pretrain.steps is 0. Raise it.")
        if signal.contrastive_weight and signal.pair_length > self.pretrain.sequence_length:
            raise Invalid("signal.pair_length is more than pretrain.sequence_length. Lower it.")


_DEFAULT_ARMS = {"multiscript": {}, "uniscript": {"scheme": CHOSEN}}
_TABLES = {"arm": Arm, "corpus": CorpusConfig, "sources": Source, "tokenizer": TokenizerConfig}
_TABLES |= {"model": ModelConfig, "pretrain": PretrainConfig, "signal": SignalConfig}
_TABLES |= {
    "vocabulary": VocabularyConfig,
    "distil": DistilConfig,
    "romanised": RomanisedConfig,
    "tasks": TaskConfig,
    "geometry": GeometryConfig,
}
_STUDY_KEYS = ("name", "note", "quote_examples", "baseline", "language_groups", "arms", "sizes")


@dataclass(frozen=True)
class Heading:
    name: FolderName
    """The report's title, and the default run folder's name. Default: the file's name."""
    note: str = ""
    """A note that the report shows under its answer."""
    quote_examples: Flag = True
    """Whether the report quotes test examples."""
    baseline: str | None = None
    """The arm that the others are compared with. Default: the first arm."""
    language_groups: dict[str, Many[LanguageCode]] = field(default_factory=dict)
    """Named lists of languages. The report gives the mean over each."""


@dataclass(frozen=True)
class Size:
    """One step of a sweep, at which every arm is run."""

    baseline: str
    arms: dict[str, str]  # each arm's name at this size, and its name in the study file


@dataclass(frozen=True)
class Study:
    name: str
    note: str  # shown at the top of the report
    baseline: str
    arms: dict[str, Arm]
    language_groups: dict[str, Many[str]] = field(default_factory=dict)
    sizes: dict[str, Size] = field(default_factory=dict)
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)  # for each arm, by their dotted keys
    quote_examples: bool = True  # of the test sets, in the report

    def choose_arms(self, name: str | None, seed: int | None = None) -> list[str]:
        if name is not None and name not in self.arms:
            raise XlmindicError(f"The study has no arm '{name}'. {suggest(name, self.arms)}")
        counts = {each: self.arms[each].pretrain_seeds for each in ([name] if name else self.arms)}
        if seed is not None and not 0 <= seed < max(counts.values()):
            raise XlmindicError(
                f"There is no seed {seed}: they run from 0 to {max(counts.values()) - 1}. "
                "For more, raise pretrain_seeds."
            )
        return [each for each, count in counts.items() if (seed or 0) < count]


def build_study(table: Mapping[str, Any], source: str, defaults: Defaults | None = None) -> Study:
    """`source` names the file in messages, and the study unless it names itself.

    A key that the table leaves out takes its value in `defaults`, which are a run's, or else today's.
    """
    try:
        return _build(dict(table), source, defaults or Defaults())
    except XlmindicError as error:
        raise XlmindicError(f"{source}: {error}") from None


def study_name(table: Mapping[str, Any], source: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", as_path(source).stem).strip("-")[:64]
    return str(table.get("name", stem or "study"))


def _build(table: dict[str, Any], source: str, defaults: Defaults) -> Study:
    known = [*_STUDY_KEYS, *Arm.__dataclass_fields__, "all_tasks"]
    if unknown := [key for key in table if key not in known]:
        raise XlmindicError(f"unknown key '{unknown[0]}'. {suggest(unknown[0], known)}")
    own = {key: table.pop(key) for key in _STUDY_KEYS if key in table}
    overrides = _named_tables("arms", own.pop("arms", defaults.get("arms", _DEFAULT_ARMS)), "uniscript")
    sweep = _named_tables("sizes", own.pop("sizes"), "small") if "sizes" in own else {}
    heading = build(Heading, {"name": study_name(own, source)} | own)
    baseline = heading.baseline or next(iter(overrides))
    if baseline not in overrides:
        raise XlmindicError(f"baseline: there is no arm '{baseline}'. {suggest(baseline, overrides)}")
    sizes = {size: Size(f"{baseline}-{size}", {f"{arm}-{size}": arm for arm in overrides}) for size in sweep}
    _check_names([name for size in sizes.values() for name in size.arms] or list(overrides))
    layers: dict[str, dict[str, Any]] = {
        name: {f"sizes.{size}": sweep[size], f"arms.{arm}": overrides[arm]}
        for size in sizes
        for name, arm in sizes[size].arms.items()
    } or {name: {f"arms.{name}": changes} for name, changes in overrides.items()}
    table = with_implied_family(table, [*overrides.values(), *sweep.values()])
    built = {name: _build_arm(table, changes, defaults) for name, changes in layers.items()}
    arms, chosen = (
        {name: own[0] for name, own in built.items()},
        {name: own[1] for name, own in built.items()},
    )
    _check_groups(heading.language_groups, arms)
    baseline = next(iter(sizes.values())).baseline if sizes else baseline
    return Study(
        heading.name,
        heading.note,
        baseline,
        arms,
        heading.language_groups,
        sizes,
        chosen,
        heading.quote_examples,
    )


def _named_tables(key: str, tables: Any, example: str) -> dict[str, Any]:
    if not isinstance(tables, dict) or not tables:
        raise XlmindicError(f"'{key}' must hold a table for each {key[:-1]}, such as [{key}.{example}].")
    for name, changes in tables.items():
        if not isinstance(changes, dict):
            raise XlmindicError(f"{key}.{name} must be a table of keys, not {changes!r}.")
    return tables


def _check_names(names: list[str]) -> None:
    if taken := [name for name in names if "." in name or name.lower() == "tables"]:
        raise XlmindicError(f"an arm named '{taken[0]}' could collide with the run's own files. Rename it.")
    for name in names:
        folder_name(name)
    if len({name.lower() for name in names}) < len(names):
        raise XlmindicError("two arms' names are the same, or differ only in letter case. Rename one.")


def _check_groups(groups: dict[str, tuple[str, ...]], arms: dict[str, Arm]) -> None:
    if ALL_LANGUAGES in groups:
        raise XlmindicError("language_groups: 'all' is always reported. Remove or rename it.")
    known = {code for arm in arms.values() for code in arm.languages}
    known |= {code for arm in arms.values() for task in arm.tasks.values() for code in task.languages}
    for name, codes in groups.items():
        if unknown := [code for code in codes if code not in known]:
            raise XlmindicError(f"language_groups.{name}: the study has no language {unknown[0]}. Remove it.")


def _build_arm(
    shared: dict[str, Any], layers: dict[str, Any], defaults: Defaults
) -> tuple[Arm, dict[str, Any]]:
    """And what was chosen for it. `layers` go over the shared keys in order, and are named as in the file."""
    tables = dict(zip(["", *layers], itertools.accumulate([shared, *layers.values()], _merged), strict=True))
    chosen = choose(own := _filled(tables[list(layers)[-1]], defaults), defaults)
    try:
        return build(Arm, own), chosen
    except XlmindicError as error:
        # The mistake belongs to the first table that gives this very message.
        for key in tables:
            choose(table := _filled(tables[key], defaults), defaults)
            if _complaint(table) == str(error):
                break
    return build(Arm, table, key), chosen


def recorded_table(name: str, defaults: Defaults) -> dict[str, Any]:
    """The defaults of `arm`, or of one of its tables."""
    return defaults.table(name, default_values(_TABLES[name]) | dict.fromkeys(OPEN.get(name, ()), CHOSEN))


def _filled(arm: dict[str, Any], defaults: Defaults) -> dict[str, Any]:
    """With a value for every key. What is not a table where one belongs is left for `build` to name."""
    recorded = {name: recorded_table(name, defaults) for name in _TABLES}
    arm = _merged(recorded["arm"], copy.deepcopy(arm))
    for name in ("corpus", "tokenizer", "model", "pretrain"):
        arm[name] = _merged(recorded[name], arm.get(name, {}))
    for name in ("signal", "vocabulary", "distil", "romanised", "geometry"):
        arm[name] = _merged(recorded[name], arm[name])
    shared = _merged(recorded["tasks"], arm.pop("all_tasks", {}))
    if not isinstance(shared, dict):
        raise XlmindicError(f"all_tasks must be a table of keys, not {shared!r}.")
    if isinstance(arm["tasks"], dict):
        arm["tasks"] = {name: _merged(shared, task) for name, task in arm["tasks"].items()}
    if isinstance(arm["corpus"], dict):
        sources = arm["corpus"]["sources"]
        listed = sources if isinstance(sources, list) else [sources]
        arm["corpus"]["sources"] = [_merged(recorded["sources"], source) for source in listed]
    return arm


def _complaint(table: dict[str, Any]) -> str | None:
    try:
        build(Arm, table)
    except XlmindicError as error:
        return str(error)
    return None


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def geometry_table(
    table: Mapping[str, Any], source: str, flags: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The checked keys of a file that holds only [geometry], with `flags` over them."""
    if list(table) != ["geometry"] or not isinstance(table["geometry"], dict):
        raise XlmindicError(
            f"{source} must hold one [geometry] table. Run a whole study with `xlmindic study`."
        )
    try:
        build(GeometryConfig, keys := table["geometry"] | dict(flags or {}), "geometry")
    except XlmindicError as error:
        raise XlmindicError(f"{source}: {error}") from None
    return keys
