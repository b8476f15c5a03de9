"""An encoder from the Hub, or from a folder that transformers saved."""

import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import xxhash

from xlmindic.config.training import ModelConfig
from xlmindic.core import progress
from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.errors import Unsupported, XlmindicError
from xlmindic.hub import weights
from xlmindic.hub.files import find_file, read_settings, read_tensors, weight_files
from xlmindic.hub.integrity import check_export
from xlmindic.hub.sentence_modules import read_sentence
from xlmindic.hub.tokenizers import HubTokenizer, load_tokenizer
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import all_families, family_of
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import SENTENCE, SentenceConfig
from xlmindic.text.normaliser import NORMALISER_VERSION

KIND_KEY = "xlmindic_kind"  # in config.json: two kinds of task may share a class
_LARGEST_SIZE, _MOST_LAYERS = 10**8, 1000


@dataclass(frozen=True)
class Head:
    """What fine-tuning added. Its weights are among the model's."""

    transformers_class: str  # what follows `For` in the name of that class
    pipeline: str | None  # transformers' task, if it has one for this head
    labels: Sequence[str]
    dropout: float
    max_length: int
    pooling: str = "first"
    kind: str | None = None  # of task, if it was fine-tuned here
    reads_two_texts: bool = False


def load_config(source: str) -> EncoderConfig:
    saved, families = _saved_config(source), all_families()
    if (name := str(saved.get("model_type"))) not in families:
        pretrained = get_args(get_type_hints(ModelConfig)["family"])
        *most, last = (families[each].title for each in dict.fromkeys([*pretrained, *families]))
        raise Unsupported(
            f"{source} has the architecture '{name}'. Supported: {', '.join(most)} and {last}. "
            "`xlmindic geometry` takes any other too."
        )
    if saved.get("is_causal"):
        raise Unsupported(f"{source} has is_causal = true, so it is no encoder. Only `geometry` takes it.")
    import transformers

    # A config.json leaves out some of the keys that have their family's default.
    family, defaults = families[name], transformers.AutoConfig.for_model(name).to_dict()
    for key, usual in family.to_transformers(family.from_transformers(defaults, source)).items():
        if key in family.derived_keys:
            defaults.pop(key, None)
        else:
            value = saved.get(key, usual)
            if not (key.endswith("layers") and value == 0):  # a student may have none
                _check_like(usual, value, f"{source}: {key} in config.json")
    config = family.from_transformers(defaults | saved, source)
    if config.hidden_size % config.heads or config.layers > _MOST_LAYERS:
        raise XlmindicError(
            f"{source}: config.json has {config.layers:,} layers of {config.heads:,} heads in a width of "
            f"{config.hidden_size:,}, which cannot be built. Correct it."
        )
    return config


def _check_like(usual: Any, value: Any, subject: str) -> None:
    """A config's whole numbers are sizes, and its other numbers are rates."""
    if type(usual) is int and usual:
        wanted = f"a whole number from 1 to {_LARGEST_SIZE:,}"
        fits = type(value) is int and 1 <= value <= _LARGEST_SIZE
    elif type(usual) in (int, float):
        wanted, fits = "a number from 0 to 1", type(value) in (int, float) and 0 <= value <= 1
    else:
        wanted, fits = f"a value such as {json.dumps(usual)}", type(value) is type(usual)
    if not fits:
        raise XlmindicError(f"{subject} is {json.dumps(value)[:60]}. It must be {wanted}.")


def _saved_config(source: str) -> dict[str, Any]:
    if find_file(source, "config.json") is None:
        raise XlmindicError(
            f"{source} has no config.json. Name a Hub model, a transformers folder or RUN/ARM."
        )
    return read_settings(source, "config.json")


def load_encoder(
    source: str, schemes: Sequence[str] = (), normaliser: int = NORMALISER_VERSION, modules: bool = True
) -> Pretrained:
    """`schemes` put a transliteration in front of the model's own tokenizer.

    Without `modules`, a sentence encoder is read as the plain encoder that it holds.
    """
    check_export(source)
    config = load_config(source)
    tokenizer = load_tokenizer(source, schemes, normaliser, modules)
    _check_fit(tokenizer, config, source)
    sentence, own = _sentence(source, config)[:2] if modules else (None, {})
    config, files = replace(config, sentence=sentence), weight_files(source)
    digests = [*map(file_digest, files), *map(checksum, own.values())]
    return Pretrained(
        name="+".join([source, *schemes]),
        config=config,
        tokenizer=tokenizer,
        identity=fingerprint([config.identity, tokenizer.identity, digests]),
        read_weights=lambda: weights.from_transformers(read_tensors(files), config, source) | own,
    )


