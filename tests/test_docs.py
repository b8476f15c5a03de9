"""The manual's commands and examples run as written, on small stand-ins for the Hub's models and data."""

import contextlib
import functools
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from unittest import mock

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import xlmindic
from tests import manual
from tests.romanised import typed
from tests.small_study import save_encoder
from xlmindic.cli.main import app
from xlmindic.config.schema import read_toml
from xlmindic.config.study import build_study
from xlmindic.core.languages import country_names, find_language
from xlmindic.study.builtin import read_names

# What in a command keeps it from running here, and where it is tested instead.
CANNOT_RUN = {
    "scripts/quickstart.sh": "installs packages, and then runs `xlmindic study`",
    "scripts/test.sh": "runs these tests",
    "scripts/check_accelerator.sh": "takes minutes: tests/scripts runs one of its parts",
    "./tpu_setup.sh": "installs packages: tests/launch",
    "--out gs://BUCKET/albert --until": "needs a bucket: the rehearsal",
    "hf auth login": "needs the Hub: the rehearsal",
    ".venv/bin/xlmindic status gs://": "needs a bucket: the rehearsal",
    ".venv/bin/xlmindic export gs://": "needs a bucket: the rehearsal",
    ".venv/bin/xlmindic clean gs://": "needs a bucket: the rehearsal",
    "--jobs": "starts processes of its own: tests/launch/test_jobs.py",
    "--slurm": "needs a cluster: tests/launch/on_slurm.py",
    "configs/transmi.toml": "needs the Hub's MiniLM: tests/study/test_arms.py adapts a small encoder",
    "@HOST0": "needs two machines: tests/study/test_processes.py",
    "xlmindic plan": "takes minutes at this size, and the TPU compiler to itself: tests/ops/test_plan.py",
}
SMALL = [
    "tokenizer.vocab_size=600",
    'model={embedding_size=16, hidden_size=32, layers=1, heads=2, init="fast"}',
    "pretrain={steps=4, batch_size=8, sequence_length=32, held_out_sequences=8}",
    "pretrain_seeds=1",
    "floors=ngrams",
]
# The other studies go through every stage, and tests/study/test_arms.py takes every kind of arm to a report.
PART_OF = {
    "configs/laptop.toml": ["--until=pretrain"],
    "configs/controls.toml": ["--arm=signal", "--set=arms.signal.tokenizer.vocab_size=600"],
}
LANGUAGES = ["as", "bn", "gu", "hi", "mr", "or", "pa", "ur"]
HUB_MODELS = read_toml(manual.ROOT / "configs/geometry.toml")["geometry"]["models"]
MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
COMMANDS = manual.commands()
RUNNABLE = [command for command in COMMANDS if not any(part in command for part in CANNOT_RUN)]
# What a command or an example may read, and the manual's command that makes it.
MADE_BY = {
    "runs/builtin": "xlmindic study",
    "runs/mine": "xlmindic study mine.toml",
    "runs/laptop": "xlmindic study configs/laptop.toml",
    "romanisation/hi": next(command for command in COMMANDS if "fit-romanisation" in command),
    "my-model": "xlmindic export runs/builtin/uniscript --to my-model",
}


@pytest.fixture(scope="module")
def clone(tmp_path_factory, no_drawing):
    """Holds every file that the manual names. A folder of a Hub model's or data set's name is read first."""
    folder, names = tmp_path_factory.mktemp("clone"), read_names(LANGUAGES)[::2]

    def table(rows):
        return "".join("\t".join(row) + "\n" for row in rows)

    def countries(code):
        return map(country_names(find_language(code)).get, ("IN", "NP", "JP", "FR", "DE", "BR"))

    parallel = table([LANGUAGES, *([name.texts[code] for code in LANGUAGES] for name in names[::40])])
    xnli = [
        code
        for group in read_toml(manual.ROOT / "configs/geometry.toml")["geometry"]["groups"]
        for code in group
    ]
    files = {f"xnli/{code}.txt": table([name] for name in countries(code)) for code in xnli}
    files |= {"data/parallel/sentences.tsv": parallel, "data/parallel/flores.tsv": parallel}
    files |= {"my-sentences.csv": parallel, "big.txt": "भारत\n", "sizes.csv": "language,size\nhi,3\n"}
    files["mine.toml"] = next(text for page, _, text in manual.blocks("toml") if page == "study.md")
    for arm, name in (("multiscript", "ours.csv"), ("uniscript", "theirs.csv")):
        rows = "".join(f"{arm},news,hi,accuracy,{seed},0.{seed + len(arm)}\n" for seed in range(3))
        files[name] = f"arm,task,language,metric,seed,value\n{rows}"
    for code in LANGUAGES:
        files[f"data/corpus/{code}.txt"] = table([name.texts[code]] for name in names)
        for split, part in (("train", names[::30]), ("test", names[1::90])):
            labelled = table([("text", "label"), *((name.texts[code], name.kind) for name in part)])
            for task in ("data/tasks/topics", "data/tasks/sib200", "sib200", "my-task"):
                files[f"{task}/{code}/{split}.tsv"] = labelled
            tagged = "".join(f"{name.texts[code].split()[0]}\tB-LOC\n.\tO\n\n" for name in part)
            files[f"data/tasks/wikiann/{code}/{split}.conll"] = tagged
    files["data/corpus/hi.txt"] += "भारत की राजधानी\n" * 9
    files["lexicon.tsv"] = table([*typed.lexicon("hi"), ("राजधानी", "rajdhani")]).replace("x", "j")
    files["english.txt"] = "\n".join(typed.english())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    shutil.copytree(manual.ROOT / "configs", folder / "configs")
    for name in [*HUB_MODELS, MINILM]:
        save_encoder(folder / name)

    def flores_on_the_hub(dataset, revision, subset, split, columns):
        return [{"id": n, "text": text} for n, text in enumerate(countries(subset))]

    with contextlib.chdir(folder), mock.patch("xlmindic.data.parallel._load", flores_on_the_hub):
        yield folder


