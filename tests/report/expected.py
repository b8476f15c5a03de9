"""What a report should say of scores and of geometry, computed with pandas, NumPy and SciPy alone."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

NAMES = {"bn": "Bengali", "de": "German", "en": "English", "fr": "French", "gu": "Gujarati", "hi": "Hindi"}
METRICS = {"retrieval": "Retrieval", "cka_debiased": "Debiased CKA", "cosine_centred": "Centred cosine"}
METRICS |= {"cka": "CKA", "cosine": "Cosine", "gamma": "Γ", "phi": "Φ", "anisotropy": "Anisotropy"}
HEADLINES = ("retrieval", "cka_debiased", "phi")


def tested(ours, theirs):
    """δ, its interval and its p, from each arm's [runs, examples] in percent."""
    parts = np.array([x.mean(1).var(ddof=1) / len(x) for x in (ours, theirs)])
    freedom = parts.sum() ** 2 / (parts**2).sum() * (len(ours) - 1) if parts.sum() > 1e-20 else 1
    gaps = ours.mean(0) - theirs.mean(0)
    return gaps.mean(), [(parts.sum(), freedom), (stats.sem(gaps) ** 2, len(gaps) - 1)]


def decided(delta, parts, pseudo):
    """`pseudo` is the variance of half an example each way."""
    parts = [parts[0], (parts[1][0] + pseudo, parts[1][1])]

    def half(alpha):
        return sum(stats.t.isf(alpha / 2, freedom) ** 2 * variance for variance, freedom in parts) ** 0.5

    p = optimize.brentq(lambda alpha: half(alpha) - abs(delta), 1e-12, 1) if abs(delta) > 1e-9 else 1
    return [delta - half(0.05), delta + half(0.05)], p


def spread(values):
    return [values.mean(), values.std(ddof=1)]


def in_percent(answers, arm, baseline):
    """The two arms' [languages, runs, examples]. The test sets are translations."""
    by_arm = answers.sort_values(["language", "seed", "index"]).groupby("arm")
    shape = (answers.language.nunique(), answers.seed.nunique(), -1)
    return (100.0 * by_arm.get_group(name).value.to_numpy().reshape(shape) for name in (arm, baseline))


def means_rows(answers, arm, baseline):
    """`answers` has whether each prediction is right. The study is too small to show a difference."""
    (all_ours, all_theirs), codes = in_percent(answers, arm, baseline), sorted(set(answers.language))
    row = {"task": answers.task.iloc[0], "languages": f"all ({' '.join(codes)})", "metric": "accuracy"}
    ours, theirs = all_ours.mean(0), all_theirs.mean(0)
    delta, parts = tested(ours, theirs)
    interval, p = decided(delta, parts, (100 / ours.shape[1]) ** 2 / len(codes))
    row |= {"arm": arm, "baseline's score": spread(theirs.mean(1)), "score": spread(ours.mean(1)), "δ": delta}
    return [row | {"interval": interval, "p (Holm)": p, "outcome": "no detectable difference"}]


def _test_row(task, code, names, ours, theirs, interval):
    u, p = stats.mannwhitneyu(ours, theirs, method="asymptotic")
    p = 1 if np.isnan(p) else p
    r = stats.norm.isf(p / 2) / (2 * len(ours)) ** 0.5
    row = {"task": task, "language": code, "metric": "accuracy", "n": [len(theirs), len(ours)]}
    row |= {names[1]: spread(theirs), names[0]: spread(ours), "δ": ours.mean() - theirs.mean()}
    row |= {"95% interval": interval, "p": p, "p (Holm)": "-", "ρ": u / len(ours) / len(theirs), "r": r}
    return row | {"effect": "large" if r > 0.5 else "medium" if r > 0.3 else "small", "outcome": "not tested"}