def _sentence(source: str, config: EncoderConfig) -> tuple[SentenceConfig | None, Weights, Weights]:
    """With its modules' weights, and a classifier's. An export of ours has that as its last module."""
    sentence, own = read_sentence(source, config.hidden_size, config.max_length)
    if sentence and sentence.pooling == "last":
        raise Unsupported(f"{source} takes its last token for a text's vector. Only `geometry` does that.")
    if not (sentence and _saved_config(source).get(KIND_KEY)):
        return sentence, own, {}
    *modules, _ = sentence.modules
    kernel, bias = (own.pop(f"{SENTENCE}.{len(modules)}.{leaf}") for leaf in ("kernel", "bias"))
    sentence = replace(sentence, modules=tuple(modules))
    return sentence, own, {"classifier.kernel": kernel / sentence.classifier_scale, "classifier.bias": bias}


def _check_fit(tokenizer: HubTokenizer, config: EncoderConfig, source: str) -> None:
    special, rows = tokenizer.special, config.vocab_size
    if min(special.cls, special.sep) < 0:
        raise XlmindicError(
            f"The tokenizer of {source} names no cls_token or sep_token. Add them to its config."
        )
    # Text never gives the other special tokens, and some checkpoints list more than they have rows for.
    added = tokenizer.backend.get_added_tokens_decoder()
    unused = {number for number, token in added.items() if token.special} - {
        special.cls,
        special.sep,
        special.unk,
    }
    sizes = (
        f"The tokenizer of {source} has {tokenizer.vocab_size:,} pieces, and its model {rows:,} embeddings"
    )
    if set(range(rows, tokenizer.vocab_size)) - unused:
        raise XlmindicError(f"{sizes}. Put the tokenizer that the model was trained with in its place.")
    if 2 * tokenizer.vocab_size < rows:
        progress.warn(f"{sizes}. Check that the two belong together.")


def load_head(source: str) -> tuple[Head, Weights] | None:
    """What fine-tuning added to the encoder, if it has a classifier. Its kind of task knows the pipeline."""
    saved = _saved_config(source)

    def given(key: str, usual: Any) -> Any:
        value = usual if saved.get(key) is None else saved[key]
        _check_like(usual, value, f"{source}: {key} in config.json")
        return value

    name = str((given("architectures", []) or [""])[0]).partition("For")[2]
    sentence, _, added = _sentence(source, config := load_config(source))
    if added:
        name = "SequenceClassification"
    elif name in ("", "MaskedLM", "PreTraining"):
        return None
    else:
        tensors, sentence = read_tensors(weight_files(source)), None
        if not any(each.startswith(("classifier.", "qa_outputs.")) for each in tensors):
            return None
        added = weights.head_from_transformers(tensors, config, name, source)
    classes, named = len(added["classifier.bias"]), given("id2label", {})
    # A head with one output scores a candidate, and has no labels.
    labels = (
        tuple(named.get(str(number), f"LABEL_{number}") for number in range(classes)) if classes > 1 else ()
    )
    length = read_settings(source, "tokenizer_config.json").get("model_max_length") or config.max_length
    if type(length) not in (int, float) or not length > 2:
        raise XlmindicError(f"{source}: model_max_length in tokenizer_config.json is no length. Remove it.")
    family = family_of(config)
    dropout = given(family.classifier_dropout_key, float(config.dropout))
    is_mean = family.mean_pooling and family.mean_pooling.items() <= saved.items()
    pooling = SENTENCE if sentence else "mean" if is_mean else "first"
    length, kind = int(min(length, config.max_length)), given(KIND_KEY, "") or None
    return Head(name, None, labels, dropout, length, pooling, kind), added


def file_digest(path: Path) -> str:
    """Arms that start from one encoder hash its weights once. A file that was rewritten is hashed again."""
    stat = path.stat()
    return _hash_file(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@functools.lru_cache
def _hash_file(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]
