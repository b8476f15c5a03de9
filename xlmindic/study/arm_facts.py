"""What stands beside an arm's scores: its size, its cost, its tokens to a word, and its alignment."""

import statistics
from collections.abc import Sequence

import numpy as np

from xlmindic.geometry.result import Geometry
from xlmindic.models.families import family_of, stored_config
from xlmindic.report.summary import ArmFacts
from xlmindic.study.arm import ArmInputs
from xlmindic.tokenizer.fertility import measure

_EXAMPLES = 200  # of each language
_LENGTH = 64  # tokens, at which attention's share of the cost is taken


def arm_facts(arm: ArmInputs, geometries: Sequence[Geometry]) -> ArmFacts:
    """The cost is counted and not timed, so that a report is the same on any machine."""
    record, fertility, cost = arm.folders[0].finished.read(), _fertility(arm), None
    if fertility:
        config = stored_config(record["config"])
        cost = 2e-6 * family_of(config).multiply_adds(config, _LENGTH, 0) / _LENGTH * fertility
    found = [_retrieval(each) for each in geometries if each.name == arm.name]
    return ArmFacts(record["parameters"], cost, fertility, statistics.fmean(found) if found else None)


def _fertility(arm: ArmInputs) -> float | None:
    """The mean over languages, on the text of the tasks' test sets."""
    texts: dict[str, list[str]] = {}
    for task in arm.tasks:
        for code in (code for code in task.languages() if code not in task.views):
            texts.setdefault(code, []).extend(each.text for each in task.splits[code]["test"][:_EXAMPLES])
    tokenizer = arm.model_tokenizer
    own = [measure(tokenizer, {code: lines}).languages[code].fertility for code, lines in texts.items()]
    return statistics.fmean(own) if own else None


def _retrieval(geometry: Geometry) -> float:
    """At its last layer, over all pairs of languages."""
    values = np.asarray(geometry.measures["retrieval"].value[-1])
    return float(values[~np.eye(len(values), dtype=bool)].mean())
