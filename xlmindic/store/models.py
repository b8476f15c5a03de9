"""Trained models: how a run folder stores one, and what a name given to a command or to `load` stands for."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import safetensors.numpy
from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core import progress
from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.errors import Damaged, Unsupported, XlmindicError, suggest
from xlmindic.core.files import as_path, is_file, local_path, write_bytes
from xlmindic.core.languages import find_language
from xlmindic.data.in_memory import is_table, items, records
from xlmindic.hub import tokenizers
from xlmindic.hub.files import HUB_ID
from xlmindic.hub.load import Head, load_encoder, load_head
from xlmindic.hub.through_torch import load_through_torch
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.encode import on_devices
from xlmindic.models.families import model_skeleton, stored_config
from xlmindic.models.foreign import ForeignModel
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.romanised.tokenizer import Restoring, as_saved
from xlmindic.store.folder import RunFolder, SeedFolder
from xlmindic.tasks.finetune import predict
from xlmindic.tasks.formats import table_of
from xlmindic.tasks.kept import FineTuned, load_finetuned
from xlmindic.tasks.kinds import TrainedKind, all_kinds, kind_named, kind_of_class
from xlmindic.tasks.store import latest_record
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.tokenizer.sentencepiece import SentencePieceTokenizer

if TYPE_CHECKING:
    from xlmindic.romanised.restore import Restorer


def load_tokenizer(folder: UPath) -> Tokenizer:
    """An arm that starts from a Hub encoder keeps that encoder's."""
    kind = HubTokenizer if (folder / "tokenizer.json").exists() else SentencePieceTokenizer
    return as_saved(kind.load(folder), folder)


def save_model(
    folder: SeedFolder, config: EncoderConfig, weights: Weights, tokenizer: Tokenizer, **facts: Any
) -> None:
    content = safetensors.numpy.save(weights)
    write_bytes(folder.weights, content)
    tokenizer.save(folder.model / "tokenizer")
    folder.finished.write(config=config, weights_digest=checksum(content), **facts)


def load_model(folder: SeedFolder) -> Pretrained:
    record, tokenizer = folder.finished.read(), _own_tokenizer(folder)

    def read_weights() -> Weights:
        content = folder.weights.read_bytes() if is_file(folder.weights) else b""
        if checksum(content) != record["weights_digest"]:
            content = _rebuilt_weights(folder, record)
        return safetensors.numpy.load(content)

    # What a model read before this study is not known.
    languages = {} if record.get("continued") or record["config"].get("sentence") else record["languages"]
    return Pretrained(
        name=record["arm"],
        config=stored_config(record["config"]),
        tokenizer=tokenizer,
        identity=fingerprint([record["weights_digest"], tokenizer.identity]),
        read_weights=read_weights,
        pretrain_seed=record["seed"],
        training_sizes={code: facts["characters"] for code, facts in languages.items()},
    )


def _own_tokenizer(folder: SeedFolder) -> Tokenizer:
    """A damaged one is replaced by the run's, if that is the one that the model was trained with."""
    try:
        return load_tokenizer(folder.model / "tokenizer")
    except Damaged as damage:
        run, arm = RunFolder(folder.path.parent.parent), folder.path.parent.name
        with contextlib.suppress(XlmindicError):
            shared = load_tokenizer(run.path / run.arm(arm).read()["tokenizer"])
            if fingerprint(shared.identity) == folder.started.read()["vocabulary"]:
                progress.warn(f"{damage.path} is damaged, so the run's own copy of it is used.")
                with contextlib.suppress(OSError):  # the folder may be read-only
                    shared.save(folder.model / "tokenizer")
                return as_saved(shared, folder.model / "tokenizer")
        raise Damaged(damage.path, folder.finished.remedy) from None


def _rebuilt_weights(folder: SeedFolder, record: dict[str, Any]) -> bytes:
    from xlmindic.pretrain.checkpoints import last_weights  # Orbax is slow to import

    shapes = model_skeleton(stored_config(record["config"]), Compute()).shapes
    # Orbax numbers its operations, and a host that made one more could not meet the others again.
    weights = last_weights(folder.checkpoints, shapes) if jax.process_count() == 1 else None
    if not weights or checksum(content := safetensors.numpy.save(weights)) != record["weights_digest"]:
        raise Damaged(folder.weights, folder.finished.remedy)
    progress.warn(f"{folder.weights} is damaged, so it is rebuilt from the last checkpoint.")
    with contextlib.suppress(OSError):
        write_bytes(folder.weights, content)
    return content


