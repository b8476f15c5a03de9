import json
import lzma

import jax
import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from torchmetrics.functional.text import squad

from tests.tiny import HashTokenizer, tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.load import load_encoder, load_head
from xlmindic.models.config import Compute
from xlmindic.models.packing import pack
from xlmindic.tasks.answers import answer_f1, exact_match
from xlmindic.tasks.batches import scoring_shape
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.finetune import Network
from xlmindic.tasks.floors import ngram_floor
from xlmindic.tasks.kinds.question_answering import QuestionAnswering
from xlmindic.tasks.load import load_task
from xlmindic.tasks.spans import align
from xlmindic.tasks.task import Example
from xlmindic.text.pipeline import Pipeline

CONTEXT = "  𝒜 राम आया।\r\nफिर (राम) गया, 1947 में।"
SECOND = CONTEXT.rindex("राम")
ANSWERS = st.text("ab Athe.,-'1", max_size=14)


def as_squad(*questions):
    return json.dumps({"version": "2", "data": [{"paragraphs": [{"context": CONTEXT, "qas": questions}]}]})


def asked(text="राम", start=SECOND, **more):
    return {"question": "कौन गया?", "answers": [{"text": text, "answer_start": start}], **more}


@pytest.fixture
def read(write_task):
    def run(content, suffix="json"):
        files = {f"hi/{split}.{suffix}": content for split in ("train", "dev", "test")}
        return load_task("qa", TaskConfig(path=write_task(files)), None, None)

    return run


@pytest.mark.parametrize(
    "content",
    [
        as_squad(asked()),
        as_squad(asked(start=SECOND + 1)),  # as JavaScript counts
        [
            {
                "context": CONTEXT,
                "question": "कौन गया?",
                "answers": {"text": ["राम"], "answer_start": [SECOND]},
            }
        ],
        [{"context": CONTEXT, "question": "कौन गया?", "answer": "राम", "answer_start": SECOND}],
    ],
)
def test_each_layout_gives_the_answers_place_in_the_context_as_written(read, content):
    assert read(content).splits["hi"]["test"] == [Example(CONTEXT, ("राम",), ("कौन गया?", str(SECOND), "hi"))]


def test_every_question_counts_whether_or_not_it_has_an_answer(read):
    none = [asked("", None), asked(is_impossible=True), {"question": "कब?", "answers": []}]
    task = read(as_squad(asked(), asked(), asked("सीता"), *none))
    examples = task.splits["hi"]["test"]
    assert [example.labels for example in examples] == [("राम",), ("राम",), ("सीता",), (), (), ()]
    assert "1 answer(s) are not in their contexts" in task.notes[0]
    kind = task.kind(HashTokenizer(), 64, [])
    assert (len(kind.units(kind.encode(examples))), kind.chance(examples)["f1"]) == (5, 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_squad(asked("हाँ")), "0 of its 1 questions"),
        (as_squad(asked("", 0)), "no hi dev question has an answer"),
        (as_squad({"answers": []}), "article 1"),
        (as_squad(asked(), {"question": "कब?"}), "question 2 lacks its 'answers'"),
        (
            as_squad(asked(), {"question": "कब?", "answers": [{"span": 1}]}),
            "question 2, an answer has no 'text'",
        ),
    ],
)
def test_what_cannot_be_scored_is_refused(read, content, message):
    with pytest.raises(XlmindicError, match=message):
        read(content)


def test_a_test_set_whose_answers_are_withheld_is_warned_of(write_task, capsys):
    path = write_task({"hi/train.json": as_squad(asked()), "hi/test.json": as_squad(asked("", 0))})
    task = load_task("qa", TaskConfig(path=path), None, None)
    assert "the test answers are withheld" in capsys.readouterr().err and not task.scored(task.fits[0])


@given(st.text("ab1 ,(।कि中\n", max_size=60))
def test_units_keep_the_tokens_of_the_whole_text_and_cover_it_in_order(text):
    [aligned] = align(HashTokenizer(), [text])
    if max(map(len, text.split()), default=0) <= 32:
        assert [aligned.ids] == HashTokenizer().encode([text])
    assert "".join(text[start:end] for start, end in aligned.characters) == "".join(text.split())
    assert (np.diff(aligned.tokens.ravel()) >= 0).all()
    assert {at for first, last in aligned.tokens for at in range(first, last + 1)} == {
        *range(len(aligned.ids))
    }


