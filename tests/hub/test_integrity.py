import numpy as np
import pytest
import safetensors.numpy

from xlmindic.core.checksums import checksum
from xlmindic.core.errors import Damaged
from xlmindic.hub.integrity import check_export, save_weights
from xlmindic.hub.tokenizers import write_provenance

TENSORS = {"bias": np.arange(3, dtype=np.float32), "kernel": np.eye(2, dtype=np.float32)}


@pytest.fixture
def export(tmp_path):
    (tmp_path / "config.json").write_bytes(b'{"layers": 2}')
    save_weights(TENSORS, tmp_path)
    write_provenance(tmp_path, None, {"config.json": checksum(b'{"layers": 2}')})
    return tmp_path


def test_no_flipped_bit_or_cut_changes_an_exported_weight(export):
    path = export / "model.safetensors"
    sound = path.read_bytes()
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata()["format"] == "pt"
    check_export(str(export))
    for at, byte in enumerate(sound):
        for content in (sound[:at], sound[:at] + bytes([byte ^ 1 << at % 8]) + sound[at + 1 :]):
            path.write_bytes(content)
            try:
                check_export(str(export))
                found = safetensors.numpy.load(content)
            except (Damaged, safetensors.SafetensorError):
                continue
            np.testing.assert_equal(found, TENSORS)


def test_a_users_own_changes_are_never_refused(export, capsys):
    safetensors.numpy.save_file({"bias": TENSORS["bias"] + 1}, export / "model.safetensors")
    (export / "config.json").write_text('{"layers": 2, "transformers_version": "5"}')
    check_export(str(export))
    assert not capsys.readouterr().err
    (export / "config.json").write_text('{"layers": 3}')
    check_export(str(export))
    assert "config.json has changed" in capsys.readouterr().err
