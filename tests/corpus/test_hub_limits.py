from types import SimpleNamespace
from unittest import mock

import pytest

from xlmindic.config.corpus import Source
from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.languages import find_language
from xlmindic.corpus.sources import source_files

SOURCE, HINDI = Source(hub="lab/text", subset="{iso3}", revision="a" * 40), find_language("hi")


@pytest.mark.parametrize(
    ("status", "kind"), [(429, TransientError), (503, TransientError), (404, XlmindicError)]
)
def test_a_limit_on_requests_is_not_the_users_mistake(status, kind):
    error = ConnectionError("Couldn't reach the Hub")  # as `datasets` wraps its client's
    error.__cause__ = OSError()
    error.__cause__.response = SimpleNamespace(status_code=status)
    with (
        mock.patch("xlmindic.data.hub.open_subset", side_effect=error),
        mock.patch("xlmindic.data.hub.subset_names", side_effect=error),
        pytest.raises(kind) as raised,
    ):
        source_files(SOURCE, HINDI, None)
    assert type(raised.value) is kind


def test_a_commits_files_are_listed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XLMINDIC_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "a.txt").write_text("भारत")
    builder = SimpleNamespace(config=SimpleNamespace(data_files={"train": [str(path)]}))
    with mock.patch("xlmindic.data.hub.open_subset", return_value=builder) as asked:
        first, second = (source_files(SOURCE, HINDI, None) for _ in range(2))
    assert first == second and [file.path for file in first] == [str(path)] and asked.call_count == 1
