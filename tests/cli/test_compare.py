import csv

import pytest
from scipy import stats

VALUES = {"multiscript": [0.5, 0.52, 0.51, 0.55, 0.53], "uniscript": [0.6, 0.54, 0.62, 0.61, 0.63]}


@pytest.fixture
def files(tmp_path):
    for arm, values in VALUES.items():
        rows = "".join(f"{arm},news,hi,accuracy,,{seed},{value}\n" for seed, value in enumerate(values))
        (tmp_path / f"{arm}.csv").write_text("arm,task,language,metric,pretrain_seed,seed,value\n" + rows)
    return [tmp_path / f"{arm}.csv" for arm in VALUES]


def test_anyones_scores_are_compared(command, files, tmp_path):
    done = command("compare", *files, "--baseline", "multiscript", "--out", tmp_path / "out", "--exact")
    assert "uniscript is ahead of multiscript (+7.8, from" in done.stdout, done.stderr
    [row] = csv.DictReader((tmp_path / "out/comparison.csv").read_text().splitlines())
    assert float(row["p"]) == stats.mannwhitneyu(*VALUES.values(), method="exact").pvalue
    assert (tmp_path / "out/report.html").exists()


def test_one_arm_alone_gets_a_message_and_no_files(command, files, tmp_path):
    done = command("compare", files[0], "--baseline", "multiscript", "--out", tmp_path / "out")
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("error: no other arm")
    assert not (tmp_path / "out").exists()
