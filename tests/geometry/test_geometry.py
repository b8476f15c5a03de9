import csv
import dataclasses
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.stats

from tests.tiny import tiny_pretrained
from xlmindic.config.evaluation import GeometryConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.data.parallel import Parallel, read_parallel
from xlmindic.geometry import equality
from xlmindic.geometry.measure import geometry_folder, load_geometry, measure_geometry, measure_once
from xlmindic.geometry.records import COLUMNS, records, write_differences, write_geometry
from xlmindic.geometry.result import Geometry
from xlmindic.hub.load import load_encoder
from xlmindic.report.geometry import audit_summary, geometry_sections
from xlmindic.report.page import Figure, Paragraph, write_page

CONFIG = GeometryConfig(resamples=200)
# The share of its words that each language takes from English.
BORROWED = {"en": 1, "de": 0.9, "hi": 0.6, "bn": 0.1}


def made_up_parallel():
    random = np.random.default_rng(0)
    english = [random.integers(1000, size=random.integers(4, 12)) for _ in range(30)]
    return Parallel(
        {
            code: [
                " ".join(f"{word}" if random.random() < share else f"{code}{word}" for word in words)
                for words in english
            ]
            for code, share in BORROWED.items()
        },
        dropped=2,
    )


PARALLEL = made_up_parallel()


def measured(name="first", seed=0, parallel=PARALLEL, **changes):
    model = tiny_pretrained(name=name, seed=seed)
    return measure_geometry(model, parallel, dataclasses.replace(CONFIG, **changes))


@pytest.fixture(scope="module")
def geometries():
    sizes = {"first": {"en": 9.0, "de": 7.0, "hi": 1.0, "bn": 2.0}}
    return [measured(training_sizes=sizes), measured("<b>second", 1), measured("<b>second", 2)]


def read_rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def key(row):
    return row["layer"], row["metric"], row["language_a"], row["language_b"]


def texts(geometries, style):
    blocks = [block for section in geometry_sections(geometries) for block in section.blocks]
    return " ".join(block.text for block in blocks if isinstance(block, Paragraph) and block.style == style)


