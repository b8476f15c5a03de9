"""How often real models of one arm get a verdict against one another, which is always a false one.

It pretrains many seeds of the built-in study's one-script arm, and sets disjoint groups of them against each
other, on their scores and on their geometry.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import xlmindic
from xlmindic.geometry.equality import ALIGNMENT, alignment_gaps, arm_means
from xlmindic.geometry.result import Geometry
from xlmindic.report.terminal import print_table
from xlmindic.stats.comparison import compare
from xlmindic.stats.contrast import UNDETECTED
from xlmindic.stats.scores import read_scores

MOST_FALSE = 0.07


def trial(scores, geometries, groups):
    """Whether each of the two questions gets a verdict, and whether its interval covers 0."""
    side = {seed: name for name, own in zip("ab", groups.tolist(), strict=True) for seed in own}
    named = [dataclasses.replace(s, arm=side[s.pretrain_seed]) for s in scores if s.pretrain_seed in side]
    [mean] = compare(named, "a").means
    baseline, arm = arm_means(
        [dataclasses.replace(geometries[seed], name=name) for seed, name in side.items()]
    )
    [(gap, outcome)] = alignment_gaps([arm], baseline)
    intervals = mean.contrast.interval, gap.interval()
    verdicts = mean.contrast.is_significant, outcome != UNDETECTED
    return [(verdict, low <= 0 <= high) for verdict, (low, high) in zip(verdicts, intervals, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=12)
    parser.add_argument("--group", type=int, default=3)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--set", action="append", default=[], help="a key of the study")
    parser.add_argument("--out", type=Path, help="a run folder to keep, or to reuse")
    options = parser.parse_args()
    keys = ["arms={uniscript={scheme='iso15919'}}", f"pretrain_seeds={options.models}", "floors=[]"]
    with tempfile.TemporaryDirectory() as scratch:
        out = options.out or Path(scratch) / "run"
        xlmindic.run_study(out=out, overrides=[*keys, "tasks.names.seeds=3", *options.set], until="geometry")
        scores = read_scores([out / "scores.csv"])
        stored = [
            Geometry.load(next(out.glob(f"uniscript/{seed}/geometry/*"))) for seed in range(options.models)
        ]
    geometries = [
        dataclasses.replace(each, measures={ALIGNMENT: each.measures[ALIGNMENT]}) for each in stored
    ]
    random = np.random.default_rng(0)
    draws = (
        random.permutation(options.models)[: 2 * options.group].reshape(2, -1) for _ in range(options.trials)
    )
    rates = dict(
        zip(
            ("scores", "geometry"),
            np.mean([trial(scores, geometries, d) for d in draws], 0).tolist(),
            strict=True,
        )
    )
    rows = [[name, *(f"{rate:.1%}" for rate in own)] for name, own in rates.items()]
    print_table(
        f"{options.group} against {options.group}, of {options.models} models",
        ["on", "verdicts", "intervals that cover 0"],
        rows,
    )
    print(
        json.dumps(
            {name: dict(zip(("verdicts", "covered"), own, strict=True)) for name, own in rates.items()}
        )
    )
    if max(verdicts for verdicts, _ in rates.values()) > MOST_FALSE:
        sys.exit(f"error: over {MOST_FALSE:.0%} of the comparisons got a verdict.")


if __name__ == "__main__":
    main()
