"""Make run.tar.xz: a tiny study run by the released commit, with the values that it gives.

    git worktree add ../released 877c7c9
    python -m tests.released.make ../released

The archive pins that release. Make a new one beside it for a later release; never remake it with newer code.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from babel import Locale

ARCHIVE = Path(__file__).with_name("run.tar.xz")
LANGUAGES = ["bn", "hi"]
STUDY = """\
languages = ["hi", "bn"]
data = "data"
corpus.held_out = 0.1
tokenizer.vocab_size = 200
model = {embedding_size = 8, hidden_size = 16, ffn_size = 16, layers = 1, heads = 2, init = "fast"}
geometry = {data = "names", resamples = 100}

[pretrain]
steps = 12
batch_size = 8
sequence_length = 32
learning_rate = 3e-3
log_every = 4
checkpoint_every = 8
held_out_sequences = 8

[tasks]
kinds = {seeds = 2, batch_size = 8, learning_rate = 1e-2, steps = 4, max_length = 16, keep_model = true}
choice = {seeds = 2, batch_size = 8, learning_rate = 1e-2, steps = 4, max_length = 24}
tags = {seeds = 2, batch_size = 8, learning_rate = 1e-2, steps = 4, max_length = 16}
cloze = {max_length = 32}

[arms.multiscript]

[arms.uniscript]
scheme = "iso15919"

[arms.continued]
model.start_from = "encoder"
"""
# The release names TensorBoard's files after the machine.
COMMAND = """
import socket, sys
socket.gethostname = lambda: "host"
import xlmindic
assert xlmindic.__file__.startswith(sys.argv.pop(1)), xlmindic.__file__
from xlmindic.cli.main import main
main()
"""


def write_data(folder):
    """Returns a few sentences in each language."""
    locales = {code: Locale(code) for code in LANGUAGES}
    names = [
        (kind, {code: getattr(locale, kind)[key] for code, locale in locales.items()})
        for kind in ("territories", "languages")
        for key in sorted(set.intersection(*(set(getattr(each, kind)) for each in locales.values())))[::3]
    ]
    parallel = [LANGUAGES, *(texts.values() for _, texts in names[::12])]
    files = {"study.toml": STUDY, "data/parallel/names.tsv": "".join("\t".join(r) + "\n" for r in parallel)}
    for code in LANGUAGES:
        files[f"data/corpus/{code}.txt"] = "".join(f"{texts[code]}\n" for _, texts in names)
        for split, part in (("train", names[::8]), ("dev", names[2::24]), ("test", names[1::16])):
            words = [texts[code].split()[0] for _, texts in part]
            rows = {"kinds": [], "choice": [], "tags": [], "cloze": []}
            for n, (kind, texts) in enumerate(part):
                options = {"options": [words[n], words[n - 1]][:: -1 if n % 2 else 1], "label": n % 2}
                rows["kinds"].append({"text": texts[code], "label": kind})
                rows["choice"].append({"text": texts[code], **options})
                rows["cloze"].append({"text": f"{words[n]} <MASK>", **options})
                rows["tags"].append({"tokens": [words[n], "."], "tags": [f"B-{kind[:3].upper()}", "O"]})
            for task, own in rows.items():
                if task != "cloze" or split == "test":
                    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in own)
                    files[f"data/tasks/{task}/{code}/{split}.jsonl"] = lines
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return [text for _, texts in names for text in texts.values()]


def save_encoder(folder, texts):
    """A random BERT over the text's letters, made by transformers alone."""
    import torch
    import transformers

    letters = sorted(set("".join(texts)) - {" "})
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{each}" for each in letters)]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=32, **shape)
    transformers.BertForMaskedLM(config).save_pretrained(folder)


