"""What a study file leaves open is chosen, and what it gives has an effect."""

import pytest

from tests import manual
from xlmindic.config.choices import TEXT_SIZE
from xlmindic.config.idle_keys import refuse_idle_keys
from xlmindic.config.schema import apply_overrides, read_toml
from xlmindic.config.study import build_study
from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError
from xlmindic.models.families import encoder_config
from xlmindic.text.pipeline import Pipeline


def study_of(*keys, size=5e6):
    defaults, table = Defaults(), apply_overrides({"languages": ["hi", "bn"], "tasks": {"t": {}}}, keys)
    defaults.renew(TEXT_SIZE, {"bytes": int(size)})
    refuse_idle_keys(table, study := build_study(table, "study", defaults), "study")
    return study


def arm_of(*keys, size=5e6):
    return next(iter(study_of(*keys, size=size).arms.values()))


def test_more_text_never_gets_less_and_is_read_a_few_times():
    arms = {size: arm_of(size=size) for size in (1e4, 1.4e6, 5e6, 4e7, 5e8, 1e10, 1e11, 1e13)}
    for key in (lambda a: a.tokenizer.vocab_size, lambda a: a.model.hidden_size, lambda a: a.model.layers):
        assert list(map(key, arms.values())) == sorted(map(key, arms.values()))
    tokens = {
        s: a.pretrain.steps * a.pretrain.batch_size * a.pretrain.sequence_length for s, a in arms.items()
    }
    assert all(0.3 < tokens[size] / size < 0.45 for size in list(arms)[1:-2])
    assert (arms[1.4e6].model.hidden_size, arms[1e13].model.hidden_size) == (128, 768)


@pytest.mark.parametrize(
    "keys",
    [
        ["model.heads=5"],
        ["model.max_length=64"],
        ["model.family=rembert"],
        ["model.hidden_size=1024"],
        ["pretrain.microbatches=3", "pretrain.fsdp=2"],
        ["pretrain.warmup_steps=9000"],
        ["pretrain.phases=[{after_step=9000, mask_rate=0.1}]"],
        ["pretrain.steps=1"],
    ],
)
def test_a_choice_never_clashes_with_a_key_that_is_given(keys):
    arm = arm_of(*keys)
    assert encoder_config(arm.model, arm.tokenizer.vocab_size, arm.pretrain.sequence_length)
    assert not {key.partition("=")[0] for key in keys} & study_of(*keys).chosen["uniscript"].keys()


def test_an_embedding_size_still_means_albert():
    assert [arm_of(*keys).model.family for keys in ([], ["model.embedding_size=128"])] == [
        "modernbert",
        "albert",
    ]


def test_one_arms_embedding_size_does_not_set_two_families_against_each_other():
    arms = study_of("arms.a={}", "arms.b.model.embedding_size=64").arms
    assert {arm.model.family for arm in arms.values()} == {"albert"}


@pytest.mark.parametrize("key", ["model=3", "model.hidden_size=wide", "pretrain.steps=[1]", "all_tasks=1"])
def test_a_value_of_the_wrong_type_is_named(key):
    with pytest.raises(XlmindicError, match=f"{key.partition('=')[0]} must be"):
        arm_of(key)


def test_an_arm_that_pretrains_has_three_models_and_nine_fine_tunings_in_all():
    published = ["model.start_from=x", "pretrain.steps=0"]
    arms = [arm_of(*keys) for keys in ([], ["pretrain_seeds=1"], ["pretrain_seeds=7"], published)]
    assert [(arm.pretrain_seeds, arm.tasks["t"].seeds) for arm in arms] == [(3, 3), (1, 9), (7, 2), (1, 9)]


def test_the_default_uniscript_arm_writes_every_language_in_one_script():
    arms = study_of("languages=[hi,ur,ru,sat,el,th]").arms
    written = Pipeline(arms["uniscript"].scheme)("भारत کتاب Щука ᱥᱟᱱ Ελλάς ไทย")
    assert all(not 0x370 <= ord(one) < 0x1D00 for one in written)
    assert (arms["multiscript"].scheme, study_of().arms["uniscript"].scheme) == ((), ("iso15919",))


@pytest.mark.parametrize("name", ["albert", "rembert", "indicxtreme"])
def test_the_papers_configs_leave_nothing_to_choose(name):
    study = build_study(read_toml(manual.ROOT / f"configs/{name}.toml"), name)
    assert not any(study.chosen.values())
    for arm in study.arms.values():
        tasks = {(task.seeds, task.recipe, task.test_examples, task.same_text) for task in arm.tasks.values()}
        assert (arm.pretrain_seeds, tasks) == (1, {(9, "preset", "all", False)})


@pytest.mark.parametrize("path", sorted(manual.ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_no_config_has_a_key_with_no_effect(path):
    if "languages" in (table := read_toml(path)):
        assert refuse_idle_keys(table, build_study(table, path.name), path.name) is None


@pytest.mark.parametrize(
    ("keys", "idle"),
    [
        (
            ["arms.a={}", "arms.b={model={start_from='x'}, tokenizer={vocab_size=99}}"],
            "arms.b.tokenizer.vocab_size",
        ),
        (["model.start_from=x", "model.layers=2"], "model.layers"),
        (["model.start_from=x", "pretrain.steps=0", "pretrain.learning_rate=1"], "pretrain.learning_rate"),
        (["model.start_from=x", "sizes.s.model.layers=2"], "sizes.s.model.layers"),
        (["arms.a.signal.pairs=8"], "arms.a.signal.pairs"),
    ],
)
def test_a_key_with_no_effect_is_refused(keys, idle):
    with pytest.raises(XlmindicError, match=f"{idle} has no effect, as .* Remove it"):
        study_of(*keys)


def test_a_shared_key_need_have_an_effect_on_only_one_arm():
    assert study_of("tokenizer.vocab_size=99", "arms.a={}", "arms.b.model.start_from=x")
