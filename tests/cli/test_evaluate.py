import pytest
import transformers

from xlmindic.stats.scores import read_scores

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "kala", "jala"]


@pytest.fixture
def folders(tmp_path):
    """A model that knows only Latin words, and a task in two other scripts."""
    config = transformers.BertConfig(
        vocab_size=7,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
        initializer_range=0.3,
    )
    transformers.set_seed(0)
    transformers.BertModel(config).save_pretrained(tmp_path / "model")
    transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(
        tmp_path / "model"
    )
    for name, (time, water) in {
        "hi/train": ("कल", "जल"),
        "hi/test": ("कल", "जल"),
        "bn/test": ("কল", "জল"),
    }.items():
        (tmp_path / "topics" / name).parent.mkdir(parents=True, exist_ok=True)
        rows = [
            f"{' '.join([word] * n)},{label}"
            for n in range(1, 9)
            for word, label in ((time, "t"), (water, "w"))
        ]
        (tmp_path / f"topics/{name}.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    return ["evaluate", tmp_path / "model", "--task", tmp_path / "topics", "--out", tmp_path / "out"]


@pytest.mark.slow
def test_the_scheme_is_applied_to_the_task(command, folders, tmp_path):
    settings = [
        "--set",
        "steps=60",
        "--set",
        "learning_rate=1e-2",
        "--train-languages",
        "hin",
        "--arm",
        "mine",
    ]
    done = command(
        *folders, "--seeds", 2, "--scheme", "iso15919", *settings, env={"XLMINDIC_CACHE": str(tmp_path)}
    )
    assert "mine on topics, zero_shot from hi" in done.stdout, done.stderr
    scores = read_scores([tmp_path / "out/scores.csv"])
    assert [(s.language, s.seed, s.value, s.chance, s.overlap) for s in scores] == [
        (code, seed, 1, 0.5, overlap) for code, overlap in (("bn", 0), ("hi", 16)) for seed in (0, 1)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sib200", "--set", "learning_rat=1"], "Did you mean 'learning_rate'"),
        (["sib20"], "Did you mean 'sib200'"),
    ],
)
def test_a_mistake_is_reported_before_any_model_loads(command, tmp_path, arguments, message):
    done = command("evaluate", "no/model", "--out", tmp_path / "out", "--task", *arguments)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (1, True, False)