def outputs(export, texts):
    """What transformers makes of an export: each text's ids, mean last hidden state and mean logits."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    (kind,) = transformers.AutoConfig.from_pretrained(export).architectures
    model, found = getattr(transformers, kind).from_pretrained(export).eval(), []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt", truncation=True, max_length=16)
        with torch.no_grad():
            result = model(**inputs, output_hidden_states=True)
        logits = result.logits.reshape(-1, result.logits.shape[-1]).mean(0)[:8]
        state = result.hidden_states[-1][0].mean(0)
        found.append(
            {"ids": inputs["input_ids"][0].tolist(), "state": state.tolist(), "logits": logits.tolist()}
        )
    return found


def make(xlmindic, folder, scratch):
    texts = write_data(folder)
    save_encoder(folder / "encoder", texts)
    xlmindic("study", "study.toml", "--out", "run")

    texts, expected = texts[::61], {}
    exports = {
        "uniscript": (folder / "export", ["--arm", "uniscript"]),
        "continued": (scratch / "continued", ["--arm", "continued"]),
        "kinds": (scratch / "kinds", ["--arm", "multiscript", "--task", "kinds"]),
    }
    for name, (to, choice) in exports.items():
        xlmindic("export", "run", *choice, "--to", os.path.relpath(to, folder))
        expected[name] = outputs(to, texts)
    (folder / "expected").mkdir()
    (folder / "expected/exports.json").write_text(json.dumps({"texts": texts, "outputs": expected}))
    xlmindic("geometry", "export", "--data", "data/parallel/names.tsv", "--out", "../scratch/audit")
    shutil.copy(scratch / "audit/geometry.csv", folder / "expected/export_geometry.csv")

    # The release resumes to the very weights of its unbroken run, so those are what a test compares with.
    resumed = shutil.copytree(folder, scratch / "resumed")
    for model in resumed.glob("run/*/0"):
        shutil.rmtree(model / "model")
        shutil.rmtree(model / "checkpoints/12")
    xlmindic("study", "study.toml", "--out", "run", "--until", "pretrain", cwd=resumed)
    for weights in folder.glob("run/*/0/model/weights.safetensors"):
        assert weights.read_bytes() == (resumed / weights.relative_to(folder)).read_bytes()


def pack(folder, path_of_archive, private):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    # Figures are most of the bytes, and nothing reads them. The page holds them too.
    for figure in [*folder.rglob("*.png"), *folder.rglob("*.pdf")]:
        figure.unlink()
    page = folder / "run/report.html"
    page.write_text(re.sub(r"base64,[\w+/=]+", "base64,", page.read_text("utf-8")), "utf-8")
    for mark in folder.rglob("commit_success.txt"):  # Orbax notes where it saved, and never reads that
        mark.write_text(mark.read_text().replace(f"{folder.resolve()}/", ""))
    for path in folder.rglob("*"):
        content = str(path.relative_to(folder)).encode() + (path.read_bytes() if path.is_file() else b"")
        assert not [word for word in private if word.encode() in content], path
    with tarfile.open(path_of_archive, "w:xz", preset=9) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def pin(make, archive):
    """`make` fills a folder by running the release that the command line names."""
    with tempfile.TemporaryDirectory() as temporary:
        release, folder, scratch = (
            Path(sys.argv[1]).resolve(),
            Path(temporary, "study"),
            Path(temporary, "scratch"),
        )

        def xlmindic(*arguments, cwd=folder):
            settings = {"PYTHONPATH": str(release), "XLMINDIC_CACHE": str(scratch / "cache")}
            settings |= {
                "JAX_PLATFORMS": "cpu",
                "TPU_SKIP_MDS_QUERY": "1",
                "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
            }
            command = [sys.executable, "-c", COMMAND, str(release), *arguments]
            subprocess.run(command, cwd=cwd, env=os.environ | settings, check=True)

        make(xlmindic, folder, scratch)
        # A short host name turns up in any binary file, so it is looked for where TensorBoard puts it.
        assert all(path.suffix in (".host", ".xlmindic") for path in folder.rglob("events.*"))
        pack(folder, archive, [temporary, str(release), sys.prefix])


if __name__ == "__main__":
    pin(make, ARCHIVE)