@dataclass(frozen=True)
class Loaded:
    """An encoder, and the head that fine-tuning gave it, if any."""

    source: str
    encoder: Pretrained
    read_head: Callable[[], tuple[Head, Weights] | None]
    folder: SeedFolder | None = None  # of a run's model

    @functools.cached_property
    def head(self) -> tuple[Head, Weights] | None:
        return self.read_head()

    @functools.cached_property
    def with_head(self) -> tuple[Pretrained, Head]:
        if not (found := self.head):
            raise XlmindicError(
                f"{self.source} is not fine-tuned, so it has no labels. Evaluate it with keep_model, "
                "and load that task's folder."
            )
        head, weights = found
        model = dataclasses.replace(self.encoder, read_weights=lambda: self.encoder.weights | weights)
        return on_devices(model), head

    def restoring(self, restorer: "Restorer") -> "Loaded":
        """It is then no run's model, so that its results are not taken for that arm's."""
        tokenizer, name = Restoring(self.encoder.tokenizer, restorer), f"{self.encoder.name}+restored"
        identity = fingerprint([self.encoder.identity, tokenizer.identity])
        encoder = dataclasses.replace(self.encoder, name=name, tokenizer=tokenizer, identity=identity)
        return Loaded(f"{self.source}+restored", encoder, self.read_head)

    def inputs(self, given: Any) -> list[Any]:
        """Those of `predict`, from a list or from a table with the columns of its kind of task."""
        if not is_table(given):
            return items(given, "the inputs")
        head, table = self.with_head[1], table_of(records(given, "the table"), "the table", TaskConfig())
        alike = [kind for kind in all_kinds() if kind.transformers_class == head.transformers_class]
        named = [kind for kind in alike if table.has(*kind.columns[:-1])]
        kind = kind_named(head.kind) if head.kind else [*named, kind_of_class(head.transformers_class)][0]
        assert issubclass(kind, TrainedKind)
        return kind.inputs(table)

    def predict(self, inputs: list[Any]) -> list[Any]:
        model, head = self.with_head
        kind = kind_named(head.kind) if head.kind else kind_of_class(head.transformers_class, *inputs[:1])
        return predict(model, kind, head.labels, head.max_length, inputs, head.pooling)


def load_any(name: str, schemes: Sequence[str] = (), language: str | None = None) -> Loaded:
    if is_evaluation(as_path(name)):
        return _load_kept(name, schemes, language)
    if language:
        raise XlmindicError(f"`language` chooses among a task's models, and {name} is not a task's folder.")
    encoder, source = resolve_model(name, schemes), "+".join([name, *schemes])
    folder = None if encoder.pretrain_seed is None else _seed_folder(name)
    return Loaded(source, encoder, lambda: None if folder else load_head(name), folder)


def load_measurable(name: str, schemes: Sequence[str] = ()) -> Pretrained | ForeignModel:
    try:
        return load_any(name, schemes).encoder
    except Unsupported:
        return load_through_torch(name, schemes)


def is_evaluation(folder: UPath) -> bool:
    return latest_record(folder).exists()


def head_of(tuned: FineTuned) -> Head:
    kind = kind_named(tuned.kind)
    recipe = tuned.recipe
    return Head(
        kind.transformers_class,
        kind.pipeline,
        tuned.labels,
        recipe.classifier_dropout,
        recipe.max_length,
        recipe.pooling,
        kind.name,
        kind.reads_two_texts,
    )


def kept_tokenizer(name: str, tuned: FineTuned) -> Tokenizer:
    """In a study, it is the pretrained model's."""
    home = SeedFolder(absolute(name).parent.parent)
    if tuned.tokenizer_folder:
        return load_tokenizer(tuned.tokenizer_folder)
    if home.finished.is_done() and (pretrained := load_model(home)).identity == tuned.pretrained:
        return pretrained.tokenizer
    raise XlmindicError(
        f"{name} lacks its tokenizer. Run the same evaluation again: it adds that, and trains nothing."
    )


