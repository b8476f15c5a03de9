from itertools import islice
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiny import HashTokenizer, tiny_config, tiny_pretrained
from xlmindic.models.packing import Encoded, Text, pack, prediction_shape
from xlmindic.tasks.batches import TrainingBatches
from xlmindic.tasks.finetune import FineTuning
from xlmindic.tasks.kinds.classification import Classification
from xlmindic.tasks.kinds.multiple_choice import MultipleChoice
from xlmindic.tasks.kinds.tagging import Tagging, tagged
from xlmindic.tasks.presets import Recipe
from xlmindic.tasks.task import Example

lengths = st.lists(st.integers(2, 40), min_size=1, max_size=60)


def texts_of(sizes):
    """Each text is its own number, repeated."""
    return [Text([n] * size, [0] * size, [0, size - 1], [n, n]) for n, size in enumerate(sizes, 1)]


def check_rows(ids, documents, sizes):
    for row_ids, row_documents in zip(ids, documents, strict=True):
        for document in set(row_documents) - {0}:
            [number] = set(row_ids[row_documents == document])
            assert (row_documents == document).sum() == sizes[number - 1]


@given(lengths, st.integers(1, 20), st.sampled_from([30, 1000]), st.sampled_from([1, 8]))
@settings(max_examples=40)
def test_an_epoch_holds_every_text_once_and_whole(sizes, batch_size, most_tokens, devices):
    sizing = {"tokens_per_device": lambda config: most_tokens, "devices_per_seed": lambda *_: devices}
    with mock.patch.multiple("xlmindic.tasks.batches", **sizing):
        batches = TrainingBatches([[text] for text in texts_of(sizes)], batch_size, tiny_config())
    assert batches.steps_per_epoch == -(-len(sizes) // batch_size)
    assert batches.shape.rows % devices == 0
    seen = []
    for batch in islice(batches.stream(np.random.default_rng(0)), batches.steps_per_epoch):
        assert 0 < batch.weights.sum() <= 2 * batch_size
        for part, used in enumerate(batch.weights > 0):
            check_rows(batch.inputs.ids[part], batch.inputs.documents[part], sizes)
            assert (batch.inputs.ids[part].ravel()[batch.output_positions[part]] == batch.targets[part])[
                used
            ].all()
            seen += list(batch.targets[part][used])
    assert sorted(seen) == sorted(list(range(1, len(sizes) + 1)) * 2)


@given(lengths, st.sampled_from([1, 8]), st.sampled_from([3, 1000]))
@settings(max_examples=40)
def test_predictions_come_back_once_and_in_order_on_any_device_count(sizes, devices, most_outputs):
    examples = [Encoded([text], False) for text in texts_of(sizes)]
    packed = pack(examples, prediction_shape(examples, 128, devices, most_outputs))
    for batch in packed.batches:
        check_rows(batch.inputs.ids, batch.inputs.documents, sizes)
    outputs = packed.by_example(
        [batch.inputs.ids.ravel()[batch.output_positions] for batch in packed.batches]
    )
    assert [list(each) for each in outputs] == [[n, n] for n in range(1, len(sizes) + 1)]


def test_every_word_is_tagged_at_its_first_piece():
    tokenizer = HashTokenizer()
    kind = Tagging(tokenizer, 10, ["B-LOC", "B-PER", "I-PER", "O"])

    @given(st.lists(st.tuples(st.text("abc", max_size=30), st.sampled_from(kind.labels)), min_size=1))
    def check(pairs):
        words, tags = zip(*pairs, strict=True)
        [encoded] = kind.encode([tagged(words, tags)])
        firsts = [(ids or [tokenizer.special.unk])[0] for ids in tokenizer.encode(words)]
        assert [text.ids[read] for text in encoded.texts for read in text.output_positions] == firsts
        assert tuple(kind.labels[target] for text in encoded.texts for target in text.targets) == tags
        assert max(len(text.ids) for text in encoded.texts) <= 10
        assert encoded.truncated == any(len(word) > 24 for word in words)

    check()


def test_a_long_text_is_cut_and_counted_but_its_options_stay():
    tokenizer = HashTokenizer()
    example = Example("a " * 50, ("b c",), ("d", "b c"))
    [encoded] = MultipleChoice(tokenizer, 12, []).encode([example])
    [a], [d], b_c = tokenizer.encode(["a", "d", "b c"])
    assert [text.ids for text in encoded.texts] == [[2, *[a] * 7, 3, d, 3], [2, *[a] * 7, 3, *b_c, 3]]
    assert encoded.truncated


def test_a_long_text_loses_its_end():
    kind = Classification(HashTokenizer(), 8, ["health"])
    long, short = kind.encode([Example("a " * 7, ("health",)), Example("a " * 6, ("health",))])
    assert (long.truncated, short.truncated, len(long.texts[0].ids)) == (True, False, 8)


def test_a_language_predicts_among_its_own_labels(toy_task):
    task = toy_task()
    tuning = FineTuning(tiny_pretrained(), task, task.fits[0], Recipe(), "float32")
    test = tuning.packed["test"]
    allowed = test.by_example([tuning.label_sets[batch.label_sets] for batch in test.batches])
    assert tuning.kind.labels == ["health", "sports", "travel"]
    assert np.concatenate(allowed).tolist() == [[True, True, False]] * 37 + [[True, True, True]] * 37
