"""Keys that would have no effect. One that is ignored in silence passes for part of the experiment."""

from collections.abc import Mapping
from typing import Any

from xlmindic.config.study import Arm, Study
from xlmindic.config.training import PretrainConfig
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError

_CONTRASTIVE = ("pairs", "pair_length")
_SAMPLE = ("temperature", "sample_characters")  # of [tokenizer]


def are_refused(defaults: Defaults) -> bool:
    """A run that began with such keys goes on."""
    return defaults.get("idle keys are refused", True)


def refuse_idle_keys(table: Mapping[str, Any], study: Study, source: str) -> None:
    """`table` has the keys that the user wrote. A key must have an effect on some arm that it is set for."""
    places = {
        arm: (name, in_file) for name, size in study.sizes.items() for arm, in_file in size.arms.items()
    }
    idle: dict[str, list[str | None]] = {}
    for name, arm in study.arms.items():
        size, in_file = places.get(name, (None, name))
        layers = {"": table, f"sizes.{size}.": table.get("sizes", {}).get(size, {})}
        layers[f"arms.{in_file}."] = table.get("arms", {}).get(in_file, {})
        winners = {
            (part, key): f"{prefix}{part}.{key}"
            for prefix, layer in layers.items()
            for part in ("tokenizer", "model", "pretrain", "signal", "vocabulary", "distil")
            for key in layer.get(part, ())
        }
        for (part, key), written in winners.items():
            idle.setdefault(written, []).append(_why_idle(arm, part, key))
    for written, reasons in idle.items():
        if all(reasons):
            raise XlmindicError(f"{source}: {written} has no effect, as {reasons[0]}. Remove it.")


def _why_idle(arm: Arm, part: str, key: str) -> str | None:
    vocabulary, distil = arm.vocabulary, arm.distil
    own = ("start_from", "transmi", *_SAMPLE * bool(vocabulary))
    if arm.model.start_from and part in ("tokenizer", "model") and key not in own:
        return "model.start_from brings its own tokenizer, shape and weights"
    if part == "pretrain" and not arm.pretrain.steps and key not in _shared_with_other_phases(arm):
        return "pretrain.steps is 0"
    if (part, key) == ("model", "init") and not arm.pretrain.steps:
        return "pretrain.steps is 0"
    if part == "vocabulary" and vocabulary:
        needs = {"keep_per_script": vocabulary.trim, "init": vocabulary.learns_pieces}
        if not (needs | {"learning_rate": vocabulary.steps}).get(key, True):
            return "no other key of [vocabulary] asks for what it sets"
    if part == "distil" and key.startswith("parallel_") and distil and not distil.parallel:
        return "there is no distil.parallel"
    if part == "signal" and key in _CONTRASTIVE and arm.signal and not arm.signal.contrastive_weight:
        return "signal.contrastive_weight is 0"
    return None


def _shared_with_other_phases(arm: Arm) -> list[str]:
    """Of [pretrain]. An encoder that is not trained still has its corpus counted in rows."""
    keys = ["steps", *["sequence_length"] * arm.has_corpus]
    keys += (*PretrainConfig.CHANGE_NO_RESULT, "precision", "clip_norm", "epsilon", "beta2") * bool(arm.steps)
    return keys + ["batch_size", "temperature", "masking", "mask_rate"] * bool(arm.mlm_steps)
