"""What an author takes from a report: figures that agree with each other, and tables that compile."""

import dataclasses
import re
import shutil
import subprocess

import matplotlib.font_manager
import numpy as np
import pytest
from matplotlib.text import Text

from tests.report.made_up import made_up_geometry
from tests.stats.test_comparison import pair, runs
from xlmindic.report import fonts, page
from xlmindic.report.comparison import comparison_sections, means_sections
from xlmindic.report.figures import panels, series
from xlmindic.report.geometry import geometry_sections
from xlmindic.report.paper_tables import write_paper_tables
from xlmindic.stats.comparison import compare
from xlmindic.stats.floors import Standing

THREE_ARMS = [*pair(0.1), *runs("cipher", 0.001), *pair(-0.11, "bn"), *runs("cipher", 0.05, "bn")]


def test_an_arm_has_one_colour_in_every_figure_and_every_axis_has_values(tmp_path, monkeypatch):
    drawn, arms = {}, ["cipher", "multi", "uni"]
    monkeypatch.setattr(page, "_save", lambda figure, _: drawn.update({figure.name: figure.draw()}))
    comparison = compare(THREE_ARMS, "multi")
    models = [dataclasses.replace(made_up_geometry(arm, 0, ["hi", "bn"]), projections=[]) for arm in arms[1:]]
    sections = [*means_sections(comparison.group_means({})), *comparison_sections(comparison)]
    page.write_page(tmp_path / "report.html", "Title", sections + geometry_sections(models), arms)
    colours = {
        (text.get_text(), line.get_color())
        for figure in drawn.values()
        for legend in figure.legends
        for text, line in zip(legend.texts, legend.get_lines(), strict=True)
        if text.get_text() in arms
    }
    assert colours == {(arm, series(at)["color"]) for at, arm in enumerate(arms)}
    assert drawn["forest"].axes[0].lines[0].get_color() == series(2)["color"]
    assert all(len(p.get_xticks()) and len(p.get_yticks()) for p in drawn["cka-by-pair"].axes)


def test_scores_are_plotted_with_each_seed():
    [panel] = comparison_sections(compare(THREE_ARMS, "multi"))[0].blocks[0].draw().axes
    for at, arm in enumerate(["multi", "uni", "cipher"]):
        values = np.array([100 * score.value for score in THREE_ARMS if score.arm == arm])
        assert panel.lines[2 * at].get_xdata() == pytest.approx(values.reshape(2, 9).mean(axis=1))
        assert panel.lines[2 * at + 1].get_xdata() == pytest.approx(values)


@pytest.fixture
def named_in_devanagari():
    for cache in (fonts._legible, fonts._installed):
        cache.cache_clear()
    figure, (panel,) = panels(1, 1, (2, 2))
    panel.set_title("भारत δ")
    panel.set_yticks([0], ["हिन्दी"])
    yield figure
    for cache in (fonts._legible, fonts._installed):
        cache.cache_clear()


def shown(figure):
    fonts.make_legible(figure)
    figure.draw_without_rendering()
    return {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.filterwarnings("error:Glyph")
def test_with_no_font_an_indic_name_is_romanised_and_not_boxes(named_in_devanagari, monkeypatch, capsys):
    monkeypatch.setattr(matplotlib.font_manager, "findSystemFonts", list)
    assert shown(named_in_devanagari) >= {"bhārata δ", "hindī"}
    assert "show it as 'hindī'. Install the Noto fonts" in " ".join(capsys.readouterr().err.split())


@pytest.mark.filterwarnings("error:Glyph")
def test_with_a_font_an_indic_name_is_drawn_as_it_is(named_in_devanagari):
    if not any("devanagari" in path.lower() for path in matplotlib.font_manager.findSystemFonts()):
        pytest.skip("no Devanagari font is installed")
    assert shown(named_in_devanagari) >= {"भारत δ", "हिन्दी"}


def rows_of(path):
    lines = [line.removesuffix(r" \\") for line in path.read_text().splitlines() if line.endswith(r" \\")]
    return [[cell.replace(r" $\pm$ 0.27", "") for cell in line.split(" & ")] for line in lines]


@pytest.mark.parametrize("metric", ["accuracy", "wer"])
def test_latex_bolds_the_best_and_marks_what_is_significant(tmp_path, metric):
    write_paper_tables(
        tmp_path, compare([dataclasses.replace(s, metric=metric) for s in THREE_ARMS], "multi")
    )
    rows = {row[1]: row[2:] for row in rows_of(tmp_path / "table2.tex")}

    def marked(mark):
        return {arm: [mark in cell for cell in rows[arm]] for arm in ("multi", "uni", "cipher")}

    assert marked("dagger") == {
        "multi": [False] * 3,
        "uni": [True, True, False],
        "cipher": [False, True, False],
    }
    assert marked("textbf") == (
        {"multi": [False] * 3, "uni": [True, False, False], "cipher": [False, True, True]}
        if metric == "accuracy"
        else {"multi": [True, False, False], "uni": [False, True, True], "cipher": [False] * 3}
    )
    text = (tmp_path / "table2.tex").read_text()
    assert text.count("& multi &") == 1
    assert "Each arm has 9 fine-tuning seeds." in text and r"\label{tab:xlmindic-table2}" in text


def test_latex_gives_each_arms_floors(tmp_path):
    floors = {("multi", "hi"): 0.7, ("multi", "bn"): 0.6, ("uni", "hi"): 0.72, ("uni", "bn"): 0.64}
    standings = [
        Standing(arm, task, code, "accuracy", 0.5, {"ngrams": value})
        for (arm, code), value in floors.items()
        for task in ("news", "bbca")
    ]
    write_paper_tables(
        tmp_path, compare(pair(0.1) + pair(0, "bn") + pair(0, "hi", "bbca"), "multi"), standings
    )
    assert [row[1:] for row in rows_of(tmp_path / "table2.tex")[-2:]] == [
        ["n-gram floor of multi", "70.00", "60.00", "65.00"],
        ["n-gram floor of uni", "72.00", "64.00", "68.00"],
    ]
    assert [row[-2:] for row in rows_of(tmp_path / "table3.tex")] == [
        ["baseline's n-gram floor", "arm's n-gram floor"],
        ["70.00", "72.00"],
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_any_names_and_200_languages(tmp_path):
    scores = [
        score for at in range(200) for score in pair(at / 1000, f"l{at}", arm="=a_b|<i>&\\x[é]", seeds=3)
    ]
    scores += [
        score
        for at in range(70)
        for score in pair(0.1, "hi", f"ऋषि_संख्याँ {at}", arm="এক% عربی ژٹڑغخظضصثذحقء", seeds=3)
    ]
    write_paper_tables(tmp_path, compare(scores, "multi"))
    inputs = "".join(rf"\input{{{path.name}}}" for path in sorted(tmp_path.glob("*.tex")))
    source = r"\documentclass{article}\usepackage{booktabs,adjustbox}\begin{document}" + inputs
    (tmp_path / "paper.tex").write_text(source + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-2000:]
    assert not re.search("Overfull|too large|Missing character", result.stdout)
    headers = [row[2:] for row in rows_of(tmp_path / "table2.tex") if row[0] == "task"]
    assert [name for row in headers for name in row] == [*(f"l{at}" for at in range(200)), "average"]
    assert r"\d{r}\d{s}i" in (tmp_path / "table3.tex").read_text()
