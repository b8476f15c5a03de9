"""Pairs, parts of speech, COPA and retrieval, in the layouts in which they are published."""

import lzma
import shutil

import conllu
import numpy as np
import pytest

from tests.tasks.test_layouts import load, read, refusal
from tests.tiny import tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.models.encode import encode
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.floors import ngram_floor
from xlmindic.tasks.load import load_task
from xlmindic.tasks.task import Example
from xlmindic.text.pipeline import Pipeline

MODEL = tiny_pretrained(layers=1)
PAIRS = [("राम घर गया है", "राम कहीं गया है", "yes"), ("सीता खेल रही है", "सीता सो रही है", "no")]
WORDS = ["1-2 घरात _ _", "1 घरा NOUN NN", "2 त ADP PSP", "2.1 आहे AUX VM", '3 " PUNCT SYM', "4 # SYM SYM"]
CONLLU = '# text = घरात, "\n' + "".join(
    "\t".join([n, word, "_", upos, xpos, *"_____"]) + "\n" for n, word, upos, xpos in map(str.split, WORDS)
)


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("", {}),
        ("premise\thypothesis\tlabel\n", {}),
        ("Sentence1\tSentence2\tgold_label\n", {}),
        ("claim\tevidence\tlabel\n", {"text_column": "claim", "pair_column": 2}),
        ("", {"kind": "pairs"}),
    ],
)
def test_both_texts_of_a_pair_are_read(header, keys):
    file = read("a.tsv", header + "".join("\t".join(row) + "\n" for row in PAIRS * 2), **keys)
    assert file.examples == [Example(first, (label,), (second,)) for first, second, label in PAIRS * 2]


def test_a_third_text_beside_a_pair_is_not_dropped_unasked():
    content = "premise\thypothesis\tcontext\tlabel\n" + "".join(f"{a}\t{b}\t{a}\t{c}\n" for a, b, c in PAIRS)
    assert "'context'" in refusal(read, "a.tsv", content)


def test_the_longer_text_of_a_pair_is_cut_first():
    kind = load("pairs").kind(MODEL.tokenizer, 11, [])
    sizes = [(20, 2), (2, 20), (20, 20), (4, 4)]
    encoded = kind.encode([kind.unlabelled(("a " * first, "b " * second)) for first, second in sizes])
    assert [(sum(each.texts[0].segments) - 1, each.truncated) for each in encoded] == [
        (2, True), (6, True), (4, True), (4, False),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("labels", "right"), [((0, 1), "कख"), ((1, 2), "कख"), ((0.0, 1.0), "कख"), ((1, 1), "खख")]
)
def test_copa_has_its_premise_and_a_numbered_label(labels, right):
    row = '{{"premise": "राम गया।", "choice1": "क", "choice2": "ख", "question": "cause", "label": {}}}\n'
    file = read("a.jsonl", "".join(map(row.format, labels)))
    assert file.examples == [Example("राम गया। cause", (each,), ("क", "ख")) for each in right]


def words_by_conllu(text, tag):
    sentences = ([word for word in each if isinstance(word["id"], int)] for each in conllu.parse(text))
    return [[(word["form"], word[tag]) for word in sentence] for sentence in sentences]


def words(examples):
    return [list(zip(example.parts, example.labels, strict=True)) for example in examples]


@pytest.mark.parametrize(
    ("keys", "tag"), [({}, "upos"), ({"label_column": "XPOS"}, "xpos"), ({"label_column": 5}, "xpos")]
)
@pytest.mark.parametrize(("name", "ending"), [("a.conllu", "\n"), ("a.txt", "\r\n")])
def test_conllu_is_read_as_the_conllu_package_reads_it(keys, tag, name, ending):
    file = read(name, f"{CONLLU}\n{CONLLU}".replace("\n", ending), **keys)
    assert words(file.examples) == words_by_conllu(f"{CONLLU}\n{CONLLU}", tag)
    assert "2 multiword token(s)" in file.notes[0] and "2 empty node(s)" in file.notes[0]


