"""Fine-tuning and cloze against transformers + torch."""

import jax
import numpy as np
import pytest
import torch
import transformers

from tests.tiny import HashTokenizer, tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.hub.load import load_encoder
from xlmindic.hub.weights import to_transformers
from xlmindic.models.step import start_state
from xlmindic.tasks import batches
from xlmindic.tasks.evaluate import dev_score, evaluate, saved_scores
from xlmindic.tasks.finetune import FineTuning
from xlmindic.tasks.kinds.cloze import answer_cloze
from xlmindic.tasks.load import load_task
from xlmindic.tasks.presets import resolve_recipe
from xlmindic.tasks.task import Example

MODEL = tiny_pretrained("bert", HashTokenizer(5006))
SHAPE = {"vocab_size": 5006, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"intermediate_size": 64, "max_position_embeddings": 64}
SHAPE |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
HEADS = {
    "classification": transformers.BertForSequenceClassification,
    "multiple_choice": transformers.BertForSequenceClassification,
    "tagging": transformers.BertForTokenClassification,
    "pairs": transformers.BertForSequenceClassification,
    "question_answering": transformers.BertForQuestionAnswering,
}


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, torch's threads only wait for one another."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def in_torch(head, weights, classes=1):
    model = head(transformers.BertConfig(**SHAPE, num_labels=classes))
    state = to_transformers(weights, MODEL.config, head.__name__.partition("For")[2])
    tensors = {name: torch.tensor(array) for name, array in state.items()}
    assert not model.load_state_dict(tensors, strict=False).unexpected_keys
    return model


def torch_loss(model, task, encoded, smoothing):
    """One unpadded text at a time."""

    def logits(text):
        ids, segments = torch.tensor([text.ids]), torch.tensor([text.segments])
        return model(ids, token_type_ids=segments).logits[0]

    pairs = []
    if task.kind.name == "question_answering":
        for text in (text for example in encoded for text in example.texts):
            scores = model(torch.tensor([text.ids]), token_type_ids=torch.tensor([text.segments]))
            pairs += zip(
                (scores.start_logits[0], scores.end_logits[0]),
                divmod(int(text.targets[0]), 2**15),
                strict=True,
            )
    for example in () if pairs else encoded:
        if task.kind.name == "multiple_choice":
            right = [text.targets[0] for text in example.texts].index(1)
            pairs.append((torch.cat([logits(text) for text in example.texts]), right))
        for text in example.texts if task.kind.name != "multiple_choice" else ():
            rows = logits(text)[text.output_positions] if task.kind.name == "tagging" else [logits(text)]
            pairs += zip(rows, text.targets, strict=True)
    entropy = torch.nn.CrossEntropyLoss(label_smoothing=smoothing)
    return torch.stack([entropy(row, torch.tensor(target)) for row, target in pairs]).mean()


def prepare(toy_task, kind, **keys):
    settings = {"languages": ("hi",), "batch_size": 75, "classifier_dropout": 0.0, "label_smoothing": 0.1}
    task = toy_task(kind, **settings, **keys)
    tuning = FineTuning(MODEL, task, task.fits[0], resolve_recipe(task.config, "epochs"), "float32")
    first = tuning.first_weights(np.random.default_rng([0, 0]))
    whole = tuning.vocabulary.restore(first, MODEL.weights, 1)
    peer = in_torch(HEADS[kind], whole, len(tuning.kind.labels) or 1)
    return tuning, first, peer, tuning.kind.encode(task.splits["hi"]["train"])


@pytest.mark.parametrize("kind", ["tagging", "multiple_choice"])
def test_the_packed_loss_is_that_of_texts_one_by_one(toy_task, kind):
    tuning, weights, peer, encoded = prepare(toy_task, kind)
    training, batch = tuning.training, next(tuning.batches.stream(np.random.default_rng(0)))

    @jax.jit
    def first_loss(weights, batch):
        return training.update(start_state(weights, training.optimizer), batch, jax.random.key(0))[1]["loss"]

    loss = first_loss(weights, batch)
    assert float(loss) == pytest.approx(torch_loss(peer, tuning.task, encoded, 0.1).item(), abs=1e-5)


