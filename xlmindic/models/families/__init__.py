"""What a family of models must say of itself, and how the rest reaches one.

Every class in this folder that sets a `model_type` is a family.
"""

import functools
import importlib
import math
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xlmindic.config.evaluation import Pooling
from xlmindic.config.schema import with_defaults
from xlmindic.config.training import Masking, ModelConfig, default_heads
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import Unsupported, XlmindicError
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout, split_key
from xlmindic.models.layers import ACTIVATIONS, INIT_STD, Decoder, Encoder, dense_layer
from xlmindic.models.packing import PackedBatch
from xlmindic.models.pretrained import Skeleton, Weights
from xlmindic.models.products import einsum
from xlmindic.models.sentence import SentenceConfig


class MaskedLanguageModel(nnx.Module):
    """A subclass is a family. An instance is an encoder with the heads that it is pretrained with."""

    model_type: ClassVar[str]  # its name here and in transformers
    title: ClassVar[str]  # in messages
    class_prefix: ClassVar[str]  # of transformers' classes
    body: ClassVar[str]  # the prefix of the encoder's weights there
    classifier_dropout_key: ClassVar[str] = "classifier_dropout"
    config_class: ClassVar[type[EncoderConfig]] = EncoderConfig
    study_keys: ClassVar[Sequence[str]] = ()  # of [model]: its own, each named as a field of its config
    derived_keys: ClassVar[Sequence[str]] = ()  # of config.json: it finds their defaults and checks them
    # What in config.json has transformers' classifiers take a text's mean. Where they can, it is our default.
    mean_pooling: ClassVar[Mapping[str, str]] = {}

    masking: ClassVar[Masking] = "token"  # unless [pretrain] says otherwise
    sentence_order: ClassVar[bool] = False  # whether it has `order_logits`, and is pretrained on them
    finetuning_recipe: ClassVar[Literal["epochs", "steps"]] = "epochs"  # the paper's table 5 or 6
    drops_before_pooler: ClassVar[bool] = False

    encoder: Encoder
    mlm: Decoder

    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        raise NotImplementedError

    def mlm_inputs(self, hidden: jax.Array) -> jax.Array:
        """What the output embeddings are multiplied by."""
        return hidden

    @property
    def output_embeddings(self) -> jax.Array:
        table: Any = self.encoder.embeddings.words if self.encoder.config.tied_decoder else self.mlm.decoder
        return table[...]

    def mlm_logits(self, hidden: jax.Array) -> jax.Array:
        """Float32 logits, [..., vocabulary]. Pass only the positions that you need."""
        x, table = self.mlm_inputs(hidden), self.output_embeddings.astype(hidden.dtype)
        return einsum("...e,ve->...v", x, table, preferred_element_type=jnp.float32) + self.mlm.bias[...]

    def order_logits(self, first_tokens: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """From the hidden states at [CLS]. Class 1 says that the two segments were swapped."""
        raise NotImplementedError

    def classifier_inputs(
        self,
        weights: Weights,
        batch: PackedBatch,
        pooling: Pooling | None,
        rate: float,
        key: jax.Array | None,
    ) -> jax.Array:
        """[outputs, hidden] in float32, for whole texts, or with no `pooling` for single tokens.

        A key turns dropout on, at `rate` in the head.
        """
        if pooling is None:
            encoder_key, head_key = split_key(key, 2)
            return dropout(self.encoder.read(batch, None, encoder_key), rate, head_key)
        encoder_key, first_key, pooled_key = split_key(key, 3)
        text = dropout(
            self.encoder.read(batch, pooling, encoder_key), rate * self.drops_before_pooler, first_key
        )
        return dropout(jnp.tanh(dense_layer(weights, "pooler", text)), rate, pooled_key)

    @classmethod
    def head_shapes(cls, config: EncoderConfig, pools: bool) -> dict[str, tuple[int, ...]]:
        """The weights that `classifier_inputs` needs beside the encoder's."""
        size = config.hidden_size
        return {"pooler.kernel": (size, size), "pooler.bias": (size,)} if pools else {}

    @classmethod
    def shape_defaults(cls, width: int) -> dict[str, Any]:
        """For the keys of [model] that follow from the family and its hidden size."""
        return {"heads": default_heads(width), "ffn_size": 4 * width}

    @classmethod
    def from_study(cls, model: ModelConfig, **shape: Any) -> EncoderConfig:
        """From a [model] table. `shape` has the fields that every family reads alike from it."""
        return cls.config_class(**shape)

    @classmethod
    def from_transformers(cls, saved: Mapping[str, Any], source: str) -> EncoderConfig:
        """From config.json, with transformers' defaults filled in. It refuses what it cannot compute."""
        raise NotImplementedError

    @classmethod
    def to_transformers(cls, config: EncoderConfig) -> dict[str, Any]:
        """config.json, but for the model type, the head and the special tokens."""
        raise NotImplementedError

    @classmethod
    def weight_names(cls, config: EncoderConfig) -> dict[str, str]:
        """transformers' name for each of our modules and bare arrays, `mlm.decoder` among them."""
        raise NotImplementedError

    @classmethod
    def head_names(cls, transformers_class: str) -> dict[str, str]:
        """What a task's head, such as that of SequenceClassification, adds to `weight_names`."""
        return {"classifier": "qa_outputs" if transformers_class == "QuestionAnswering" else "classifier"}

    @classmethod
    def multiply_adds(cls, config: EncoderConfig, tokens: int, targets: int) -> int:
        """In the matrix products of one row's forward pass, with the MLM head at `targets` positions."""
        raise NotImplementedError

    @classmethod
    def start_as_published(cls, weights: Weights, config: EncoderConfig) -> None:
        """How its authors' first weights differ from BERT's, in place."""

    @classmethod
    def start_fast(cls, weights: Weights, config: EncoderConfig) -> None:
        """What `init = "fast"` changes, in place, beside the output bias."""

    @classmethod
    def start_from_vectors(cls, weights: Weights, config: EncoderConfig) -> None:
        """The same, where the embeddings already hold something that is worth keeping."""
        cls.start_fast(weights, config)


Family = type[MaskedLanguageModel]


@functools.cache
def all_families() -> dict[str, Family]:
    modules = (importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    classes = (each for module in modules for each in vars(module).values() if isinstance(each, type))
    return {
        each.model_type: each
        for each in classes
        if issubclass(each, MaskedLanguageModel) and "model_type" in vars(each)
    }


def family_of(config: EncoderConfig | str) -> Family:
    name = config if isinstance(config, str) else config.family
    if name not in all_families():
        raise XlmindicError(f"This release has no model family '{name}'. Upgrade xlmindic.")
    return all_families()[name]


def training_defaults(family: Family, defaults: Defaults) -> dict[str, Any]:
    """Its `masking`, and the `recipe` and `pooling` of its fine-tuning, as a run has recorded them."""
    pooling = "mean" if family.mean_pooling else "first"
    today = {"masking": family.masking, "recipe": family.finetuning_recipe, "pooling": pooling}
    return defaults.table(f"family {family.model_type}", today)


def encoder_config(model: ModelConfig, vocab_size: int, sequence_length: int) -> EncoderConfig:
    """The encoder that a study's [model] table describes."""
    family = family_of(model.family)
    model = with_defaults(model, family.shape_defaults(model.hidden_size))
    keys = (key for each in all_families().values() for key in each.study_keys)
    own = {key: value for key in keys if (value := getattr(model, key)) is not None}
    if foreign := [key for key in own if key not in family.study_keys]:
        raise XlmindicError(f"{family.title} has no '{foreign[0]}'. Remove it, or change model.family.")
    return family.from_study(
        model,
        **own,
        family=model.family,
        vocab_size=vocab_size,
        embedding_size=model.embedding_size,
        output_embedding_size=model.output_embedding_size or model.hidden_size,
        hidden_size=model.hidden_size,
        layers=model.layers,
        heads=model.heads,
        ffn_size=model.ffn_size,
        max_length=model.max_length or sequence_length,
        dropout=model.dropout,
        attention_dropout=model.dropout,
    )


def with_embeddings_of_hidden_size(
    family: Family, model: ModelConfig, shape: dict[str, Any]
) -> dict[str, Any]:
    size = model.hidden_size
    if model.output_embedding_size or model.embedding_size not in (size, ModelConfig.embedding_size):
        raise XlmindicError(
            f"{family.title.split()[0]}'s embeddings have its hidden_size. Remove 'embedding_size' and "
            "'output_embedding_size'."
        )
    return shape | {"embedding_size": size}


def check_supported(
    saved: Mapping[str, Any], source: str, only_values: Mapping[str, Any], activations: Sequence[str]
) -> None:
    """A config.json with another value for one of these keys computes something that our models do not."""
    for key, only in only_values.items():
        if saved.get(key, only) != only:
            raise Unsupported(f"{source} has {key} = {saved[key]!r}. Only {only!r} is supported.")
    for key in activations:
        if saved[key] not in ACTIVATIONS:
            raise Unsupported(f"{source} has {key} = {saved[key]!r}. Supported: {', '.join(ACTIVATIONS)}.")


def stored_config(fields: Mapping[str, Any]) -> EncoderConfig:
    """A config that was written as JSON."""
    sentence = fields.get("sentence") and SentenceConfig.stored(fields["sentence"])
    return family_of(fields["family"]).config_class(**{**fields, "sentence": sentence})


@functools.cache
def model_skeleton(config: EncoderConfig, compute: Compute) -> Skeleton[MaskedLanguageModel]:
    return Skeleton(functools.partial(family_of(config), config, compute))


def count_parameters(config: EncoderConfig) -> int:
    """With the pretraining heads."""
    return sum(map(math.prod, model_skeleton(config, Compute()).shapes.values()))


def bert_weights(config: EncoderConfig, seed: int) -> Weights:
    """Drawn on the host, so that they are the same on any mesh and need no compilation."""
    random = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.full(shape, name.endswith("scale"), np.float32)
        return random.standard_normal(shape, np.float32) * np.float32(INIT_STD)

    shapes = sorted(model_skeleton(config, Compute()).shapes.items())
    shapes += config.sentence.shapes(config.hidden_size).items() if config.sentence else ()
    weights = {name: draw(name, shape) for name, shape in shapes}
    family_of(config).start_as_published(weights, config)
    return weights


def fast_weights(
    config: EncoderConfig, seed: int, unigram: np.ndarray, vectors: np.ndarray | None = None
) -> Weights:
    """For short runs, which from BERT's weights spend most of their steps learning only word frequencies.

    The output bias starts at the log of `unigram`, the tokens' probabilities, and the embeddings at
    `vectors`, where those are not 0. The architecture is unchanged.
    """
    weights = bert_weights(config, seed)
    if vectors is None:
        family_of(config).start_fast(weights, config)
    else:
        known, drawn = vectors.any(1), weights["encoder.embeddings.words"]
        drawn[known] = INIT_STD * vectors[known] + 0.03 * drawn[known]  # so that no two start alike
        family_of(config).start_from_vectors(weights, config)
    weights["mlm.bias"] = np.log(unigram + 0.01 / len(unigram))
    return {name: array.astype(np.float32) for name, array in weights.items()}