def _load_kept(name: str, schemes: Sequence[str], language: str | None) -> Loaded:
    """The seed that was best on dev."""
    if schemes:
        raise XlmindicError(f"{name} applies the scheme that it was fine-tuned with. Leave out the scheme.")
    tuned = load_finetuned(name, language and find_language(language).code)
    tokenizer = kept_tokenizer(name, tuned)
    digest = checksum(safetensors.numpy.save(tuned.weights))
    body = {key: array for key, array in tuned.weights.items() if not key.startswith("classifier.")}
    encoder = Pretrained(name, tuned.config, tokenizer, fingerprint([tuned.pretrained, digest]), lambda: body)
    source = f"{name}+{language}" if language else name
    return Loaded(source, encoder, lambda: (head_of(tuned), tuned.weights))


def resolve_model(
    name: str, schemes: Sequence[str] = (), normaliser: int = NORMALISER_VERSION, modules: bool = True
) -> Pretrained:
    if not (folder := _seed_folder(name)):
        return load_encoder(name, schemes, normaliser, modules)
    if not folder.finished.is_done():
        raise XlmindicError(f"{folder.path} has no finished model. Run its study past the pretrain stage.")
    if folder.path.name != absolute(name).name and (folder.path.parent / "1").exists():
        progress.say(f"{name} has several pretraining seeds. This is seed 0; {name}/1 names the next.")
    model = load_model(folder)
    _check_schemes(name, model.tokenizer, schemes)
    return model


def normalised(model: Pretrained, normaliser: int = NORMALISER_VERSION) -> Pretrained:
    """Every scheme normalises first, and would get the credit for it beside a model that did not."""
    if model.tokenizer.pipeline or not model.tokenizer.is_published:
        return model
    tokenizer = model.tokenizer.with_pipeline(Pipeline((), normaliser))
    return dataclasses.replace(
        model, tokenizer=tokenizer, identity=fingerprint([model.identity, tokenizer.identity])
    )


def resolve_tokenizer(name: str, schemes: Sequence[str] = ()) -> Tokenizer:
    """An arm's tokenizer is there before its model is."""
    if not (folder := _seed_folder(name)):
        return tokenizers.load_tokenizer(name, schemes)
    arm = folder.path.parent
    run = RunFolder(arm.parent)
    if folder.finished.is_done() and (absolute(name) != arm or not run.arm(arm.name).is_done()):
        tokenizer = _own_tokenizer(folder)
    else:
        tokenizer = load_tokenizer(run.path / run.arm(arm.name).read()["tokenizer"])
    _check_schemes(name, tokenizer, schemes)
    return tokenizer


def _check_schemes(name: str, tokenizer: Tokenizer, schemes: Sequence[str]) -> None:
    """A run's model may be given the scheme that it has, and no other."""
    own = tokenizers.pipeline_of(tokenizer) or Pipeline()
    if schemes and Pipeline(schemes, own.normaliser) != own:
        raise XlmindicError(
            f"{name} applies the scheme that it was trained with, which is not {' + '.join(schemes)}. "
            "Leave out --scheme, or the arm's scheme."
        )


def absolute(name: str) -> UPath:
    return as_path(path.resolve() if (path := local_path(name)) else name)


def _seed_folder(name: str) -> SeedFolder | None:
    """None when the name is for transformers to resolve."""
    path = absolute(name)
    if SeedFolder(path).started.exists() or SeedFolder(path).finished.exists():
        return SeedFolder(path)
    if RunFolder(path.parent).arm(path.name).exists() or SeedFolder(path / "0").finished.exists():
        return SeedFolder(path / "0")
    _refuse_near_miss(name, path)
    return None


def refuse_whole_run(name: str, path: UPath) -> None:
    if (run := RunFolder(path)).record.exists():
        raise XlmindicError(f"{name} is a run. Add an arm: {', '.join(run.arms()) or 'none is ready'}.")


def _refuse_near_miss(name: str, path: UPath) -> None:
    refuse_whole_run(name, path)
    if path.is_dir() and local_path(path):
        return
    if (run := RunFolder(path.parent)).record.exists():
        raise XlmindicError(f"{run.path} has no arm '{path.name}' yet. {suggest(path.name, run.arms())}")
    if not HUB_ID.fullmatch(name) or path.is_file():
        raise XlmindicError(
            f"{name} is not RUN/ARM[/SEED], a local transformers folder or a Hub id. Check it."
        )
