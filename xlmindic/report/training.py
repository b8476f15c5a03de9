"""How pretraining went: loss curves beside each language's unigram entropy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from xlmindic.config.study import Arm
from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language
from xlmindic.core.words import some_of
from xlmindic.report.figures import MOST_SERIES, arm_looks, legend, only_first, panels, spread
from xlmindic.report.page import Block, Figure, Paragraph, Table
from xlmindic.stats.cautions import Caution

if TYPE_CHECKING:
    import matplotlib.figure

_MOST_PANELS = 23  # of languages


@dataclass(frozen=True)
class History:
    arm: str
    seed: int
    log: Sequence[Mapping[str, Any]]
    entropies: Mapping[str, float]  # of each language's tokens, in nats
    steps: int  # of masked language modelling
    cosines: Mapping[str, float] = field(default_factory=dict)  # with its teacher, on held-out text

    def mask_losses(self, code: str) -> dict[int, float]:
        scored = {record["step"]: record["held_out"][code] for record in self.log if "held_out" in record}
        return {step: own["mask_loss"] for step, own in scored.items() if own["mask_loss"] is not None}

    def final_loss(self, code: str) -> float | None:
        """None where the log lacks its last line."""
        return self.mask_losses(code).get(self.steps)


def training_blocks(histories: Sequence[History]) -> list[Block]:
    if not (trained := [history for history in histories if history.log]):
        is_lost = any(history.steps for history in histories)
        absent = "The logs of pretraining are lost." if is_lost else "No arm was pretrained in this study."
        return distillation_tables(histories) or [Paragraph(absent)]
    caption = (
        "The training loss, and each language's held-out loss at [MASK] positions, in nats. "
        "A dotted line is the unigram entropy: a curve above it has learnt no more than how frequent "
        "each token is. Losses depend on the tokenizer, so they do not rank the arms."
    )
    arms, codes = list(dict.fromkeys(history.arm for history in trained)), _by_progress(trained)
    caption += only_first(MOST_SERIES, len(arms), "arms")
    if len(codes) > _MOST_PANELS:
        caption += (
            f" Of the {len(codes):,} languages, {_MOST_PANELS} are drawn, at even steps from the furthest "
        )
        caption += "below its entropy to the least."
    codes = spread(codes, _MOST_PANELS) if len(codes) > _MOST_PANELS else sorted(codes)
    drawn = [history for history in trained if history.arm in arms[:MOST_SERIES]]
    figure = Figure("loss", caption, partial(_loss_figure, drawn, codes))
    return [figure, final_losses(trained), *distillation_tables(histories)]


def distillation_tables(histories: Sequence[History]) -> list[Block]:
    """None where no arm was distilled."""
    arms = group_by((each for each in histories if each.cosines), lambda history: history.arm)

    def cell(models: Sequence[History], code: str) -> str:
        values = [model.cosines[code] for model in models if code in model.cosines]
        return f"{sum(values) / len(values):.3f}" if values else "–"

    codes = sorted({code for history in histories for code in history.cosines})
    rows = [[code, *(cell(models, code) for models in arms.values())] for code in codes]
    caption = "The cosine of a student's vectors with those that it was to learn, on held-out sentences"
    return [Table(caption, ["language", *arms], rows)] if rows else []


def _by_progress(histories: Sequence[History]) -> list[str]:
    """Languages by how far below their entropy they end, in the first model that has them."""
    gaps = {
        code: (history.final_loss(code) or entropy) - entropy
        for history in reversed(histories)
        for code, entropy in history.entropies.items()
    }
    return sorted(gaps, key=gaps.__getitem__)


def final_losses(histories: Sequence[History]) -> Table:
    codes = sorted({code for history in histories for code in history.entropies})
    arms = group_by(histories, lambda history: history.arm)

    def cell(models: Sequence[History], code: str) -> str:
        ends = [model.final_loss(code) for model in models if code in model.entropies]
        if not (losses := [loss for loss in ends if loss is not None]):
            return "–"
        lowest, highest = f"{min(losses):.2f}", f"{max(losses):.2f}"
        shown = lowest if lowest == highest else f"{lowest} to {highest}"
        lost = f", {len(losses)} of {len(models)} models" * (len(losses) < len(models))
        first = models[0].mask_losses(code).get(0)
        return (
            "" if first is None else f"{first:.2f} → "
        ) + f"{shown} ({models[0].entropies[code]:.2f}){lost}"

    return Table(
        "Final held-out loss at [MASK] positions (and unigram entropy)"
        + ", from an arm's best model to its worst" * (len(arms) < len(histories))
        + ". Before an arrow is the loss of the starting model"
        * any(record["step"] == 0 for each in histories for record in each.log[:1]),
        ["language", *arms],
        [[code, *(cell(models, code) for models in arms.values())] for code in codes],
    )


def entropy_warnings(histories: Sequence[History]) -> list[Paragraph]:
    stuck: dict[str, set[str]] = {}
    for history in histories:
        for code, entropy in history.entropies.items():
            if (loss := history.final_loss(code)) is not None and loss >= entropy:
                stuck.setdefault(history.arm, set()).add(code)
    languages, found = {history.arm: len(history.entropies) for history in histories}, []
    for arm, codes in stuck.items():
        text = (
            f"{arm} did not get below the unigram entropy in {some_of(sorted(codes))}: it has not shown "
            "that it uses context there. Train longer, or on more text, before trusting its results."
        )
        subject, is_grave = "Pretraining has not learnt to use context", len(codes) == languages[arm]
        found.append(Paragraph(Caution(text, subject, [arm], is_grave=is_grave), "warning"))
    return found


def _loss_figure(histories: Sequence[History], codes: Sequence[str]) -> "matplotlib.figure.Figure":
    from matplotlib.ticker import EngFormatter

    arms = list(dict.fromkeys(history.arm for history in histories))
    looks = arm_looks(arms)
    figure, (training, *axes) = panels(len(codes) + 1, 4, (2.3, 2.1), share_x=True)
    for history in histories:
        style = looks[history.arm]
        losses = {record["step"]: record["mlm_loss"] for record in history.log if record["step"]}
        training.plot(list(losses), list(losses.values()), color=style["color"], linewidth=1)
        for code, axis in zip(codes, axes, strict=True):
            if code in history.entropies:
                held_out = history.mask_losses(code)
                look: dict[str, Any] = {"markersize": 3, "markevery": max(len(held_out) // 8, 1), **style}
                axis.plot(list(held_out), list(held_out.values()), **look)
                axis.axhline(history.entropies[code], color=style["color"], linestyle=":", linewidth=1.2)
                axis.set_title(find_language(code).name)
    training.set(title="Training", ylabel="loss")
    training.xaxis.set_major_formatter(EngFormatter(sep=""))
    training.set_xlim(left=0)
    for axis in [training, *axes][-4:]:
        axis.set_xlabel("step")
    legend(figure, [(arm, style | {"markersize": 3}) for arm, style in looks.items()])
    return figure


def arms_table(arms: Mapping[str, tuple[Arm, Mapping[str, Any]]]) -> Table:
    """From each arm's settings, and the record of its first model."""
    rows = [
        [name, _reads(arm), _origin(arm, model["config"]["family"])]
        + [f"{n:,}" for n in (model["parameters"], model["config"]["vocab_size"], arm.steps)]
        + [_batch(arm), str(arm.pretrain_seeds)]
        + [f"{model['devices']}, {model['precision']}"]
        for name, (arm, model) in arms.items()
    ]
    columns = ["arm", "scheme", "model", "parameters", "vocabulary", "steps", "batch", "seeds", "trained on"]
    return Table("The arms", columns, rows)


def _reads(arm: Arm) -> str:
    if not arm.signal:
        remedies = f"; romanised text by {' and '.join(arm.remedies)}" if arm.remedies else ""
        return (" + ".join(arm.scheme) or "as written") + remedies
    second = f"{arm.signal.probability:.0%} {' + '.join(arm.signal.scheme)} in pretraining"
    return f"as written; {second}" + ", with pairs" * bool(arm.signal.contrastive_weight)


def _batch(arm: Arm) -> str:
    phases: list[Any] = [arm.pretrain] * bool(arm.mlm_steps or not arm.distil) + [arm.distil] * bool(
        arm.distil
    )
    return ", ".join(f"{each.batch_size} × {each.sequence_length}" for each in phases)


def _origin(arm: Arm, family: str) -> str:
    changes = {"trimmed": "trim", "extended": "extend", "with a new vocabulary": "replace"}
    parts = [(arm.model.start_from or family) + " + TransMI" * bool(arm.model.transmi)]
    parts += [name for name, key in changes.items() if getattr(arm.vocabulary, key, None)]
    return ", ".join([*parts, *([f"distilled from {arm.distil.teacher}"] if arm.distil else [])])
