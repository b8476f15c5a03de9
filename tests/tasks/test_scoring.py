import pytest
import seqeval.metrics
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st

from xlmindic.tasks.kinds.tagging import entity_f1, token_macro_f1

tags = st.sampled_from(["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC", "E-LOC", "S-PER", "I-A-B"])
sentences = st.lists(st.lists(st.tuples(tags, tags), min_size=1, max_size=8), min_size=1, max_size=4)


@given(sentences, st.booleans())
@settings(max_examples=300)
def test_entity_f1_matches_seqeval(pairs, mostly_right):
    true = [[tag for tag, _ in sentence] for sentence in pairs]
    predicted = [[pair[not mostly_right or at == 2] for at, pair in enumerate(s)] for s in pairs]
    assert entity_f1(true, predicted).value() == pytest.approx(
        seqeval.metrics.f1_score(true, predicted, zero_division=0)
    )


@given(sentences)
@settings(max_examples=40)
def test_the_papers_metric_matches_scikit_learn(pairs):
    true, predicted = ([[pair[side] for pair in sentence] for sentence in pairs] for side in (0, 1))
    flat = zip(*(pair for sentence in pairs for pair in sentence), strict=True)
    assert token_macro_f1(true, predicted).value() == pytest.approx(
        sklearn.metrics.f1_score(*flat, average="macro")
    )
