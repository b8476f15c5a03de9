import csv
import dataclasses
import json

import pytest

from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import build
from xlmindic.core.errors import XlmindicError
from xlmindic.models.families import family_of
from xlmindic.tasks.load import load_task
from xlmindic.tasks.presets import resolve_recipe

ROWS = "text,label\n" + "".join(f"पाठ {number},{'ab'[number % 2]}\n" for number in range(40))
TWO = {f"{code}/{split}.csv": ROWS for code in ("hin_Deva", "Marathi") for split in ("train", "test")}


@pytest.fixture
def load(write_task):
    def run(contents, study_languages=None, name="mine", **keys):
        return load_task(name, TaskConfig(path=write_task(contents), **keys), study_languages, None)

    return run


def test_a_tenth_of_train_stands_in_for_dev_whatever_the_order(load):
    task = load(TWO | {"hin_Deva/train.csv": ROWS + ROWS})
    texts = {split: {example.text for example in examples} for split, examples in task.splits["hi"].items()}
    assert (len(texts["train"]), len(texts["dev"]), texts["train"] & texts["dev"]) == (36, 4, set())
    assert texts["dev"] == {example.text for example in task.splits["mr"]["dev"]}


def test_protocols(load):
    def fits(**keys):
        return [(fit.train, fit.test) for fit in load(TWO, **keys).fits]

    assert fits() == [(("hi", "mr"), ("hi", "mr"))]
    assert fits(protocol="per_language") == [(("hi",), ("hi",)), (("mr",), ("mr",))]
    assert fits(train_languages=("hi",)) == [(("hi",), ("hi", "mr"))]
    assert fits(train_languages=("hi",), languages=("mr",)) == [(("hi",), ("mr",))]
    assert fits(study_languages=["hi", "ta"]) == [(("hi",), ("hi",))]


def test_inltkh_leaves_out_telugu_unless_it_is_named(load):
    contents = TWO | {f"te/{split}.csv": ROWS.replace("पाठ", "పాఠం") for split in ("train", "test")}
    task = load(contents, ["hi", "te"], name="inltkh")
    assert (task.languages(), "ACTSA" in task.notes[0]) == (("hi",), True)
    assert load(contents, name="inltkh", languages=("hi", "te")).languages() == ("hi", "te")


def test_overlap_counts_normalised_text_that_the_fit_has_met(load):
    test = "text,label\nपाठ  1,b\nक़ल,a\nnew,a\nकेवल मराठी,a"
    more = {"hin_Deva/train.csv": ROWS + "\u0958ल,a", "Marathi/train.csv": ROWS + "केवल मराठी,a"}
    contents = TWO | more | {"hin_Deva/test.csv": test}
    together, alone = load(contents), load(contents, protocol="per_language")
    assert (together.overlap(together.fits[0])["hi"], alone.overlap(alone.fits[0])["hi"]) == (3, 2)


def test_identity_follows_the_examples_and_not_the_file(load):
    resaved = {name: "\ufeff" + ROWS.replace(",", ";").replace("\n", "\r\n") for name in TWO}
    assert load(resaved, seeds=20).data == load(TWO).data
    assert load(TWO | {"Marathi/test.csv": ROWS + "more,a"}).data != load(TWO).data


def test_what_is_left_out_or_never_trained_is_noted(load):
    notes = " ".join(load(TWO | {"Marathi/test.csv": ROWS + "x,\n,a\ny,c\ntext,label"}).notes)
    for words in (
        "1 row(s) with no label",
        "1 row(s) with no text",
        "a repeated header",
        "never trained (c)",
    ):
        assert words in notes


@pytest.mark.parametrize(
    ("contents", "keys", "message"),
    [
        (
            TWO | {"Marathi/train.csv": ROWS.replace(",b", ",a")},
            {},
            "every mr training example is labelled 'a'",
        ),
        (TWO | {"Marathi/test.csv": "text,label\nक,0\nख,1"}, {}, "mr test labels"),
        (TWO | {"Marathi/test.tsv": ROWS}, {}, "the same split"),
        (TWO | {"Marathi/dev.xls": ROWS}, {}, "CSV UTF-8"),
        (TWO | {"Marathi/test.csv": "क,O\nख,B-PER"}, {}, "reads as tagging"),
        (TWO | {"klingonese/test.csv": ROWS}, {}, "names a language"),
        ({"hi/train.csv": ROWS}, {}, "no test split"),
        ({"hi/test.csv": ROWS}, {}, "no train split in hi"),
        (TWO, {"languages": ("ta",)}, "no data in ta. It has hi, mr"),
        (TWO, {"preset": "sib20"}, "Did you mean 'sib200'"),
    ],
)
def test_a_task_that_cannot_give_a_true_score_is_refused(load, contents, keys, message):
    with pytest.raises(XlmindicError, match=message):
        load(contents, **keys)


