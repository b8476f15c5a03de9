"""What models lose on the views of their test sets."""

from collections.abc import Sequence

from xlmindic.report.page import Block, Paragraph, Table
from xlmindic.report.tables import FLOOR_NAMES, NOTHING, points
from xlmindic.stats.views import Loss

_DRAWN = (
    "Drawn spellings are not people's. They flatter a remedy that draws from the same romanisation, or "
    "restores with it, so test on people's own text before you publish."
)
_UNPAIRED = "A view marked * has other examples than the test set, so its loss is not paired."


def loss_blocks(losses: Sequence[Loss]) -> list[Block]:
    if not losses:
        return []
    floors = [name for name in FLOOR_NAMES if any(name in each.floors for each in losses)]
    compares = any(each.recovered is not None for each in losses)
    rows = []
    for each in losses:
        view = each.view
        shown = (each.as_written, each.score, each.loss, *(each.interval or (None, None)), each.chance)
        written, score, loss, low, high, chance = (points(value, each.metric, digits=1) for value in shown)
        rows.append([each.arm, view.title + "*" * (not view.is_paired), view.language, each.metric])
        rows[-1] += [written, score, loss, f"{low} to {high}" if each.interval else NOTHING, chance]
        rows[-1] += [points(each.floors.get(name), each.metric, digits=1) for name in floors]
        rows[-1] += [NOTHING if each.recovered is None else f"{each.recovered:z.0%}"] * compares
    columns = ["arm", "view", "language", "metric", "as written", "in the view", "loss", "95% interval"]
    columns += ["majority or chance", *map(FLOOR_NAMES.__getitem__, floors), *["won back"] * compares]
    notes = [_DRAWN] * any(each.view.is_drawn for each in losses)
    notes += [_UNPAIRED] * (not all(each.view.is_paired for each in losses))
    table = Table("What each model loses on a view of the test set, in points", columns, rows)
    return [table, *(Paragraph(note, "note") for note in notes)]