def tests_rows(answers, arm, baseline):
    rows = []
    for code, *sides in zip(sorted(set(answers.language)), *in_percent(answers, arm, baseline), strict=True):
        interval, _ = decided(*tested(*sides), (100 / sides[0].shape[1]) ** 2)
        ours, theirs = (side.mean(1).round(9) for side in sides)
        rows.append(_test_row(answers.task.iloc[0], code, (arm, baseline), ours, theirs, interval))
    return rows


def sheet_rows(scores, arm, baseline):
    """The tests and the mean of one task that has no examples, and whose mean differs: Welch's, by SciPy."""
    wide, codes = (
        100 * scores.pivot(index=["arm", "seed"], columns="language", values="value"),
        scores.language.unique(),
    )
    (ours, theirs), task = (wide.loc[name, codes] for name in (arm, baseline)), scores.task[0]
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    whole = stats.ttest_ind(ours.mean(axis=1), theirs.mean(axis=1), equal_var=False)
    rows = []
    for code, p, *interval in zip(codes, welch.pvalue, *welch.confidence_interval(), strict=True):
        row = _test_row(task, code, (arm, baseline), ours[code], theirs[code], interval)
        steps = [(len(codes) - at) * each for at, each in enumerate(sorted(welch.pvalue)) if each <= p]
        row["p (Holm)"] = min(max(whole.pvalue, *steps), 1)
        way = "ahead" if row["δ"] > 0 else "behind"
        rows.append(row | {"outcome": way if row["p (Holm)"] < 0.05 else "no detectable difference"})
    mean = {"task": task, "languages": f"all ({' '.join(codes)})", "metric": "accuracy", "arm": arm}
    mean |= {"baseline's score": spread(theirs.mean(axis=1)), "score": spread(ours.mean(axis=1))}
    mean |= {"δ": (ours - theirs).to_numpy().mean(), "interval": list(whole.confidence_interval())}
    return rows, mean | {"p (Holm)": whole.pvalue, "outcome": "ahead"}


def paper_rows(tests, arm, baseline):
    """Tables 2 and 7, of one task."""

    def line(label, column, *average):
        cells = {"task": f"{tests[0]['task']}, accuracy", "row": label}
        return (
            cells
            | {row["language"]: row[column] for row in tests}
            | dict(zip(["average"], average, strict=False))
        )

    scores = [line(name, name, np.mean([row[name][0] for row in tests])) for name in (baseline, arm)]
    scores.append(line("δ", "δ", np.mean([row["δ"] for row in tests])))
    scores += [line(name, name, "-") for name in ("95% interval", "p", "p (Holm)")]
    return {"table2": scores, "table7": [line(f"{arm} {name}", name) for name in ("ρ", "r", "effect")]}


class Model:
    """From the arrays of each of its seeds' measures.npz."""

    def __init__(self, name, languages, seeds):
        self.name, self.languages, self.seeds = name, languages, seeds
        self.arrays = {key: np.mean([np.float64(seed[key]) for seed in seeds], 0) for key in seeds[0]}
        self.layers = range(len(self.arrays["cka.value"]))
        self.peak = self.peak_of(None)
        self.ranking = sorted(languages, key=lambda code: -round(self.mean("retrieval", self.peak, code), 7))

    def pairs(self, code):
        pairs = itertools.permutations(self.languages, 2)
        return [pair for pair in pairs if code is None or (code(*pair) if callable(code) else code in pair)]

    def mean(self, metric, layer, code=None, part="value"):
        """Over the pairs of two different languages: all, one language's, or those that pass a test."""
        array, at = self.arrays[f"{metric}.{part}"][layer], self.languages.index
        return (
            array
            if metric == "anisotropy"
            else np.mean([array[at(a), at(b)] for a, b in self.pairs(code)], 0)
        )

    def draws(self, metric, layer, code=None):
        values = self.mean(metric, layer, code) + np.append(0, self.mean(metric, layer, code, "shifts"))
        seeds = [Model("", self.languages, [seed]) for seed in self.seeds] if self.seeds[1:] else []
        return Draws(values, np.array([seed.mean(metric, layer, code) for seed in seeds]))

    def peak_of(self, code):
        return max(self.layers, key=lambda layer: round(self.mean("retrieval", layer, code), 7))


