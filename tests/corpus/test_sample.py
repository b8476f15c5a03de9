import pytest

from xlmindic.config.corpus import TokenizerConfig
from xlmindic.corpus.clean import sampling_probabilities, tokenizer_sample


def repeated(corpus, config):
    return (line for line, times in tokenizer_sample(corpus, config) for _ in range(times))


def test_shares_follow_the_temperature():
    sizes = {"hi": 9e10, "as": 1e10}
    assert sampling_probabilities(sizes, 1) == pytest.approx({"hi": 0.9, "as": 0.1})
    assert sampling_probabilities(sizes, 2) == pytest.approx({"hi": 0.75, "as": 0.25})
    assert sampling_probabilities(sizes, 0.001) == pytest.approx({"hi": 1, "as": 0})


@pytest.mark.parametrize("characters", [60_000, 10**8])
def test_each_language_gets_its_share_of_training_lines(clean, documents, characters):
    corpus = clean({"hi": documents("hi", 2700), "bn": documents("bn", 300)}, held_out=0.1)
    config = TokenizerConfig(temperature=2, sample_characters=characters)
    lines = list(repeated(corpus, config))
    assert lines == list(repeated(corpus, config))
    total = min(characters, sum(corpus.sizes().values()))
    for code, share in {"hi": 0.75, "bn": 0.25}.items():
        own = set("\n".join(corpus.documents(code, "train")).split("\n"))
        assert sum(len(line) for line in lines if line in own) == pytest.approx(share * total, rel=0.12)
        assert not set(lines) & set("\n".join(corpus.documents(code, "held_out")).split("\n"))
    last = set("\n".join(documents("hi", 2700)[-270:]).split("\n"))
    assert set(lines) & last


def test_long_lines_are_cut_and_lose_nothing(clean, documents):
    texts = [" ".join(documents("hi", 50, seed)).replace("\n", " ") + " " + "क" * 1200 for seed in (0, 1)]
    corpus = clean({"hi": texts})
    lines = list(repeated(corpus, TokenizerConfig()))
    (text,) = corpus.documents("hi", "train")
    assert max(map(len, lines)) <= 500
    assert " ".join(lines).split() == [*text.split()[:-1], "क" * 500, "क" * 500, "क" * 200]
