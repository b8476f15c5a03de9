"""The numbers that a small study has no cause to show, and the limits that it never reaches."""

import csv
import itertools

import numpy as np
import pytest
import scipy.stats
from scipy import stats

import xlmindic
from tests.report import expected
from tests.report.made_up import made_up_geometry, made_up_scores
from tests.report.reading import assert_page, assert_table, read_page
from xlmindic.geometry import equality
from xlmindic.geometry.result import Geometry
from xlmindic.geometry.shifts import OnDisk
from xlmindic.report.answer import places
from xlmindic.report.comparison import Findings, comparison_sections
from xlmindic.report.geometry import audit_summary, geometry_sections, write_audit
from xlmindic.report.page import Figure, Section, Table, write_page
from xlmindic.report.text import fertility_blocks, fertility_summary
from xlmindic.report.training import History, final_losses, training_blocks
from xlmindic.stats.comparison import compare
from xlmindic.stats.scores import read_sheets
from xlmindic.tokenizer.fertility import LanguageQuality, TokenizerQuality

pytestmark = pytest.mark.usefixtures("no_drawing")
FIVE = {"bn": ("Indo-Aryan", "Beng"), "de": ("Germanic", "Latn"), "en": ("Germanic", "Latn")}
FIVE |= {"fr": ("Romance", "Latn"), "hi": ("Indo-Aryan", "Deva")}
MANY = [f"q{a}{b}_Latn" for a, b in itertools.product("abcdefghij", "abcdefghijklmnopqrst")]


def test_a_comparison_with_every_outcome(tmp_path):
    scores = made_up_scores({"hi": 0.05, "bn": -0.04, "or": 0.002, "as": 0.1})
    xlmindic.compare(scores, "multi", out=tmp_path)
    tests, mean = expected.sheet_rows(scores, "uni", "multi")
    assert [row["outcome"] for row in tests] == ["ahead", "behind", "no detectable difference", "ahead"]
    tables = {"uni against multi: mean ± standard deviation, in percent": tests}
    tables["Means over languages, in percent, with δ and its 95% interval"] = [mean]
    ranked = 100 * scores.pivot_table("value", ["arm", "seed"], "language", sort=False)

    def cell(runs):
        return [runs.mean(), *scipy.stats.ttest_1samp(runs, 0).confidence_interval()]

    [summary] = [each for each in read_page(tmp_path / "report.html")[0] if each.startswith("Test accuracy")]
    tables[summary] = [
        {"arm": arm, "mean": cell(ranked.loc[arm].mean(axis=1))}
        | {code: cell(runs) for code, runs in ranked.loc[arm].items()}
        | {"δ": delta}
        for arm, delta in (("uni", [mean["δ"], *mean["interval"]]), ("multi", "baseline"))
    ]
    best = [row["mean"][0] for row in tables[summary]]
    said = {
        "uni is ahead of multi": [4, *best, mean["δ"], *mean["interval"]],
        "uni is behind": tests[1]["δ"],
    }
    said |= {"uni is ahead on": [tests[0]["δ"], tests[3]["δ"]], "no difference was detected": tests[2]["δ"]}
    said["That no difference is found"] = -tests[2]["95% interval"][0]
    assert_page(tmp_path / "report.html", tables, said | {"the DataFrame": len(scores)})
    for name, rows in expected.paper_rows(tests, "uni", "multi").items():
        lines = (tmp_path / f"tables/{name}.csv").read_text("utf-8").replace("'", "").splitlines()
        assert_table(list(csv.reader(lines)), rows)


def three_geometries():
    return [made_up_geometry(name, seed, FIVE) for seed, name in enumerate(["one", "two", "two"])]