@pytest.mark.parametrize(
    "kind",
    ["classification", "question_answering", pytest.param("pairs", marks=pytest.mark.slow)],
)
def test_whole_runs_agree_with_microbatches_shared_rows_and_a_trimmed_vocabulary(toy_task, monkeypatch, kind):
    monkeypatch.setattr(batches, "tokens_per_device", lambda config: 150)
    monkeypatch.setattr(batches, "devices_per_seed", lambda config, tokens: 2)
    tuning, _, peer, encoded = prepare(
        toy_task, kind, epochs=5, weight_decay=0.5, warmup_ratio=0.2, embedding_learning_rate=0.02
    )
    tuning.checks = {5}
    assert len(tuning.batches.microbatches) > 1
    assert len(tuning.vocabulary.rows) < MODEL.config.vocab_size
    [tuned] = tuning.run([0], lambda amount: None)

    words = peer.get_input_embeddings().weight
    groups = [
        {"params": [own], "weight_decay": 0.5 * (own.ndim > 1), "lr": 0.02 if own is words else 5e-3}
        for own in peer.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=5e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 1, 5)
    for _ in range(5):
        optimizer.zero_grad()
        torch_loss(peer, tuning.task, encoded, 0.1).backward()
        torch.nn.utils.clip_grad_norm_(peer.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    state = to_transformers(tuning.whole_weights(tuned), MODEL.config, tuning.kind.transformers_class)
    # It moves every token's logit alike, so its gradient is rounding alone, which Adam scales up.
    state.pop("qa_outputs.bias", None)
    for name, ours in state.items():
        np.testing.assert_allclose(ours, peer.state_dict()[name], atol=1e-4, err_msg=name)
    if kind != "classification":
        return
    tests = tuning.kind.encode(tuning.task.splits["hi"]["test"])
    theirs = [peer(torch.tensor([example.texts[0].ids])).logits.argmax().item() for example in tests]
    assert tuned.predictions["hi"] == [(tuning.kind.labels[number],) for number in theirs]


def masked_log_probability(peer, ids, mask, pieces):
    with torch.no_grad():
        log_p = peer(torch.tensor([ids])).logits[0].log_softmax(-1)
    return log_p[ids.index(mask) + np.arange(len(pieces)), pieces].sum().item()


def test_cloze_multiplies_the_probabilities_of_one_mask_for_each_piece():
    peer = in_torch(transformers.BertForMaskedLM, MODEL.weights).eval()
    options = ("three pieces", "one", "a longer candidate", "two", "four")
    examples = [
        Example(text, ("one",), options) for text in ("it is <MASK> here", "<MASK> first", "last <MASK>")
    ]
    for example, answer in zip(examples, answer_cloze(MODEL, examples, 64, "cloze"), strict=True):
        before, after = MODEL.tokenizer.encode(example.text.split("<MASK>"))
        pieces = MODEL.tokenizer.encode(options)
        theirs = [masked_log_probability(peer, [2, *before, *[4] * len(p), *after, 3], 4, p) for p in pieces]
        np.testing.assert_allclose(answer.log_probabilities, theirs, atol=1e-4)
        assert answer.choice("accuracy") == np.argmax(theirs)
        assert answer.choice("accuracy_normalised") == np.argmax(np.divide(theirs, list(map(len, pieces))))


def test_cloze_is_scored_once_and_keeps_the_blank_of_a_long_question(write_task, tmp_path):
    long = "word " * 80 + "<MASK>" + " end" * 80
    rows = [{"question": text, "options": ["a", "b"], "answer": "a"} for text in (long, "is <MASK>")]
    task = load_task("csqa", TaskConfig(path=write_task({"en.jsonl": rows})), None, None)
    scores = evaluate(MODEL, task, folder := tmp_path / "csqa", "arm")
    assert (saved_scores(folder, "arm"), dev_score(folder)) == (scores, None)
    assert {(score.protocol, score.precision) for score in scores} == {("no fine-tuning", "float32")}
    assert [(s.metric, s.seed, s.truncated, s.chance) for s in scores] == [
        ("accuracy", None, 1, 0.5),
        ("accuracy_normalised", None, 1, 0.5),
    ]
    [answer] = answer_cloze(MODEL, task.splits["en"]["test"][:1], 16, "cloze")
    [word, end, piece] = MODEL.tokenizer.encode(["word", "end", "a"])
    peer = in_torch(transformers.BertForMaskedLM, MODEL.weights).eval()
    theirs = masked_log_probability(peer, [2, *word * 3, 4, *end * 7, 3], 4, piece)
    assert answer.log_probabilities[0] == pytest.approx(theirs, abs=1e-4)


@pytest.mark.slow
def test_csqa_with_mbert(real_data, count=1):
    name = "google-bert/bert-base-multilingual-cased"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        peer = transformers.AutoModelForMaskedLM.from_pretrained(name)
    except OSError:
        pytest.skip("the Hub is out of reach")
    task = load_task("csqa", TaskConfig(path=str(real_data / "tasks/indicglue-samples")), None, None)
    examples = [example for splits in task.splits.values() for example in splits["test"][:count]]
    for example, answer in zip(
        examples, answer_cloze(load_encoder(name), examples, 512, "csqa"), strict=True
    ):
        theirs = []
        for pieces in tokenizer(list(example.parts), add_special_tokens=False).input_ids:
            ids = tokenizer(example.text.replace("<MASK>", "[MASK]" * len(pieces))).input_ids
            theirs.append(masked_log_probability(peer, ids, tokenizer.mask_token_id, pieces))
        np.testing.assert_allclose(answer.log_probabilities, theirs, atol=1e-3)
        assert answer.choice("accuracy") == np.argmax(theirs)
