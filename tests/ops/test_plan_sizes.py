"""What `plan` says of the corpus and the disk. These need no TPU compiler."""

import types

import pytest

from tests import manual
from xlmindic.cli.hardware import _room_for_shards
from xlmindic.config.schema import read_toml
from xlmindic.config.study import build_study
from xlmindic.ops import plan
from xlmindic.store.folder import RunFolder


def test_remberts_shards_are_estimated_with_english_at_its_own_rate(tmp_path, monkeypatch):
    arm = build_study(read_toml(manual.ROOT / "configs/rembert.toml"), "rembert").arms["uniscript"]
    monkeypatch.setattr(plan, "language_bytes", lambda corpus, code, data: corpus.max_mb[code] * 1e6)
    sizes, _ = plan._corpus_sizes("uniscript", arm, RunFolder(tmp_path))
    assert 2 * sum(size.tokens for size in sizes.values()) == pytest.approx(86e9, rel=0.05)


@pytest.mark.parametrize(("gib", "answer"), [(70, None), (82, "7 GiB of its shards"), (240, "be refused")])
def test_the_plan_says_where_the_shards_will_lie(gib, answer):
    said = _room_for_shards(types.SimpleNamespace(shards_gib=gib, disk_gib=75, memory_gib=158))
    assert answer in said[0] if answer else not said