@settings(max_examples=40)
@given(st.integers(0, 59), st.integers(1, 2), st.integers(1, 30), st.integers(12, 40))
def test_the_target_of_some_window_decodes_to_the_answer(first, count, question_words, max_length):
    words = [f"w{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(60)]
    context, answer = " ".join(words), " ".join(words[first : first + count])
    example = Example(context, (answer,), ("why " * question_words, str(context.index(answer))))
    kind = QuestionAnswering(HashTokenizer(), max_length, [])
    [encoded] = kind.encode([example])
    logits = [np.zeros((len(text.ids), 2)) for text in encoded.texts]
    for text, own in zip(encoded.texts, logits, strict=True):
        own[divmod(text.targets[0], 2**15), [0, 1]] = 1
    assert kind.decode(example, np.concatenate(logits)) == (answer,)
    assert max(map(len, logits)) <= max_length
    assert encoded.truncated == (question_words > (max_length - 3) // 2)


@given(st.lists(st.tuples(st.lists(ANSWERS, min_size=1, max_size=3), ANSWERS), min_size=1, max_size=4))
def test_english_scores_are_torchmetrics(rows):
    ours = [
        metric([a for a, _ in rows], [(g,) for _, g in rows], "en") for metric in (answer_f1, exact_match)
    ]
    guesses = [{"prediction_text": guess, "id": str(n)} for n, (_, guess) in enumerate(rows)]
    truths = [{"answers": {"text": answers}, "id": str(n)} for n, (answers, _) in enumerate(rows)]
    theirs = squad(guesses, truths)
    assert [each.value() for each in ours] == pytest.approx(
        [theirs["f1"].item() / 100, theirs["exact_match"].item() / 100], abs=1e-6
    )


@pytest.mark.parametrize(
    ("language", "true", "guess", "f1"),
    [
        ("hi", "नई दिल्ली।", "“नई दिल्ली”", 1),
        ("hi", "the दिल्ली", "दिल्ली", 2 / 3),
        ("de", "der Hund", "Hund", 1),
        ("ar", "الكتاب", "كتاب", 1),
        ("zh", "北京大学", "北京", 2 / 3),
    ],
)
def test_each_language_has_mlqas_rules(language, true, guess, f1):
    assert answer_f1([(true,)], [(guess,)], language).value() == pytest.approx(f1)


def test_it_learns_to_answer_across_windows_and_to_abstain(toy_task, tmp_path):
    task = toy_task("question_answering", max_length=12, languages=("hi",), epochs=12)
    f1, exact = evaluate(tiny_pretrained(layers=1), task, tmp_path, "arm")
    assert (f1.metric, exact.metric, exact.examples) == ("f1", "exact_match", 37)
    assert 0 < exact.chance < 0.5 and exact.value > 0.9
    [path] = tmp_path.glob("*/all/seed-0/predictions.jsonl")
    rows = list(map(json.loads, path.read_text().splitlines()))
    assert exact.value == np.mean([row["prediction"] in (row["label"] or [""]) for row in rows])
    assert ngram_floor(task, Pipeline(), tmp_path, "arm")[1].value == pytest.approx(1 - exact.chance)


@pytest.mark.slow
def test_a_published_model_gives_transformers_logits_on_xquad(real_data, write_task):
    name = "distilbert/distilbert-base-cased-distilled-squad"
    try:
        peer = transformers.AutoModelForQuestionAnswering.from_pretrained(name)
    except OSError:
        pytest.skip("the Hub is out of reach")
    content = lzma.decompress((real_data / "downloads/xquad/xquad.en.json.xz").read_bytes()).decode()
    path = write_task({"en/train.json": content, "en/test.json": content})
    examples = load_task("xquad", TaskConfig(path=path), None, None).splits["en"]["test"]
    examples = [example for example in examples if len(example.text) < 600][::60]
    model, tokenizer = load_encoder(name), transformers.AutoTokenizer.from_pretrained(name)
    kind = QuestionAnswering(model.tokenizer, 512, [])
    network, weights = (
        Network(model.config, Compute(), QuestionAnswering, 0),
        model.weights | load_head(name)[1],
    )
    packed = pack(encoded := kind.encode(examples), scoring_shape(encoded, 1))
    found = packed.by_example([jax.jit(network.logits)(weights, batch) for batch in packed.batches])
    for example, logits in zip(examples, found, strict=True):
        with torch.no_grad():
            theirs = peer(tokenizer(example.parts[0], example.text, return_tensors="pt").input_ids)
        np.testing.assert_allclose(logits, torch.cat([theirs.start_logits, theirs.end_logits]).T, atol=1e-4)
    assert kind.score(examples, list(map(kind.decode, examples, found)))["f1"] > 0.6
