import importlib.util
import json

import pytest
import transformers

from tests.rehearsal.machines import tpu_compiler

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="the TPU compiler is not installed"),
]


def plan(command, folder, *arguments):
    with tpu_compiler():
        result = command("plan", "study.toml", "--tpu", "v3-8", "--json", *arguments, cwd=folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_small_study_compiles_for_a_v3(command, finished_study):
    result = plan(command, finished_study, "--out", "run")
    assert (result["fits"], result["devices"], result["remedy"]) == (True, 8, None)
    assert 0 < result["gib_per_core"] < 0.2
    shape = {"embedding_size": 16, "hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 128}
    config = transformers.AlbertConfig(
        vocab_size=300, num_hidden_layers=1, max_position_embeddings=32, **shape
    )
    assert result["parameters"] == transformers.AlbertForPreTraining(config).num_parameters()
    trained = json.loads((finished_study / "run/uniscript/0/model/model.json").read_text("utf-8"))[
        "languages"
    ]
    for code, own in result["arms"][1]["languages"].items():
        assert (own["corpus_tokens"], own["share"]) == (
            trained[code]["tokens"],
            pytest.approx(trained[code]["share"]),
        )
        assert own["passes"] == pytest.approx(trained[code]["passes"], rel=0.05)


def test_a_step_that_does_not_fit_gets_a_setting_that_does(command, finished_study):
    keys = ("batch_size=65536", "sequence_length=1024", "microbatches=1")
    result = plan(command, finished_study, *(f"--set=pretrain.{key}" for key in keys))
    assert not result["fits"]
    assert result["gib_per_core"] > result["capacity_gib"] > result["remedy_gib_per_core"]
    assert list(result["remedy"]) == ["microbatches"]


def test_an_unknown_tpu_is_refused(command, finished_study):
    result = command("plan", "study.toml", "--tpu", "v3-9", cwd=finished_study)
    assert result.returncode == 1
    assert "Choose from: v3-8, 32" in result.stderr