def test_an_audit_with_seeds_families_and_sizes(tmp_path):
    geometries = three_geometries()
    write_audit(tmp_path, geometries, ["It loses its vowel signs."])
    arrays = [
        {
            f"{metric}.{part}": array
            for metric, own in each.measures.items()
            for part, array in zip(("value", "chance", "shifts"), own, strict=False)
        }
        for each in geometries
    ]
    models = [expected.Model("one", list(FIVE), arrays[:1]), expected.Model("two", list(FIVE), arrays[1:])]
    facts = {code: (1 + at / 10, at / 10, at % 2, 2**at) for at, code in enumerate(FIVE)}
    tables, said = expected.geometry_page(*models, {"one": facts, "two": facts}, 50)
    contrasts, trends, seeds, numbers = [], [], [], itertools.count()
    for model in models:
        for (at, trait), metric in itertools.product(enumerate(["family", "script"]), expected.HEADLINES):
            same = model.draws(metric, model.peak, lambda a, b, at=at: FIVE[a][at] == FIVE[b][at])
            other = model.draws(metric, model.peak, lambda a, b, at=at: FIVE[a][at] != FIVE[b][at])
            row = {
                "Model": model.name,
                "By": trait,
                "Metric": expected.METRICS[metric],
                "Same": same.values[0],
            }
            contrasts.append(
                row | {"Different": other.values[0], "Gap": expected.with_interval(same.less(other, True))}
            )
        for metric in (*expected.HEADLINES, "gamma"):
            ranks = stats.rankdata([model.mean(metric, model.peak, code) for code in FIVE])
            rho, *shuffled = (
                np.corrcoef(order, range(5))[0, 1] for order in [ranks, *itertools.permutations(ranks)]
            )
            row = {"Model": model.name, "Metric": expected.METRICS[metric], "Spearman's ρ": rho}
            trends.append(
                row | {"p, uncorrected": np.mean(np.abs(shuffled) > abs(rho) - 1e-9), "Languages": 5}
            )
        for seed in (expected.Model("", list(FIVE), [each]) for each in model.seeds):
            row = {"Model": model.name, "Pretraining seed": next(numbers), "Layer": model.peak}
            seeds.append(row | {expected.METRICS[m]: seed.mean(m, model.peak) for m in expected.HEADLINES})
        said[f"{model.name}: sentences were cut"] = [1, 1]
    peak = ", at each model's peak"
    tables[f"Pairs that share a family, or a script as written, against those that do not{peak}"] = contrasts
    tables[f"Rank correlation of a language's training data with its mean with the rest{peak}"] = trends
    assert_page(tmp_path / "report.html", tables | {"Each pretraining seed at its arm's peak": seeds}, said)
    page, paragraphs = read_page(tmp_path / "report.html")
    assert paragraphs[0] == "It loses its vowel signs."
    for table in (block for block in audit_summary(geometries) if isinstance(block, Table)):
        assert [table.columns, *table.rows] == page[table.caption]


def test_training_sizes_that_nearly_tie_are_not_correlated_with():
    geometry = made_up_geometry("one", 0, FIVE)
    geometry.training_sizes.update(zip(FIVE, [100, 101, 99, 110, 104], strict=True))
    assert equality.size_correlation(geometry, "cka", 0) is None


def test_a_mean_over_forty_thousand_pairs_keeps_its_digits():
    geometry = made_up_geometry("one", 0, MANY, resamples=1)
    geometry.measures["cosine"].value[:] = 0.9951
    assert equality.by_layer(geometry, "cosine") == pytest.approx([0.9951] * 3, abs=1e-6)


def test_shifts_on_disk_and_rows_in_parts_change_no_file(tmp_path, monkeypatch):
    def outputs(out, geometries):
        write_audit(tmp_path / out, geometries)
        return {path.name: path.read_bytes() for path in (tmp_path / out).iterdir()}

    def saved_and_loaded(geometry):
        geometry.save(tmp_path / "saved")
        return Geometry.load(tmp_path / "saved")

    in_memory = outputs("memory", three_geometries())
    monkeypatch.setattr("xlmindic.geometry.shifts._MOST_IN_MEMORY", 0)
    monkeypatch.setattr("xlmindic.geometry.records._ROWS_IN_A_PART", 100)
    on_disk = [saved_and_loaded(saved_and_loaded(geometry)) for geometry in three_geometries()]
    assert isinstance(on_disk[0].measures["cka"].shifts, OnDisk)
    assert outputs("disk", on_disk) == in_memory


def test_a_very_long_table_is_cut_on_the_page_and_whole_in_a_file(tmp_path):
    rows = [[f"={number}", str(number)] for number in range(1200)]
    write_page(tmp_path / "report.html", "Title", [Section("Section", [Table("Long", ["n", "n"], rows)])])
    [(caption, shown)] = read_page(tmp_path / "report.html")[0].items()
    assert (caption, shown[1:]) == (
        "Long. The first 1,000 of 1,200 rows; tables/long-1.csv has them all",
        rows[:1000],
    )
    lines = (tmp_path / "tables/long-1.csv").read_text().splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("n,n", "'=1199,1199", 1201)