@pytest.mark.parametrize(
    "table",
    [{"epochs": 1, "steps": 1}, {"protocol": "zero_shot"}, {"path": "a", "dataset": "b"}, {"seeds": 0}],
)
def test_keys_that_contradict_each_other_are_refused(table):
    with pytest.raises(XlmindicError, match=r"tasks\.x"):
        build(TaskConfig, table, "tasks.x")


def test_presets_follow_the_family_and_yield_key_by_key():
    config = TaskConfig(preset="md")
    albert, rembert = (
        resolve_recipe(config, family_of(name).finetuning_recipe) for name in ("albert", "rembert")
    )
    assert dataclasses.astuple(albert) == (32, 2e-5, 0.01, 0.5, 0, 0.1, 20, None, 512, "first", None)
    assert dataclasses.astuple(rembert) == (16, 8e-6, 0.1, 0.1, 0.1, 0.1, None, 2500, 512, "first", None)
    recipe = resolve_recipe(TaskConfig(preset="md", epochs=2, label_smoothing=0.0), "steps")
    assert (recipe.epochs, recipe.steps, recipe.label_smoothing, recipe.learning_rate) == (2, None, 0, 8e-6)


def test_a_hub_data_set_is_read_by_its_own_label_names_and_then_from_the_cache(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setenv("XLMINDIC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.chdir(tmp_path)
    tags = datasets.ClassLabel(names=["B-LOC", "B-ORG", "B-PER", "I-LOC", "I-ORG", "I-PER", "O"])
    features = datasets.Features(tokens=datasets.List(datasets.Value("string")), ner_tags=datasets.List(tags))
    rows = datasets.Dataset.from_dict({"tokens": [["राम", "है"]], "ner_tags": [[2, 6]]}, features)
    configs = []
    for subset in ("wiki-ner.hi", "wstp.bn"):
        splits = ("train", "validation", "test")
        for split in splits:
            rows.to_parquet(tmp_path / "glue" / subset / f"{split}.parquet")
        paths = [{"split": split, "path": f"{subset}/{split}.parquet"} for split in splits]
        configs.append({"config_name": subset, "data_files": paths})
    (tmp_path / "glue/README.md").write_text(f"---\nconfigs: {json.dumps(configs)}\n---\n")
    task = load_task("wiki-ner", TaskConfig(dataset="glue"), None, None)
    assert list(task.splits) == ["hi"]
    assert task.splits["hi"]["dev"][0].labels == ("B-PER", "O")
    assert load_task("wiki-ner", TaskConfig(path="glue"), None, None).data == task.data
    (tmp_path / "glue").rename(tmp_path / "gone")
    assert load_task("wiki-ner", TaskConfig(dataset="glue"), None, None).data == task.data


def test_the_real_files_keep_every_row(real_data):
    def sizes(name):
        task = load_task(name, TaskConfig(), ["bn", "gu", "mr", "or", "pa"], str(real_data))
        return task, {code: len(splits["test"]) for code, splits in task.splits.items()}

    sib, counts = sizes("sib200")
    assert set(counts.values()) == {204}
    assert {len(splits["train"]) for splits in sib.splits.values()} == {701}
    with (real_data / "tasks/sib200/ben_Beng/train.tsv").open(encoding="utf-8", newline="") as file:
        texts = [row["text"].strip() for row in csv.DictReader(file, delimiter="\t")]
    assert [example.text for example in sib.examples("train", ["bn"])] == texts
    news, counts = sizes("news")
    assert counts == {"bn": 2997, "gu": 3346, "mr": 2761, "or": 3524, "pa": 3368}
    assert [len(news.labels([code])) for code in counts] == [10, 10, 12, 10, 10]
    assert news.labels(list(counts)).count("sports") == 1
    assert sizes("wikiann")[1] == {"bn": 1000, "gu": 100, "mr": 1000, "pa": 100}


def test_every_indicglue_download_reads(real_data):
    for folder in (real_data / "tasks/indicglue-samples").iterdir():
        task = load_task(folder.name, TaskConfig(path=str(folder)), None, None)
        preset, code = folder.name.split(".")
        assert (task.config.preset, task.languages()) == (preset, (code,))
        assert len(task.splits[code]["test"]) == {"csqa": 20, "md": 4, "wiki-ner": 3, "wstp": 3}.get(
            preset, 6
        )


def test_the_news_preset_reads_the_article_beside_a_headline(tmp_path):
    rows = [{"headline": f"ਸਿਰਲੇਖ {n} ਇਹ ਹੈ", "news": f"ਇਹ ਖ਼ਬਰ {n} ਅੱਜ ਦੀ ਹੈ", "class": n % 2} for n in range(30)]
    (tmp_path / "pa").mkdir()
    for split in ("train", "test"):
        (tmp_path / f"pa/{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = load_task("news", TaskConfig(preset="news", path=str(tmp_path)), ["pa"], None)
    assert {example.text for example in task.splits["pa"]["test"]} == {row["news"] for row in rows}
    with pytest.raises(XlmindicError, match="only one would be read"):
        load_task("mine", TaskConfig(path=str(tmp_path)), ["pa"], None)