def made_small(arguments):
    """What is added to a command so that it takes seconds."""
    if arguments[0] == "evaluate":
        return ["--seeds", "1", "--set", "epochs=1"]
    if arguments[0] != "study":
        return []
    file = arguments[1] if arguments[1:] else manual.ROOT / "xlmindic/study/builtin.toml"
    tasks = read_toml(file)["tasks"].items()
    lengths = {task: "steps" if "steps" in keys else "epochs" for task, keys in tasks}
    own = [f"tasks.{task}.{key}=1" for task, length in lengths.items() for key in ("seeds", length)]
    own += ["data=data"] if arguments[1:] else []  # after the manual's own, so it wins
    return [f"--set={key}" for key in SMALL + own] + PART_OF.get(file, [])


@pytest.fixture(scope="module")
def run(clone):
    """Runs a command once, after those that make what it reads. So any test can run alone."""

    @functools.cache
    def run(command):
        make_inputs(run, command)
        words = shlex.split(command)
        text, arguments = (words[1] + "\n", words[4:]) if words[0] == "echo" else (None, words[1:])
        result = CliRunner().invoke(app, arguments + made_small(arguments), text, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def make_inputs(run, text):
    for name, command in MADE_BY.items():
        if name in text and not re.search(f"--(to|out) {name}", text):
            run(command)


@pytest.mark.slow
@pytest.mark.parametrize("command", RUNNABLE)
def test_a_command_runs(clone, run, command):
    words = shlex.split(command)
    if words[:2] == ["xlmindic", "launch"]:
        dry_run = [sys.executable, "-m", *words[:4], "--dry-run", *words[4:]]
        result = subprocess.run(dry_run, capture_output=True, text=True, env={"PATH": ""})
        assert result.returncode == 0, result.stderr
        assert "gcloud" in result.stdout + result.stderr
        return
    printed = run(command)
    if words[0] == "echo":
        assert printed == COMMANDS[command] + "\n"
    if "--out" in words:
        assert list(
            (clone / words[words.index("--out") + 1]).glob("*.json" if "--lexicon" in words else "*.csv")
        )


@pytest.mark.parametrize("command", [c for c in COMMANDS if c not in RUNNABLE and "xlmindic " in c])
def test_a_command_that_cannot_run_here_has_real_options(command):
    _, name, *arguments = shlex.split(command)
    assert typer.main.get_command(app).commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("example", [text for _, _, text in manual.blocks("python")])
@pytest.mark.slow
def test_a_python_example_runs_and_gives_what_it_says(run, example, monkeypatch):
    make_inputs(run, example)
    whole = xlmindic.run_study

    def small_study(file, **options):
        overrides = [each.removeprefix("--set=") for each in made_small(["study", file])]
        return whole(file, overrides=overrides, **options)

    monkeypatch.setattr(xlmindic, "run_study", small_study)
    vectors = dict(
        zip(("english", "hindi", "bengali"), np.random.default_rng(0).normal(size=(3, 20, 4)), strict=True)
    )
    names = {"xlmindic": xlmindic, "text": "भारत", **vectors}
    exec(example, names)
    for call, shown in re.findall(r"^(xlmindic\.transliterate\(.*\))  # (.*)", example, re.MULTILINE):
        assert eval(call, names) == shown


@pytest.mark.parametrize("example", [text for _, _, text in manual.blocks("toml")])
def test_a_toml_example_is_a_study_or_a_table(tmp_path, example):
    if "[letters]" in example:
        (tmp_path / "table.toml").write_text(example, "utf-8")
        assert xlmindic.transliterate("еда жена", str(tmp_path / "table.toml")) == "yeda zhena"
    else:
        assert build_study({"languages": LANGUAGES} | tomllib.loads(example), "example.toml").arms


def test_every_block_says_what_it_holds_and_every_excuse_is_needed():
    assert {language for _, language, _ in manual.blocks()} == {"sh", "console", "python", "toml", "text"}
    assert set(MADE_BY.values()) <= set(RUNNABLE)
    assert all(any(part in command for command in COMMANDS) for part in CANNOT_RUN)


def test_the_reference_is_that_of_the_code():
    """Run scripts/write_reference.py to bring it up to date."""
    for name, page in runpy.run_path(str(manual.ROOT / "scripts/write_reference.py"))["PAGES"].items():
        assert (manual.ROOT / "docs" / name).read_text("utf-8") == page(), name


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", manual.prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", manual.prose(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
