import asyncio
import contextlib
import dataclasses
import functools
import os
import signal
import threading

import jax
import numpy as np
import optax
import pytest
from orbax.checkpoint import v1 as ocp

from tests.tiny import HashTokenizer, tiny_config, write_shards
from xlmindic.config.training import PretrainConfig
from xlmindic.core.errors import Stopped, XlmindicError
from xlmindic.core.files import as_path
from xlmindic.core.mesh import make_mesh
from xlmindic.models.families import bert_weights
from xlmindic.pretrain import log as log_module
from xlmindic.pretrain.batches import PackedCorpus
from xlmindic.pretrain.checkpoints import Checkpoints, _outlasting_outages
from xlmindic.pretrain.layout import read_log
from xlmindic.pretrain.loop import Job, pretrain
from xlmindic.pretrain.program import Constants, Program

TOKENIZER = HashTokenizer()
SETTINGS = PretrainConfig(
    steps=24, batch_size=16, sequence_length=32, learning_rate=3e-3, log_every=1, checkpoint_every=8
)


@functools.cache
def program(devices=1, **changes):
    settings = dataclasses.replace(SETTINGS, **changes)
    mesh = make_mesh(jax.devices()[:devices], settings.fsdp)
    return Program(tiny_config(layers=1), settings, TOKENIZER.special, mesh)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    random = np.random.default_rng(0)
    documents = {
        code: [random.integers(low, low + 20, random.integers(1, 60)) for _ in range(count)]
        for code, low, count in (("hi", 6, 90), ("bn", 100, 20))
    }
    return write_shards(tmp_path_factory.mktemp("shards"), documents)


def train(corpus, folder, program, on_rows=None, first=None, profile=False):
    packed = PackedCorpus(corpus, program.layout, TOKENIZER.word_starts(), 2.0)
    if on_rows:
        read = packed.training_rows
        packed.training_rows = lambda seed, numbers: on_rows(numbers) or read(seed, numbers)
    first = first or bert_weights(program.model, 0)
    job = Job("test", program, packed, TOKENIZER.word_starts(), 0, lambda: first, as_path(folder), profile)
    return pretrain(job), read_log(folder)


@pytest.fixture(scope="module")
def reference(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    return *train(corpus, folder, program()), folder


def losses(log):
    return [record["loss"] for record in log]


def checkpoints(folder):
    return sorted(int(path.name) for path in (folder / "checkpoints").iterdir() if path.name.isdecimal())


def stop_at(step, number=signal.SIGTERM):
    return lambda rows: os.kill(os.getpid(), number) if rows.start == step * SETTINGS.batch_size else None


def test_a_run_learns_and_logs(reference):
    _, log, folder = reference
    assert [record["step"] for record in log] == list(range(1, 25))
    assert log[-1]["mlm_loss"] < log[0]["mlm_loss"] - 0.5
    assert {"accuracy", "gradient_norm", "tokens_per_second", "utilisation", "data_wait_seconds"} < set(
        log[0]
    )
    assert all(3 < log[-1]["held_out"][code]["mask_loss"] < np.log(206) for code in ("bn", "hi"))
    assert checkpoints(folder) == [16, 24]
    (events,) = (folder / "tensorboard").iterdir()
    assert events.read_bytes().count(b"gradient_norm") == 24


@pytest.mark.parametrize("changes", [{}, {"fsdp": 8}, {"fsdp": 2, "microbatches": 2, "remat": True}], ids=str)
def test_eight_devices_give_the_losses_of_one(corpus, reference, tmp_path, changes):
    if "microbatches" in changes:
        # Microbatches draw other dropout masks, so the order head's loss differs from the start.
        _, log = train(corpus, tmp_path, program(8, **changes))
        assert log[0]["mlm_loss"] == pytest.approx(reference[1][0]["mlm_loss"], abs=1e-5)
        np.testing.assert_allclose(losses(log), losses(reference[1]), atol=0.02)
        return
    _, log = train(corpus, tmp_path, program(8, **changes))
    np.testing.assert_allclose(losses(log), losses(reference[1]), atol=2e-5)
    for code, scores in reference[1][-1]["held_out"].items():
        assert log[-1]["held_out"][code] == pytest.approx(scores, abs=2e-5)


def test_fsdp_splits_the_weights_and_the_optimiser():
    matrices = [leaf for leaf in jax.tree.leaves(program(8, fsdp=8).abstract_state) if leaf.ndim == 2]
    assert all(np.prod(leaf.sharding.shard_shape(leaf.shape)) * 8 == leaf.size for leaf in matrices)


def test_microbatches_give_the_gradient_of_the_whole_batch(corpus):
    logs = [[], []]
    for log, count in zip(logs, (1, 4), strict=True):
        each = dataclasses.replace(
            program(steps=4, microbatches=count), model=tiny_config("rembert", layers=1)
        )
        packed = PackedCorpus(corpus, each.layout, TOKENIZER.word_starts(), 2.0)
        state, constants = each.start(bert_weights(each.model, 0)), Constants(0, TOKENIZER.word_starts())
        for at in range(0, 64, 16):
            state, metrics = each.step(
                state, packed.training_rows(0, range(at, at + 16)), constants, np.zeros(1)
            )
            log.append(metrics)
    for name in ("loss", "gradient_norm", "accuracy"):
        np.testing.assert_allclose(*([record[name] for record in log] for log in logs), atol=1e-5)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_resumed_run_is_the_same_run(corpus, reference, tmp_path, number):
    with pytest.raises(Stopped) as stopped:
        train(corpus, tmp_path, program(), stop_at(9, number))
    assert stopped.value.signal == number
    assert checkpoints(tmp_path)[-1] == read_log(tmp_path)[-1]["step"] < 24
    (tmp_path / "checkpoints" / "23.orbax-checkpoint-tmp").mkdir()
    weights, log = train(corpus, tmp_path, program())
    assert losses(log) == losses(reference[1])
    for name, array in reference[0].items():
        np.testing.assert_array_equal(weights[name], array)


def test_a_run_resumes_on_another_mesh(corpus, reference, tmp_path):
    with pytest.raises(Stopped):
        train(corpus, tmp_path, program(), stop_at(9))
    _, log = train(corpus, tmp_path, program(8, fsdp=8))
    np.testing.assert_allclose(losses(log), losses(reference[1]), atol=2e-5)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(corpus, reference, tmp_path):
    packed = PackedCorpus(corpus, program().layout, TOKENIZER.word_starts(), 2.0)

    def poison(numbers):
        if numbers.start == 15 * SETTINGS.batch_size:
            rows = packed.training_rows(0, numbers)
            rows.ids[:, 1:9] = 999
            return rows
        return None

    with pytest.raises(XlmindicError, match="not finite at step 16"):
        train(corpus, tmp_path, program(), poison)
    assert checkpoints(tmp_path) == [8]
    _, log = train(corpus, tmp_path, program(), profile=True)
    assert losses(log) == losses(reference[1])
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))


