"""Make run-76416c0.tar.xz: what the second release added, beside make.py's run of the first.

    git worktree add ../released 76416c0
    python -m tests.released.make_76416c0 ../released

It holds a finished run with floors, a search, a kept QA model and an arm from a transformers folder; a run of
a ModernBERT with Muon that stopped in its steady phase; and an export. Never remake it with newer code.
"""

import json
import shutil
from pathlib import Path

from tests.released.make import LANGUAGES, outputs, pin, save_encoder, write_data

ARCHIVE = Path(__file__).with_name("run-76416c0.tar.xz")
STUDY = """\
languages = ["hi", "bn"]
data = "data"
floors = ["ngrams", "untrained"]
corpus.held_out = 0.1
tokenizer.vocab_size = 200
geometry = {data = "names", resamples = 100}

[pretrain]
steps = 16
batch_size = 8
sequence_length = 32
optimizer = "muon"
learning_rate = 3e-3
warmup_steps = 2
decay_steps = 4
log_every = 4
checkpoint_every = 8
held_out_sequences = 8

[tasks]
kinds = {seeds = 2, batch_size = 8, learning_rate = [1e-3, 1e-2], steps = 4, max_length = 16}
answers = {seeds = 1, batch_size = 8, learning_rate = 1e-2, steps = 4, max_length = 32, keep_model = true}

[arms.uniscript]
scheme = "iso15919"

[arms.uniscript.model]
family = "modernbert"
hidden_size = 16
layers = 2
heads = 2
attention = ["local", "global"]
window = 2

[arms.continued]
model.start_from = "encoder"
"""
STOPPED = ("study", "study.toml", "--out", "stopped", "--arm", "uniscript", "--until", "pretrain")


def write_questions(folder):
    """Each asks for the name in the middle of three."""
    for code in LANGUAGES:
        for path in (folder / "data/tasks/kinds" / code).iterdir():
            words = [json.loads(line)["text"].split()[0] for line in path.read_text("utf-8").splitlines()]
            rows = [
                {"context": f"{before} {word} {after}", "question": before, "answer": word}
                for before, word, after in zip(words, words[1:], words[2:], strict=False)
            ]
            (own := folder / "data/tasks/answers" / code).mkdir(parents=True, exist_ok=True)
            (own / path.name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def make(xlmindic, folder, scratch):
    texts = write_data(folder)
    write_questions(folder)
    (folder / "study.toml").write_text(STUDY)
    save_encoder(folder / "encoder", texts)
    xlmindic("study", "study.toml", "--out", "run")

    texts = texts[::61]
    xlmindic("export", "run/uniscript", "--to", "export")
    (folder / "expected").mkdir()
    expected = {"texts": texts, "outputs": outputs(folder / "export", texts)}
    (folder / "expected/export.json").write_text(json.dumps(expected))

    # As a kill leaves it, between its checkpoints at steps 8 and 16. Resumed, it ends as `run` did.
    xlmindic(*STOPPED)
    for name in ("model", "checkpoints/16"):
        shutil.rmtree(folder / "stopped/uniscript/0" / name)
    xlmindic(*STOPPED, cwd=(resumed := shutil.copytree(folder, scratch / "resumed")))
    weights = "uniscript/0/model/weights.safetensors"
    assert (resumed / "stopped" / weights).read_bytes() == (folder / "run" / weights).read_bytes()


if __name__ == "__main__":
    pin(make, ARCHIVE)