def assert_bounded(blocks):
    """Returns the captions."""
    figures = [block for block in blocks if isinstance(block, Figure)]
    for figure in figures:
        drawing = figure.draw()
        assert max(drawing.get_size_inches()) < 26, figure.name
        assert sum(len(panel.lines) + len(panel.texts) for panel in drawing.axes) < 2000, figure.name
        assert all(len(panel.get_yticks()) <= 40 for panel in drawing.axes), figure.name
    assert all(len(block.text) < 4000 for block in blocks if hasattr(block, "text"))
    return {figure.name: figure.caption for figure in figures}


def test_a_comparison_of_200_languages_is_bounded_and_says_what_it_leaves_out():
    scores = made_up_scores(dict(zip(MANY, np.linspace(-0.1, 0.1, 200), strict=True)), seeds=1)
    findings = Findings(compare(read_sheets([scores])[0], "multi"))
    sections = comparison_sections(findings.comparison, {code: 1.1**at for at, code in enumerate(MANY)})
    blocks = [block for section in sections for block in section.blocks]
    assert "in order of δ" in assert_bounded([*blocks, *findings.for_terminal()])["forest"]
    deltas = sorted(100 * row.delta for row in findings.comparison.rows)
    assert sorted(blocks[1].draw().axes[0].lines[1].get_xdata()) == pytest.approx(deltas)
    theirs, ours = blocks[0].draw().axes[0].lines[0].get_data()
    assert sorted(ours - theirs) == pytest.approx(deltas)
    assert "The first 20 of 200 rows; comparison.csv" in findings.for_terminal()[0].caption
    assert "over 200 languages" in findings.answer.text and "and 188 more" in places(findings.comparison.rows)


@pytest.mark.slow
def test_many_tasks_arms_models_layers_and_languages_are_bounded_too():
    names = [f"n{number}" for number in range(14)]
    scores = read_sheets([made_up_scores({"hi": 0}, names, names, seeds=1)])[0]
    caption = assert_bounded(comparison_sections(compare(scores, "multi"))[0].blocks)["forest"]
    assert "first 8 of the 14 arms" in caption and "first 12 of the 14 tasks" in caption

    geometries = [made_up_geometry(name, 0, MANY[:70], layers=4, resamples=10) for name in names[:9]]
    captions = assert_bounded(
        [block for section in geometry_sections(geometries) for block in section.blocks]
    )
    assert all("first 8 of the 9 models" in caption for caption in captions.values())
    assert "Of the 70 languages, 12 are drawn" in captions["cka-by-pair"]

    pairs = dict.fromkeys(itertools.product(MANY, repeat=2), 0.1)
    quality = TokenizerQuality(dict.fromkeys(MANY, LanguageQuality(2, 0.5, 0.5, 0, 20, None)), pairs)
    assert fertility_summary("mine", 100, quality)[1].rows[0] == [MANY[0], "10", "10", MANY[1]]
    log = [{"step": 5, "mlm_loss": 4, "held_out": {code: {"mask_loss": 5} for code in MANY}}]
    training = training_blocks([History("one", 0, log, dict.fromkeys(MANY, 4.5), 5)])
    assert (
        "Of the 200 languages, 23"
        in assert_bounded([*fertility_blocks({"one": quality}, ""), *training])["loss"]
    )


def test_final_losses_have_a_column_for_each_arm_however_many_models_it_has():
    def model(arm, seed, loss, step=5):
        return History(arm, seed, [{"step": step, "held_out": {"hi": {"mask_loss": loss}}}], {"hi": 6.5}, 5)

    whole = [model("whole", seed, loss) for seed, loss in enumerate([4.2, 4.0, 4.1])]
    table = final_losses([*whole, model("cut", 0, 5.0), model("cut", 1, 9.0, step=4)])
    assert table.columns == ["language", "whole", "cut"]
    assert table.rows == [["hi", "4.00 to 4.20 (6.50)", "5.00 (6.50), 1 of 2 models"]]