@pytest.mark.slow
def test_mbert_matches_the_reference(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    parallel = read_parallel("xnli", ["en", "zh"], 300, str(real_data))
    model = load_encoder("google-bert/bert-base-multilingual-cased")
    write_geometry(
        tmp_path / "out.csv", [measure_geometry(model, parallel, GeometryConfig(layers=(0, 8, 12)))]
    )
    found = {key(row): float(row["value"]) for row in read_rows(tmp_path / "out.csv")}
    reference = read_rows(Path(__file__).parent / "data/mbert-xnli300.csv")
    assert len(reference) == 18
    for row in reference:
        tolerance = 0.01 if row["metric"] in ("phi", "retrieval") else 1e-3
        assert found[key(row)] == pytest.approx(float(row["value"]), abs=tolerance), row


def test_batch_size_language_order_and_device_count_change_nothing(geometries, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    other = measured(parallel=Parallel(dict(reversed(PARALLEL.sentences.items()))), batch_tokens=1)
    assert (other.languages, other.text_digest) == (geometries[0].languages, geometries[0].text_digest)
    for metric, measure in geometries[0].measures.items():
        np.testing.assert_allclose(other.measures[metric].value, measure.value, atol=1e-5, err_msg=metric)
        np.testing.assert_allclose(other.measures[metric].interval(), measure.interval(), atol=5e-4)


def test_the_csv_has_each_pair_once_and_retrieval_both_ways(geometries, tmp_path):
    write_geometry(tmp_path / "out.csv", geometries[:1])
    rows = read_rows(tmp_path / "out.csv")
    assert ",".join(rows[0]).startswith(
        "model,layer,metric,language_a,language_b,value,pretrain_seed,pooling,level"
    )
    assert all(row.keys() == set(COLUMNS) for row in records(geometries[:1]))
    assert len(rows) == len(set(map(key, rows))) == 3 * (1 + 6 * 6 + 12)
    by_key = {key(row): float(row["value"]) for row in rows}
    gamma = by_key["2", "cosine", "de", "en"] / by_key["2", "anisotropy", "", ""]
    assert by_key["2", "gamma", "de", "en"] == pytest.approx(gamma, abs=1e-5)
    assert by_key["0", "retrieval", "hi", "de"] == pytest.approx(
        geometries[0].measures["retrieval"].value[0, 3, 1], abs=1e-6
    )
    assert all(float(row["low"]) <= float(row["value"]) <= float(row["high"]) for row in rows)


def test_a_saved_geometry_comes_back_whole(geometries):
    geometries[0].save("memory://geometry")
    loaded = Geometry.load("memory://geometry")
    np.testing.assert_equal(dataclasses.asdict(loaded), dataclasses.asdict(geometries[0]))


def test_a_model_is_measured_once_and_loaded_with_no_model(geometries, tmp_path, monkeypatch):
    model, home = tiny_pretrained(name="first", seed=0), as_path(tmp_path)
    folder = measure_once(model, PARALLEL, CONFIG, home)
    monkeypatch.delattr("xlmindic.geometry.measure.measure_geometry")
    assert measure_once(model, PARALLEL, dataclasses.replace(CONFIG, batch_tokens=1), home) == folder
    assert geometry_folder(home, model.identity, PARALLEL, CONFIG) == folder
    assert geometry_folder(home, model.identity, PARALLEL, dataclasses.replace(CONFIG, layers=(0,))) != folder
    loaded = load_geometry(folder, CONFIG, "renamed", 3, {"hi": 5})
    assert (loaded.name, loaded.pretrain_seed, loaded.training_sizes) == ("renamed", 3, {"hi": 5})
    np.testing.assert_equal(loaded.measures, geometries[0].measures)


def test_differences_are_paired_and_average_an_arms_seeds(geometries, tmp_path):
    twin = dataclasses.replace(geometries[0], name="twin")
    write_differences(tmp_path / "out.csv", [*geometries[::-1], twin], "first")
    rows = {(row["model"], *key(row)): row for row in read_rows(tmp_path / "out.csv")}
    first, *seeds = (each.measures["cka"].value[1, 0, 2] for each in geometries)
    assert float(rows["<b>second", "1", "cka", "bn", "en"]["delta"]) == pytest.approx(
        np.mean(seeds) - first, abs=1e-5
    )
    assert {row[end] for (model, *_), row in rows.items() if model == "twin" for end in ("low", "high")} == {
        "0.0"
    }
    with pytest.raises(XlmindicError, match="different sentences"):
        write_differences(tmp_path / "out.csv", [twin, dataclasses.replace(twin, text_digest="other")])


def test_the_equality_view(geometries):
    model = geometries[0]
    ranking, at = equality.ranking(model), equality.peak(model)
    assert set(ranking[:2]) == {"en", "de"} and ranking[2:] == ["hi", "bn"]
    values = model.measures["cka"].value[at]  # bn, de, en, hi
    same, different = equality.contrast(model, "cka", at, "family")
    assert same.value == pytest.approx((values[1, 2] + values[0, 3]) / 2)
    assert different.value == pytest.approx(values[np.ix_([0, 3], [1, 2])].mean())
    assert equality.contrast(model, "cka", at, "script")[0].value == pytest.approx(values[1, 2])
    with_the_rest, sizes = (values.sum(1) - 1) / 3, [2, 7, 9, 1]
    rho = scipy.stats.spearmanr(sizes, with_the_rest).statistic
    shuffled = [
        scipy.stats.spearmanr(order, with_the_rest).statistic for order in itertools.permutations(sizes)
    ]
    p = np.mean(np.abs(shuffled) >= abs(rho) - 1e-9)
    assert equality.size_correlation(model, "cka", at) == pytest.approx((rho, p, 4))
    assert equality.size_correlation(geometries[1], "cka", at) is None


def test_the_report_is_offline_and_keeps_names_as_text(geometries, tmp_path):
    sections = geometry_sections(geometries, "first")
    write_page(tmp_path / "report.html", "Geometry", sections)
    page = (tmp_path / "report.html").read_text()
    names = {block.name for section in sections for block in section.blocks if isinstance(block, Figure)}
    assert {"gamma-heat-map", "phi-heat-map", "cka-by-language", "cka-by-pair", "pca-1"} <= names
    assert "<b>second" not in page and "&lt;b&gt;second less first" in page
    assert "http:" not in page and "https:" not in page
    assert "rows dropped for an empty cell: 2" in page and "Pretraining seed" in page


def test_gamma_is_flagged_where_anisotropy_is_near_zero(geometries, tmp_path):
    model = geometries[0]
    low = model.measures["anisotropy"]._replace(value=np.array([0.6, 0.01, 0.6]))
    flagged = dataclasses.replace(model, measures=model.measures | {"anisotropy": low})
    write_geometry(tmp_path / "out.csv", [flagged])
    flags = {
        (row["layer"], row["metric"], row["flag"]) for row in read_rows(tmp_path / "out.csv") if row["flag"]
    }
    assert flags == {("1", "gamma", "low_anisotropy")}
    assert "at these layers: 1." in texts([flagged], "warning")
    assert audit_summary([flagged])[-1] == Paragraph(texts([flagged], "warning"), "warning")


def test_the_first_token_has_no_geometry_before_the_first_layer(tmp_path):
    model = measured(pooling="first", layers=(0,))
    write_geometry(tmp_path / "out.csv", [model])
    undefined = {row["metric"] for row in read_rows(tmp_path / "out.csv") if row["flag"] == "undefined"}
    assert undefined == {"cka", "cka_debiased", "cosine_centred"}
    assert "3.3% of the time (chance: 3.3%)" in texts([model], "plain")


def test_word_level_changes_only_phi_and_the_components(geometries, tmp_path, monkeypatch):
    monkeypatch.setenv("XLMINDIC_CACHE", str(tmp_path))
    words, sentences = measured(level="word", groups=(("en", "bn"),)), geometries[0]
    np.testing.assert_allclose(words.measures["cka"].value, sentences.measures["cka"].value, atol=1e-6)
    phi = words.measures["phi"].value[0]
    assert phi[1, 2] < 0.3 and phi[0, 2] > 0.6  # German copies English's words, and Bengali does not
    count = sum(len(text.split()) for text in PARALLEL.sentences["en"])
    assert {code: len(each) for code, each in words.projections[0].points.items()} == {
        "bn": count,
        "en": count,
    }
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": (3,)}, "no layer 3"),
        ({"groups": (("en", "ta"),)}, "names ta"),
        ({"parallel": Parallel({"en": ["a"] * 9})}, "at least 2 languages"),
        ({"parallel": Parallel({"en": ["a"] * 4, "hi": ["b"] * 4})}, "5 rows"),
        ({"parallel": Parallel({"en": ["a"] * 1_000_001, "hi": ["b"] * 1_000_001})}, "over the limit"),
    ],
)
def test_what_cannot_be_measured_is_refused(changes, message):
    with pytest.raises(XlmindicError, match=message):
        measured(**changes)
