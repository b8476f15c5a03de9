import csv
import json
import re
import shutil

import pytest

from tests.small_study import no_training, write_study
from tests.small_study import run_here as run
from xlmindic.config.study import build_study
from xlmindic.core.errors import XlmindicError
from xlmindic.store.folder import RunFolder
from xlmindic.store.locks import locked
from xlmindic.store.models import resolve_model, resolve_tokenizer
from xlmindic.study.builtin import builtin_table, read_names, split_names


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stamps(folder, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in folder.rglob(pattern) if path.is_file()}


def test_the_four_outputs_have_their_columns_and_rows(finished_study):
    out = finished_study / "run"
    for name, columns in {
        "scores": "arm,task,language,metric,pretrain_seed,seed,value,protocol,split",
        "comparison": "task,language,metric,arm,baseline,delta,p,p_holm,rho,r",
        "geometry": "model,layer,metric,language_a,language_b,value,pretrain_seed,pooling,level",
    }.items():
        assert (out / f"{name}.csv").read_text("utf-8").startswith(columns)
    assert len(table(out / "scores.csv")) == 2 * 3 * 2
    assert {(row["arm"], row["baseline"]) for row in table(out / "comparison.csv")} == {
        ("uniscript", "multiscript")
    }
    metrics = {"anisotropy", "cosine", "gamma", "phi", "cka", "cka_debiased", "retrieval"}
    assert metrics <= {row["metric"] for row in table(out / "geometry.csv")}
    page = (out / "report.html").read_text("utf-8")
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", page)[:2] == [
        "Classes and examples",
        "Single languages, and the method",
    ]
    assert re.search(r"<main>.*On kinds over 3 languages.*</main>", page, re.DOTALL)
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert {"loss.pdf", "loss.png", "fertility.pdf"} < {path.name for path in out.iterdir()}
    assert "jax" in json.loads((out / "run.json").read_text("utf-8"))["packages"]


def test_the_arms_share_a_corpus_and_differ_in_script(folder):
    assert len(list((folder / "run/_shared").glob("corpus-*"))) == 1
    plain, shared = (
        resolve_tokenizer(f"run/{arm}").encode(["नेपाल", "નેપાલ"]) for arm in ("multiscript", "uniscript")
    )
    assert plain[0] != plain[1]
    assert shared[0] == shared[1]


def test_a_rerun_and_a_change_of_how_it_runs_redo_nothing(folder, command):
    kept = (
        stamps(folder / "run/uniscript/0")
        | stamps(folder / "run", "*.tokens")
        | stamps(folder / "run", "*.html")
    )
    run()
    run("pretrain.fsdp=2", "pretrain.checkpoint_every=7", "pretrain.remat=true", until="geometry")
    # On one device, as eight could not halve their one row each.
    result = command("study", "study.toml", "--out=run", "--until=pretrain", "--set=pretrain.microbatches=2")
    assert result.returncode == 0, result.stderr
    changed = [path.name for path, stamp in kept.items() if path.stat().st_mtime_ns != stamp]
    assert set(changed) <= {"latest.json"}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pretrain.steps=50", "pretrain.steps was 40, and is now 50"),
        ("pretrain.mask_rate=0.3", "pretrain.mask_rate was 0.15, and is now 0.3"),
        ("tokenizer.vocab_size=310", "tokenizer.vocab_size was 300"),
        ("corpus.min_characters=3", "corpus.min_characters was 1"),
        ("scheme=devanagari", "the scheme"),
        ("languages=[hi,bn]", "languages was"),
    ],
)
def test_a_trained_model_is_not_replaced_and_the_difference_is_named(folder, override, message):
    before = stamps(folder / "run", "*.safetensors") | stamps(folder / "run", "run.json")
    with pytest.raises(XlmindicError, match=message):
        run(override)
    assert stamps(folder / "run", "*.safetensors") | stamps(folder / "run", "run.json") == before


def test_changed_text_is_refused_and_missing_text_is_not(folder, capsys):
    with (folder / "data/corpus/bn.txt").open("a", encoding="utf-8") as file:
        file.write("নতুন লাইন\n")
    with pytest.raises(XlmindicError, match="files or sources for bn"):
        run()
    shutil.rmtree(folder / "data/corpus")
    run(until="pretrain")
    assert "using the corpus already built" in capsys.readouterr().err


def test_overwrite_retrains_only_the_arm_that_changed(folder):
    plain, before = stamps(folder / "run/multiscript/0"), resolve_model("run/uniscript").identity
    arms = ("arms.multiscript={}", "arms.uniscript.scheme=iso15919", "arms.uniscript.pretrain.steps=3")
    run(*arms, until="pretrain", overwrite=True)
    assert stamps(folder / "run/multiscript/0") == plain
    assert resolve_model("run/uniscript/0").identity != before
    assert not (folder / "run/uniscript/0/tasks").exists()


