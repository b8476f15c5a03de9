import csv
import dataclasses
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.tiny import tiny_pretrained
from xlmindic.cli.main import app
from xlmindic.config.evaluation import GeometryConfig
from xlmindic.config.schema import build
from xlmindic.core.errors import XlmindicError
from xlmindic.report.page import Section
from xlmindic.store import models
from xlmindic.store.folder import RunFolder


@pytest.fixture
def table(tmp_path):
    rows = [f"one {at} and {at * at};एक {at} और {at * at};এক {at}\r\n" for at in range(12)]
    (tmp_path / "table.csv").write_text("English;hin_Deva;bn\r\n" + "".join(rows), "utf-8-sig")
    return tmp_path / "table.csv"


@pytest.fixture
def reads(monkeypatch):
    """Stands tiny models in for RUN/ARM/SEED, and lists those whose weights were read."""
    read = []

    def resolve(source, schemes):
        run, arm, seed = source.split("/")
        model = tiny_pretrained(name="+".join([arm, *schemes]), seed=int(seed))
        return dataclasses.replace(
            model, identity=run + model.identity, read_weights=lambda: read.append(source) or model.weights
        )

    monkeypatch.setattr(models, "resolve_model", resolve)
    monkeypatch.setattr(models, "_seed_folder", lambda name: None)
    return read


def run(*arguments):
    return CliRunner().invoke(app, ["geometry", *map(str, arguments)], catch_exceptions=False).stdout


def written(folder, *columns):
    with (folder / "geometry.csv").open() as file:
        return {tuple(row[column] for column in columns) for row in csv.DictReader(file)}


def test_flags_override_the_file_and_every_output_is_written(table, reads, tmp_path):
    config, out = tmp_path / "audit.toml", tmp_path / "out"
    config.write_text(f'[geometry]\nmodels = ["run/arm/0"]\ndata = "{table}"\nrows = 12\nlayers = [1]\n')
    printed = run(
        "--config", config, "--rows", 8, "--languages", "hin,en", "--scheme", "iso15919", "--out", out
    )
    assert "Hindi (hi)" in printed and "Bengali" not in printed
    assert written(out, "model", "layer", "sentences") == {("arm+iso15919", "1", "8")}
    assert all((out / name).stat().st_size for name in ("report.html", "phi-heat-map.pdf", "pca-1.png"))


def test_a_rerun_measures_only_what_is_new_and_other_runs_are_not_seeds(table, reads, tmp_path, monkeypatch):
    monkeypatch.setattr("xlmindic.report.geometry.geometry_sections", lambda _: [Section("", [])])
    flags = ("--data", table, "--rows", 8, "--languages", "hi,en", "--out", tmp_path)
    run("a/arm/0", "a/arm/1", *flags)
    assert written(tmp_path, "model", "pretrain_seed") == {("arm", "0"), ("arm", "1")}
    run("a/arm/0", "b/arm/1", *flags)
    assert written(tmp_path, "model") == {("a/arm/0",), ("b/arm/1",)}
    run("a/arm/0", *flags, "--pooling", "first")
    assert reads == ["a/arm/0", "a/arm/1", "b/arm/1", "a/arm/0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pooling", "men"], "Did you mean 'mean'"),
        (["--layers", "last"], "must be a whole number"),
        (["--layers", "7"], "arm: There is no layer 7"),
        (["--languages", "hi,ta"], "has no ta"),
        (["--config", "missing.toml"], "missing.toml"),
    ],
)
def test_a_mistake_is_named_before_any_model_runs(table, reads, tmp_path, flags, message):
    with pytest.raises(XlmindicError, match=message):
        run("run/arm/0", "--data", table, "--out", tmp_path / "out", *flags)
    assert not reads and not (tmp_path / "out").exists()


def test_a_studys_report_is_not_replaced(table, reads, tmp_path):
    RunFolder(tmp_path).record.write()
    with pytest.raises(XlmindicError, match="holds a study"):
        run("run/arm/0", "--data", table, "--out", tmp_path)


def test_the_papers_experiment_is_a_valid_config():
    table = tomllib.loads((Path(__file__).parents[2] / "configs/geometry.toml").read_text())
    config = build(GeometryConfig, table["geometry"])
    assert (len(config.models), config.rows, len(set().union(*config.groups))) == (3, 300, 15)
