"""Our weights' names and layout to transformers', and back."""

import re
from collections.abc import Mapping

import numpy as np

from xlmindic.core.errors import XlmindicError
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import family_of, model_skeleton
from xlmindic.models.pretrained import Weights

_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}
# Buffers, and heads that pretraining or fine-tuning here makes anew.
_NOT_NEEDED = re.compile(
    r".*embeddings\.(position|token_type)_ids|(cls\.seq_relationship|classifier|qa_outputs)\..*"
)


def _their_name(ours: str, parts: Mapping[str, str]) -> str:
    module, _, leaf = ours.rpartition(".")
    return parts[ours] if ours in parts else f"{parts[module]}.{_LEAVES[leaf]}"


def to_transformers(
    weights: Weights, config: EncoderConfig, transformers_class: str | None = None
) -> dict[str, np.ndarray]:
    """A state dict, with tied weights once. A task's head is named too, by default as a classifier's."""
    family = family_of(config)
    usual = "SequenceClassification" if "pooler.kernel" in weights else "TokenClassification"
    parts = family.weight_names(config) | family.head_names(transformers_class or usual)
    tensors = {_their_name(name, parts): _transposed(name, array) for name, array in weights.items()}
    if "mlm.decoder" in weights:
        # An untied decoder reads a bias of its own.
        tensors[parts["mlm.decoder"].removesuffix("weight") + "bias"] = np.array(weights["mlm.bias"])
    return tensors


def from_transformers(tensors: Mapping[str, np.ndarray], config: EncoderConfig, source: str) -> Weights:
    """Every tensor is used, or is known not to be needed; otherwise this refuses."""
    family = family_of(config)
    parts, shapes = family.weight_names(config), dict(model_skeleton(config, Compute()).shapes)
    if "pooler" in parts:
        shapes |= {"pooler.kernel": (config.hidden_size,) * 2, "pooler.bias": (config.hidden_size,)}
    left = _with_current_names(tensors, parts, family.body)
    decoder = parts["mlm.decoder"]
    if (decoder_bias := left.pop(decoder.removesuffix("weight") + "bias", None)) is not None:
        left[parts["mlm.bias"]] = decoder_bias
    copy = left.pop(decoder, None) if config.tied_decoder else None
    if copy is not None:  # safetensors keeps either name of a tied weight
        left.setdefault(parts["encoder.embeddings.words"], copy)
    weights: Weights = {}
    missing = {}
    for name, shape in shapes.items():
        theirs = _their_name(name, parts)
        if theirs not in left:
            missing[name] = theirs
            continue
        weights[name] = _transposed(name, array := left.pop(theirs))
        if weights[name].shape != shape:
            raise XlmindicError(
                f"{source}: {theirs} has shape {array.shape}, which config.json does not give."
            )
    present = {"encoder"} | {name.split(".")[0] for name in weights}
    if lacking := [theirs for name, theirs in missing.items() if name.split(".")[0] in present]:
        raise XlmindicError(f"{source} lacks {_some(lacking)}. Check that the checkpoint is whole.")
    unread = () if "pooler" in parts else (f"{family.body}.pooler.",)
    if unknown := [name for name in left if not (_NOT_NEEDED.fullmatch(name) or name.startswith(unread))]:
        raise XlmindicError(
            f"{source} holds {_some(unknown)}, for which its config.json has no place. "
            "Check that the two belong together."
        )
    if copy is not None and not np.array_equal(copy, weights["encoder.embeddings.words"]):
        raise XlmindicError(
            f"{source}: {decoder} differs from the word embeddings, which config.json says it is tied to. "
            'Set "tie_word_embeddings": false there.'
        )
    return weights


def head_from_transformers(
    tensors: Mapping[str, np.ndarray], config: EncoderConfig, transformers_class: str, source: str
) -> Weights:
    """A task's `classifier.*`, and what the family puts before it."""
    family = family_of(config)
    parts = family.weight_names(config) | family.head_names(transformers_class)
    before = family.head_shapes(
        config, pools=transformers_class not in ("TokenClassification", "QuestionAnswering")
    )
    needed = ["classifier.kernel", "classifier.bias", *before]
    names = {ours: _their_name(ours, parts) for ours in needed}
    if lacking := [theirs for theirs in names.values() if theirs not in tensors]:
        raise XlmindicError(f"{source} lacks {_some(lacking)}. Check that the checkpoint is whole.")
    return {ours: _transposed(ours, tensors[theirs]) for ours, theirs in names.items()}


def _transposed(ours: str, array: np.ndarray) -> np.ndarray:
    """From either layout to the other: PyTorch keeps a dense layer's outputs first."""
    return np.ascontiguousarray(array.T if ours.endswith("kernel") else array, np.float32)


def _with_current_names(
    tensors: Mapping[str, np.ndarray], parts: Mapping[str, str], body: str
) -> dict[str, np.ndarray]:
    """Old checkpoints name a norm's weights gamma and beta, and a bare encoder has no prefix."""
    in_body = {"pooler"} | {name.split(".")[1] for name in parts.values() if name.startswith(f"{body}.")}
    renamed = {}
    for old, array in tensors.items():
        name = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", old))
        renamed[f"{body}.{name}" if name.split(".")[0] in in_body else name] = array
    return renamed


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more weights" if len(names) > 1 else "")