@pytest.mark.slow
def test_auto_resumes_in_the_precision_that_it_began_in(tmp_path, monkeypatch):
    options = {"until": "pretrain", "arm": "uniscript"}
    monkeypatch.chdir(write_study(tmp_path))
    seed = tmp_path / "run/uniscript/0"
    with monkeypatch.context() as accelerator:
        accelerator.setattr("xlmindic.study.pretraining.fastest_dtype", lambda: "bfloat16")
        run(**options)
    shutil.rmtree(seed / "model")
    run(**options)
    assert json.loads((seed / "model/model.json").read_text("utf-8"))["precision"] == "bfloat16"


def test_pretraining_goes_on_from_another_model(folder):
    run("arms.more.model.start_from=run/uniscript", "pretrain.steps=2", out="next", until="pretrain")
    before, after = resolve_model("run/uniscript"), resolve_model("next/more")
    assert after.tokenizer.identity == before.tokenizer.identity
    assert 0 < max(abs(after.weights[name] - array).max() for name, array in before.weights.items()) < 0.01


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tasks.kinds.path=nowhere", "nowhere"),
        ("geometry.data=nowhere.tsv", "nowhere"),
        ("geometry.layers=[5]", "no layer 5"),
        ("data=nowhere", "nowhere"),
        ("scheme=iso1591", "iso15919"),
        ("pretrain.batch_size=9", "multiple of 8"),
    ],
)
def test_a_missing_input_is_reported_before_any_work(folder, override, message):
    with pytest.raises(XlmindicError, match=message):
        run(override, out="fresh")
    assert not (folder / "fresh").exists()


def test_stopping_after_evaluation_writes_the_scores(folder):
    before = table(folder / "run/scores.csv")
    (folder / "run/scores.csv").unlink()
    assert any("uniscript on kinds" in getattr(block, "caption", "") for block in run(until="evaluate"))
    assert table(folder / "run/scores.csv") == before


def test_a_mistake_is_one_line_with_no_traceback(folder, command):
    result = command("study", "study.toml", "--set", "pretrain.stepz=3", cwd=folder)
    assert result.returncode == 1
    assert result.stderr == "error: study.toml: unknown key 'pretrain.stepz'. Did you mean 'steps'?\n"


def test_a_second_job_on_an_arm_is_refused_and_one_on_another_arm_is_not(folder):
    with locked(RunFolder("run").lock("arm-uniscript"), "it"):
        with pytest.raises(XlmindicError, match="Another job is working on the arm uniscript"):
            run()
        (summary,) = run(arm="multiscript", until="pretrain")
    assert summary.columns == ["language", "multiscript"]


def test_the_text_stages_run_on_an_object_store(folder, monkeypatch):
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.05)
    remote = run(out=f"memory:/{folder}", until="tokenizer")
    assert remote == run(until="tokenizer")


def test_model_names_that_nearly_work_say_what_is_wrong(folder):
    for name, message in [
        ("run", "Add an arm: multiscript, uniscript"),
        ("run/uniscrpt", "Did you mean 'uniscript'"),
        ("run/uniscript/3", "not RUN/ARM"),
        ("./nowhere", "not RUN/ARM"),
    ]:
        with pytest.raises(XlmindicError, match=message):
            resolve_model(name)
    with pytest.raises(XlmindicError, match="Leave out --scheme"):
        resolve_model("run/uniscript", ["devanagari"])
    (folder / "run/uniscript/0/model/weights.safetensors").write_bytes(b"")
    shutil.rmtree(folder / "run/uniscript/0/checkpoints")  # from which they would be rebuilt
    with pytest.raises(XlmindicError, match="damaged"):
        resolve_model("run/uniscript").read_weights()


def test_the_built_in_study_holds_a_quarter_of_its_names_out():
    languages = build_study(builtin_table()[0], "built-in").arms["uniscript"].languages
    seen, held_out = split_names(read_names(languages))
    assert 0.2 < len(held_out) / (len(seen) + len(held_out)) < 0.3
    assert len({name.kind for name in held_out}) == 5
    texts = [{text for name in names for text in name.texts.values()} for names in (seen, held_out)]
    assert not texts[0] & texts[1]
    assert not re.search("[A-Za-z]", "".join(texts[0] | texts[1]))


@pytest.mark.parametrize("setting", ["tasks.kinds.keep_model=false", "tasks.kinds.steps=[5, 6]"])
def test_new_test_text_trains_nothing_and_scores_as_training_again_would(folder, setting):
    settings = setting, "floors=untrained"
    run(*settings, until="evaluate")
    with (folder / "data/tasks/kinds/hi/test.tsv").open("a", encoding="utf-8") as file:
        file.write("नया नगर\tcity\n")
    before = (folder / "run/scores.csv").read_text("utf-8")
    with no_training():
        run(*settings, until="evaluate")
    scored = (folder / "run/scores.csv").read_text("utf-8")
    shutil.rmtree("run/uniscript/0/tasks")
    run(*settings, until="evaluate")
    assert before != scored == (folder / "run/scores.csv").read_text("utf-8")
    with (folder / "data/tasks/kinds/hi/train.tsv").open("a", encoding="utf-8") as file:
        file.write("पुराना नगर\tcity\n")
    with no_training(), pytest.raises(AssertionError, match="FineTuning"):
        run(*settings, until="evaluate")