class Draws(NamedTuple):
    values: np.ndarray  # the value, and then its value in each resample
    seeds: np.ndarray  # each pretraining seed's, where one arm has several

    def less(self, other, same_model=False):
        return Draws(self.values - other.values, self.seeds - other.seeds if same_model else self.seeds)


def with_interval(draws):
    value, seeds = draws.values[0], draws.seeds
    low, high = (
        np.quantile(draws.values[1:], q, method=way) for q, way in ((0.025, "lower"), (0.975, "higher"))
    )
    if not len(seeds):
        return [value, low, high]
    margin = stats.t.isf(0.025, len(seeds) - 1) * stats.sem(seeds)
    return [value, value - math.hypot(value - low, margin), value + math.hypot(high - value, margin)]


def model_tables(model, facts):
    """`facts` are the last four columns, by language."""
    means = [{"Metric": name} for name in METRICS.values()]
    for layer, role in reversed(({model.layers[-1]: "last"} | {model.peak: "peak"}).items()):
        for row, metric in zip(means, METRICS, strict=True):
            row[f"Layer {layer} ({role})"] = with_interval(model.draws(metric, layer))
            row[f"Chance#{layer}"] = (
                "" if metric == "anisotropy" else model.mean(metric, layer, part="chance")
            )
    languages = [
        {
            "Language": f"{NAMES[code]} ({code})",
            "Retrieval": with_interval(model.draws("retrieval", model.peak, code)),
        }
        | {
            METRICS[m]: model.mean(m, model.peak, code)
            for m in ("cka_debiased", "cosine_centred", "gamma", "phi")
        }
        | {"Peak layer": model.peak_of(code)}
        | dict(zip(["Fertility", "Unknown", "Truncated", "Training size"], facts[code], strict=True))
        for code in model.ranking
    ]
    return {
        f"{model.name}: means over all pairs of languages, with 95% intervals": means,
        f"{model.name}: each language with the rest at layer {model.peak}": languages,
    }


def geometry_page(base, other, facts, sentences):
    """The tables and sentences of two models."""
    tables, said = {}, {}
    for model in (base, other):
        tables |= model_tables(model, facts[model.name])
        ends = [model.ranking[0], model.ranking[-1]]
        shares = [model.mean("retrieval", model.peak, code) for code in (None, *ends)]
        said[f"{model.name} aligns its"] = [model.peak, *100 * np.insert(shares, 1, 1 / sentences)]
        said[f"{model.name}, layer"] = model.layers[-1]
    differences, last = [{"Metric": name} for name in METRICS.values()], base.layers[-1]
    for (ours, theirs), role in reversed(
        ({(last, last): "last"} | {(other.peak, base.peak): "peak"}).items()
    ):
        for row, metric in zip(differences, METRICS, strict=True):
            gap = other.draws(metric, ours).less(base.draws(metric, theirs))
            row[f"Layer {ours} less layer {theirs} ({role})"] = with_interval(gap)
    tables[f"{other.name} less {base.name}: means over all pairs, with paired 95% intervals"] = differences
    said["With each at its peak"] = list(differences[0].values())[1]
    count = len(base.languages)
    return tables, said | {"Measured on": [sentences, count], "principal components of all": [300, count]}


def score_cell(right, floor):
    """`right` is [languages, runs, examples], in percent: its mean, that mean's interval, and its floor."""
    runs, examples, mean = right.mean((0, 2)), right.mean((0, 1)), right.mean()
    of_examples = examples.var(ddof=1) / len(examples) + (100 / len(examples)) ** 2 / len(right)
    parts = [(runs.var(ddof=1) / len(runs), len(runs) - 1), (of_examples, len(examples) - 1)]
    half = sum(stats.t.isf(0.025, freedom) ** 2 * variance for variance, freedom in parts) ** 0.5
    return [mean, max(mean - half, 0), min(mean + half, 100), floor]