def test_a_conllu_column_that_is_not_filled_and_a_short_line_are_refused():
    assert "set label_column" in refusal(read, "a.conllu", CONLLU, label_column="feats")
    assert "line 9, it is not CoNLL-U's ten" in refusal(read, "a.conllu", f"{CONLLU}\n1\tघर\n")


def test_plain_tags_are_scored_by_accuracy_over_words(tmp_path):
    task = load("pos-two-columns", seeds=1, steps=1)
    examples = task.splits["hi"]["test"]
    assert (task.kind.name, len(examples)) == ("tagging", 4)
    guesses = [("X", *example.labels[1:]) for example in examples]
    assert task.kind.score(examples, guesses) == {"accuracy": 12 / 16}


def test_entities_in_one_split_and_plain_tags_in_another_are_refused(write_task):
    path = write_task({"hi/train.conll": "राम\tB-PER\nआया\tO\n", "hi/test.conllu": CONLLU})
    assert "hi train mark entities" in refusal(load_task, "t", TaskConfig(path=path), None, None)


@pytest.mark.parametrize("layout", ["files", "parallel"])
def test_retrieval_finds_what_numpy_finds(write_task, tmp_path, layout):
    english = [f"{word} n{n} x{n % 3}" for n, word in enumerate(["sun", "moon", "star", "sky"] * 3)]
    hindi = [f"{'कखग'[n % 3]}घ n{n if n % 4 else 0}" for n in range(12)]
    files = {"hi/test.jsonl": [{"text": a, "translation": b} for a, b in zip(hindi, english, strict=True)]}
    files = files if layout == "files" else {"hi.txt": "\n".join(hindi), "en.txt": "\n".join(english)}
    task = load_task("r", TaskConfig(path=write_task(files), kind="retrieval", layer=0), None, None)
    [score] = evaluate(MODEL, task, tmp_path, "arm")
    ours, theirs = (encode(MODEL, texts, layer=0) for texts in (hindi, english))
    nearest = (ours @ theirs.T / np.linalg.norm(theirs, axis=1)).argmax(1)
    assert 0 < score.value == np.mean(nearest == np.arange(12)) < 1
    assert (score.language, score.examples, score.chance, score.seed) == ("hi", 12, 1 / 12, None)
    assert ngram_floor(task, Pipeline(), tmp_path, "arm")[0].value == 10 / 12


@pytest.mark.parametrize("name", ["UD_Hindi-PUD/hi_pud-ud-test", "UD_Marathi-UFAL/mr_ufal-ud-train"])
def test_the_treebanks_are_read_as_the_conllu_package_reads_them(real_data, name):
    path = real_data / f"downloads/{name}.conllu.xz"
    assert words(read(path).examples) == words_by_conllu(lzma.decompress(path.read_bytes()).decode(), "upos")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "name", "count"),
    [
        ("hi", "xnli/dev-hi.tsv", 2490),
        ("hi", "xquad/xquad.hi.json", 1190),
        ("bn", "tydiqa/tydiqa.goldp.bn.dev.json", 113),
        ("ta", "xcopa/ta/test.ta.jsonl", 500),
        ("mr", "UD_Marathi-UFAL/mr_ufal-ud-test.conllu", 47),
    ],
)
def test_each_download_runs_and_every_example_counts(real_data, tmp_path, code, name, count):
    (folder := tmp_path / "task" / code).mkdir(parents=True)
    suffix, is_blind = f"{name.rpartition('.')[2]}.xz", "tydiqa" in name
    shutil.copy(real_data / f"downloads/{name}.xz", folder / f"test.{suffix}")
    train = real_data / f"downloads/{'xquad/xquad.en.json' if is_blind else name}.xz"
    shutil.copy(train, folder.parent / f"train.{'en' if is_blind else code}.{suffix}")
    task = load_task("task", TaskConfig(path=str(folder.parent), seeds=1, steps=2), None, None)
    scores = evaluate(MODEL, task, tmp_path / "out", "arm")
    assert {score.examples for score in scores} == (set() if is_blind else {count})  # its answers are blank
    [predictions] = (tmp_path / "out").rglob("predictions.jsonl")
    assert len(predictions.read_bytes().splitlines()) == count
