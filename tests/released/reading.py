"""What the tests of both pinned runs read from them."""

import csv

import pytest

TABLES = ("scores.csv", "comparison.csv", "means.csv", "geometry.csv", "geometry_differences.csv")


def costly_files(folder):
    """When each file of the text, the models and their results was written."""
    patterns = ["*/0/**/*", *(f"_shared/{kind}-*/**/*" for kind in ("corpus", "tokenizer", "shards"))]
    paths = [path for pattern in patterns for path in (folder / "run").glob(pattern) if path.is_file()]
    return {path: path.stat().st_mtime_ns for path in paths if path.name != "latest.json"}


def read_table(path):
    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    with path.open(encoding="utf-8") as file:
        return [{column: value(cell) for column, cell in row.items()} for row in csv.DictReader(file)]


def assert_holds(path, released, tolerance):
    """A later release may add columns. Its report takes its own intervals and verdicts."""
    assert released
    for row, whole in zip(read_table(path), released, strict=True):
        expected = {
            key: whole[key] for key in whole.keys() - {"delta_low", "delta_high", "p_holm", "outcome"}
        }
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=tolerance, nan_ok=True)
