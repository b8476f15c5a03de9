from pathlib import Path

import pytest

from xlmindic.config.schema import apply_overrides, read_toml
from xlmindic.config.study import build_study
from xlmindic.core.errors import XlmindicError

CONFIGS = Path(__file__).parents[2] / "configs"


def study(*overrides):
    return build_study(apply_overrides({"languages": ["hin_Deva", "bn"]}, overrides), "my study.toml")


def test_the_default_arms_differ_only_in_their_scheme():
    built = study()
    plain, shared = built.arms["multiscript"], built.arms["uniscript"]
    assert (built.name, built.baseline, plain.languages) == ("my-study", "multiscript", ("hi", "bn"))
    assert vars(shared) == vars(plain) | {"scheme": ("iso15919",)}


def test_an_arm_overrides_single_keys():
    arms = study("model.layers=3", "arms.a={}", "arms.b.model.hidden_size=128").arms
    assert [(arm.model.layers, arm.model.hidden_size) for arm in arms.values()] == [(3, 768), (3, 128)]


def test_a_size_lies_between_the_shared_keys_and_an_arm():
    sizes = ("sizes.s.model.layers=2", "sizes.l={model.layers=4, pretrain.steps=9}")
    built = study("model.layers=3", "arms.a={}", "arms.b.pretrain.steps=5", "baseline=b", *sizes)
    assert {name: (arm.model.layers, arm.pretrain.steps) for name, arm in built.arms.items()} == {
        "a-s": (2, 100_000),
        "b-s": (2, 5),
        "a-l": (4, 9),
        "b-l": (4, 5),
    }
    assert [size.baseline for size in built.sizes.values()] == ["b-s", "b-l"]


def test_overrides_are_read_as_a_shell_leaves_them():
    arm = study("languages=[ta,te]", "data=../my data", "pretrain.steps=1e4", "model.family=RemBERT").arms
    arm = arm["uniscript"]
    assert (arm.languages, arm.data, arm.pretrain.steps) == (("ta", "te"), "../my data", 10_000)
    assert arm.model.family == "rembert"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("pretrain.step=5", "unknown key 'pretrain.step'. Did you mean 'steps'"),
        ("langauges=[hi]", "Did you mean 'languages'"),
        ("arms.b.model.layer=2", "unknown key 'arms.b.model.layer'"),
        ("pretrain.steps=many", "pretrain.steps must be a whole number"),
        ("pretrain.remat=1", "true or false"),
        ("pretrain.learning_rate=0", "pretrain.learning_rate: 0 is out of range"),
        ("pretrain.learning_rate=nan", "must be a number"),
        ("pretrain={microbatches=3, batch_size=8}", "does not divide"),
        ("model={heads=7, hidden_size=64}", "do not divide"),
        ("arms.b={model.max_length=64, pretrain.sequence_length=128}", "sequence_length is more than"),
        ("model=3", "model must be a table"),
        ("languages=[hi,hin]", "names hi twice"),
        ("languages=[hindee]", r"languages\[0\]: 'hindee' is not a known language"),
        ("baseline=multi", "Did you mean 'multiscript'"),
        ('arms={"../x" = {}}', "Rename it"),
        ('tasks={"a/b" = {}}', "will name a folder"),
        ("sizes.big.model.layer=2", "unknown key 'sizes.big.model.layer'"),
        ("sizes=3", "a table for each size"),
        ("language_groups.low=[ta]", "has no language ta"),
        ("arms.b={scheme='cipher', signal={}}", "arms.b: an arm with 'signal' reads the original scripts"),
        ("signal.probability=0", "never see a transliteration"),
        ("model.transmi=max", "Name one in 'start_from'"),
        ("model={start_from='a', transmi='max'}", "needs a scheme"),
        ("arms.b={model.start_from='a', pretrain.steps=0, pretrain_seeds=3}", "every seed is one model"),
        ("steps", "write key=value"),
        ("languages.5=hi", "no such part"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(XlmindicError, match=message):
        study(override)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = (CONFIGS / "laptop.toml").read_text("utf-8")
    (tmp_path / "a.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_toml(tmp_path / "a.toml") == read_toml(CONFIGS / "laptop.toml")
    (tmp_path / "a.toml").write_text(text, "utf-16")
    with pytest.raises(XlmindicError, match="Save it as UTF-8"):
        read_toml(tmp_path / "a.toml")
    (tmp_path / "a.toml").write_text("a = 1\nb = hi\n")
    with pytest.raises(XlmindicError, match="line 2"):
        read_toml(tmp_path / "a.toml")