def test_a_batch_that_does_not_split_is_refused():
    with pytest.raises(XlmindicError, match="multiple of 8"):
        program(8, batch_size=12)
    with pytest.raises(XlmindicError, match="does not divide the 8 devices"):
        program(8, fsdp=3)


@pytest.mark.parametrize("fault", ["raises", "hangs"])
def test_a_log_that_cannot_be_written_does_not_touch_training(
    corpus, reference, tmp_path, monkeypatch, capsys, fault
):
    trained = threading.Event()

    def write(*_):
        if fault == "hangs":
            trained.wait()
        raise RuntimeError("503")

    monkeypatch.setattr(log_module, "write_text", write)
    monkeypatch.setattr(log_module, "_SECONDS_FOR_LAST_WRITE", 0.5)
    weights, log = train(corpus, tmp_path, program())
    trained.set()
    np.testing.assert_equal(weights, reference[0])
    assert not log and "the last 24 line(s)" in capsys.readouterr().err


def test_lines_of_a_failed_log_write_go_with_the_next(corpus, reference, tmp_path, monkeypatch):
    write, failures = log_module.write_text, iter([True])
    monkeypatch.setattr(
        log_module, "write_text", lambda *both: 1 / 0 if next(failures, False) else write(*both)
    )
    _, log = train(corpus, tmp_path, program())
    assert losses(log) == losses(reference[1]) and not list(failures)
    (events,) = (tmp_path / "tensorboard").iterdir()
    assert events.read_bytes().count(b"gradient_norm") == 24


def test_a_new_optimiser_stage_orphans_no_checkpoint(reference, monkeypatch):
    with contextlib.closing(Checkpoints(reference[2] / "checkpoints", SETTINGS)) as stored:
        names = set(ocp.metadata(reference[2] / "checkpoints/24").metadata)
        before, chain = stored.restore(program().abstract_state), optax.named_chain
        monkeypatch.setattr(optax, "named_chain", lambda *stages: chain(("new", optax.clip(9)), *stages))
        after = stored.restore(dataclasses.replace(program()).abstract_state)
    assert {name for name in names if name.endswith(("mlm.bias", "count"))} == {
        "weights-mlm.bias", "optimizer-adam-mu-mlm.bias", "optimizer-adam-nu-mlm.bias",
        "optimizer-adam-count", "optimizer-schedule-count",
    }  # fmt: skip
    assert "new" in after.optimizer
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(state)) for state in (before, after)))


def test_a_checkpoints_requests_outlast_an_outage_but_not_a_missing_file():
    retry = pytest.importorskip("gcsfs.retry")
    answers = [retry.HttpError({"code": 503}), "saved", FileNotFoundError()]

    class Bucket:
        async def _request(self):
            if isinstance(answer := answers.pop(0), Exception):
                raise answer
            return answer

    before = Bucket._request
    with _outlasting_outages(Bucket):
        assert asyncio.run(Bucket()._request()) == "saved"
        with pytest.raises(FileNotFoundError):
            asyncio.run(Bucket()._request())
    assert Bucket._request is before
