"""Keys that would have no effect. One that is ignored in silence passes for part of the experiment."""

from collections.abc import Mapping
from typing import Any

from xlmindic.config.study import Arm, Study
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError

_CONTRASTIVE = ("pairs", "pair_length")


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
            for part in ("tokenizer", "model", "pretrain", "signal")
            for key in layer.get(part, ())
        }
        for (part, key), written in winners.items():
            idle.setdefault(written, []).append(_why_idle(arm, part, key))
    for written, reasons in idle.items():
        if all(reasons):
            raise XlmindicError(f"{source}: {written} has no effect, as {reasons[0]}. Remove it.")


def _why_idle(arm: Arm, part: str, key: str) -> str | None:
    if arm.model.start_from and part in ("tokenizer", "model") and key not in ("start_from", "transmi"):
        return "model.start_from brings its own tokenizer, shape and weights"
    # An encoder that is not trained still has its corpus counted in rows.
    if (
        part == "pretrain"
        and not arm.pretrain.steps
        and key not in ("steps", *["sequence_length"] * arm.has_corpus)
    ):
        return "pretrain.steps is 0"
    if part == "signal" and key in _CONTRASTIVE and arm.signal and not arm.signal.contrastive_weight:
        return "signal.contrastive_weight is 0"
    return None
