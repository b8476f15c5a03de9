"""Every number of a study's report, against its run folder's raw files."""

import collections
import contextlib
import csv
import functools
import hashlib
import io
import itertools
import json
import math
import re
import shutil
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
import sentencepiece
from safetensors.numpy import load_file
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import confusion_matrix, f1_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import xlmindic
from tests.report import expected
from tests.report.reading import assert_page, assert_table, read_page
from tests.small_study import LANGUAGES
from xlmindic.core.checksums import fingerprint
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.models.families import stored_config
from xlmindic.report import page
from xlmindic.store.models import resolve_tokenizer

BASELINE, ARM = ARMS = ("multiscript", "uniscript")
TESTS = f"{ARM} against {BASELINE}: mean ± standard deviation, in percent"
CLASSES = "kinds: each class's F1 in percent, over all runs and languages together."
MEANS = "Means over languages, in percent, with δ and its 95% interval"


def read_json(folder, pattern):
    [path] = folder.glob(pattern)
    return json.loads(path.read_text("utf-8"))


def read_tsv(path):
    return pd.read_csv(path, sep="\t", quoting=csv.QUOTE_NONE)


class Run:
    def __init__(self, folder):
        self.data, self.path = folder / "data", folder / "run"
        self.settings = read_json(self.path, "run.json")["study"]["arms"][ARM]
        self.parallel = read_tsv(self.data / "parallel/names.tsv")
        self.corpus = CleanCorpus.open(self.path / read_json(self.path, f"{ARM}/arm.json")["corpus"])
        self.training = {code: list(self.corpus.documents(code, "train")) for code in LANGUAGES}
        self.characters = {code: len("".join(texts)) for code, texts in self.training.items()}
        self.logs, self.models, self.tokenizers, frames = {}, {}, {}, []
        for arm in ARMS:
            home = self.path / arm / "0"
            self.logs[arm] = list(map(json.loads, (home / "log.jsonl").read_text().splitlines()))
            self.tokenizers[arm] = sentencepiece.SentencePieceProcessor(
                str(home / "model/tokenizer/spiece.model")
            )
            with np.load(next(home.glob("geometry/*/measures.npz"))) as arrays:
                self.models[arm] = expected.Model(arm, LANGUAGES, [dict(arrays)])
            for seed, path in enumerate(sorted(home.glob("tasks/kinds/*/all/seed-*/predictions.jsonl"))):
                frames.append(pd.read_json(path, lines=True).assign(arm=arm, task="kinds", seed=seed))
        self.answers = answers = pd.concat(frames).assign(value=lambda rows: rows.label == rows.prediction)
        self.scores = answers.groupby(["arm", "task", "language", "seed"]).value.mean().reset_index()
        with warnings.catch_warnings(action="ignore"):  # SciPy's, where every score ties
            self.tests = expected.tests_rows(answers, ARM, BASELINE)
        self.means = expected.means_rows(answers, ARM, BASELINE)

    def runs_of_one_class(self, arm):
        classes = self.answers[self.answers.arm == arm].groupby(["seed", "language"]).prediction.nunique()
        return int((classes == 1).groupby("seed").any().sum())

    def conversion_row(self, code):
        text = "\n".join(self.training[code][:200])
        script = unicodedata.name(text[0]).split()[0].title()
        before, after = (
            sum(unicodedata.name(one, "").title().startswith(script) and one.isalpha() for one in each)
            for each in (text, xlmindic.transliterate(text))
        )
        converted = 100 - 100 * after / before
        return {"language": code, "arm": ARM, "scheme": "iso15919", "script": script, "converted": converted}

    def ngram_floor(self, arm):
        """By language: scikit-learn's own pipeline, with the settings that floors.csv names."""

        def read(texts):
            return [xlmindic.transliterate(text, "iso15919" if arm == ARM else ()) for text in texts]

        def without_dev(rows):
            texts = sorted(set(rows.text), key=lambda text: hashlib.sha256(text.encode()).digest())
            return rows[~rows.text.isin(texts[: round(len(texts) / 10)])]

        train = pd.concat(without_dev(self.split(code, "train")) for code in LANGUAGES)
        [recipe] = set(
            pd.read_csv(self.path / "floors.csv").query("arm == @arm and floor == 'ngrams'").recipe
        )
        chosen = dict(pair.split("=") for pair in recipe.split())
        assert int(chosen["train_examples"]) == len(train)
        limits = {"dual": True, "tol": 0.05, "max_iter": 50, "random_state": 0}
        model = make_pipeline(
            TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
            LinearSVC(C=float(chosen["C"]), class_weight=chosen.get("class_weight"), **limits),
        ).fit(read(train.text), train.label)
        tests = {code: self.split(code, "test") for code in LANGUAGES}
        return {code: model.score(read(test.text), test.label) for code, test in tests.items()}

    def untrained_floor(self, arm):
        """By language, from the predictions of the model whose vocabulary is the arm's."""
        config = read_json(self.path, f"{arm}/0/model/model.json")["config"]
        name = fingerprint(
            [
                "untrained",
                stored_config(config).identity,
                resolve_tokenizer(f"{self.path}/{arm}").identity,
                "fast",
            ]
        )
        paths = self.path.glob(f"_shared/untrained-{fingerprint(name)}/kinds/*/all/seed-*/predictions.jsonl")
        answers = pd.concat(pd.read_json(path, lines=True) for path in paths)
        return (answers.label == answers.prediction).groupby(answers.language).mean()

    @functools.cached_property
    def floor_rows(self):
        rows = []
        for arm in ARMS:
            own = {"score": self.scores[self.scores.arm == arm].groupby("language").value.mean()}
            own |= {"n-gram floor": self.ngram_floor(arm), "untrained floor": self.untrained_floor(arm)}
            table = 100 * pd.DataFrame(own)
            table.loc["mean"] = table.mean()
            place = {"task": "kinds", "language": "", "metric": "accuracy", "arm": arm}
            rows += [place | {"language": code} | dict(row) for code, row in table.iterrows()]
        return rows

    def summary_row(self, arm):
        right = dict(zip(ARMS, expected.in_percent(self.answers, *ARMS), strict=True))[arm]
        floors = {
            r["language"]: max(r["n-gram floor"], r["untrained floor"])
            for r in self.floor_rows
            if r["arm"] == arm
        }
        row = {"arm": arm, "mean": expected.score_cell(right, floors["mean"])}
        row |= {code: expected.score_cell(right[[at]], floors[code]) for at, code in enumerate(LANGUAGES)}
        row["δ"] = [self.means[0]["δ"], *self.means[0]["interval"]] if arm == ARM else "baseline"
        words = (self.encode(arm, " ".join(self.split(code, "test").text).split()) for code in LANGUAGES)
        fertility = np.mean([np.mean(list(map(len, own))) for own in words])
        # A layer of width 32: its projection from 16, its 128 hidden units, and attention to 64 tokens.
        multiply_adds = 16 * 32 + 4 * 32 * 32 + 2 * 32 * 128 + 2 * 32 * 64
        row |= {
            "size, M": self.arm_row(arm)["parameters"] / 1e6,
            "MFLOP a word": 2e-6 * multiply_adds * fertility,
        }
        found = pd.read_csv(self.path / "geometry.csv").query(
            "model == @arm and metric == 'retrieval' and layer == 1"
        )
        return row | {"tokens a word": fertility, "alignment": 100 * found.value.mean()}

    def class_tables(self, order):
        by_arm, classes = self.answers.groupby("arm"), self.answers.label.value_counts(normalize=True)
        names = [row[0] for row in read_page(self.path / "report.html")[0][CLASSES][1:-1]]
        assert classes[names].is_monotonic_decreasing and len(names) == len(classes)
        rows, tables = [{"class": name, "share": 100 * classes[name]} for name in names], {}
        rows.append({"class": "macro F1", "share": ""})
        for arm in order:
            both = by_arm.get_group(arm).label, by_arm.get_group(arm).prediction
            scores = [*f1_score(*both, labels=names, average=None), f1_score(*both, average="macro")]
            rows = [row | {arm: 100 * score} for row, score in zip(rows, scores, strict=True)]
            matrix = 100 * confusion_matrix(*both, labels=names, normalize="true")
            tables[f"kinds: what {arm} predicts for each true class, in percent"] = [
                {"true class": name} | dict(zip(names, row, strict=True))
                for name, row in zip(names, matrix, strict=True)
            ]
        return tables | {CLASSES: rows}

    def disagreements(self):
        right, tables = self.answers.groupby(["language", "index", "arm"]).value.mean().unstack(), {}
        for winner, loser in (ARMS, ARMS[::-1]):
            places, rows = right.index[(right[winner] == 1) & (right[loser] == 0)], []
            for code, index in places[:5]:
                text, label = self.split(code, "test").iloc[index]
                own = self.answers.query("arm == @loser and language == @code and `index` == @index")
                rows.append(
                    {"language": code, "text": text, "right": label, f"{loser} says": own.prediction.min()}
                )
                for arm in (winner, loser):
                    rows[-1][f"pieces of {arm}"] = " ".join(
                        self.tokenizers[arm].id_to_piece(self.encode(arm, [text])[0])
                    )
            if rows:
                caption = f"kinds: most runs of {winner} are right and most of {loser} wrong"
                tables[f"{caption} on {len(places)} example(s)"] = rows
        return tables

    def encode(self, arm, texts):
        scheme = "iso15919" if arm == ARM else ()
        return self.tokenizers[arm].encode([xlmindic.transliterate(text, scheme) for text in texts])

    def tokens(self, arm, texts):
        return np.concatenate(self.encode(arm, texts))

    def unknown(self, arm, texts):
        return 100 * np.mean(self.tokens(arm, texts) == self.tokenizers[arm].unk_id())

    def cut(self, arm, texts, length):
        return sum(len(ids) + 2 > length for ids in self.encode(arm, texts))

    def split(self, code, name):
        return read_tsv(self.data / f"tasks/kinds/{code}/{name}.tsv")

    def entropy(self, arm, code):
        return stats.entropy(list(collections.Counter(self.tokens(arm, self.training[code])).values()))

    def tokenizer_row(self, code, arm):
        texts, unknown = self.parallel[code], self.tokenizers[arm].unk_id()
        words = self.encode(arm, " ".join(texts).split())
        used = {each: set(self.tokens(arm, self.parallel[each])) - {unknown} for each in LANGUAGES}
        shared = [len(used[code] & used[b]) / len(used[code] | used[b]) for b in LANGUAGES if b != code]
        return {
            "language": code,
            "arm": arm,
            "fertility": np.mean([len(ids) for ids in words]),
            "continued": 100 * np.mean([len(ids) > 1 for ids in words]),
            "unbroken": 100 * np.mean([len(ids) == 1 and ids != [unknown] for ids in words]),
            "unknown": self.unknown(arm, texts),
            "tokens a sentence": len(self.tokens(arm, texts)) / len(texts),
            "shared": 100 * np.mean(shared),
        }

    def exposure_row(self, code, arm):
        settings, tokens = self.settings["pretrain"], len(self.tokens(arm, self.training[code]))
        shares = {each: size ** (1 / settings["temperature"]) for each, size in self.characters.items()}
        shares = {each: weight / sum(shares.values()) for each, weight in shares.items()}
        # Each row goes to the language whose next turn comes first.
        rows = settings["steps"] * settings["batch_size"]
        turns = sorted(((n + 0.5) / share, each) for each, share in shares.items() for n in range(rows))
        # ALBERT gives a document three special tokens, and a row two places of slack.
        windows = math.ceil((tokens + 3 * (len(self.training[code]) - 1)) / (settings["sequence_length"] - 5))
        passes = sum(each == code for _, each in turns[:rows]) / windows
        row = {"language": code, "arm": arm, "share of rows": 100 * shares[code], "tokens in corpus": tokens}
        return row | {"passes": passes, "characters seen": passes * self.characters[code]}

    def corpus_row(self, code):
        lines = normalised((self.data / f"corpus/{code}.txt").read_text("utf-8").splitlines())
        held_out = set(lines) - set(self.training[code])
        row = {"language": code, "training": len(set(lines)) - len(held_out), "held out": len(held_out)}
        row |= {"training characters": self.characters[code]}
        row |= {reason.replace("_", " "): 0 for reason in self.corpus.counts[code].dropped}
        return row | {"duplicate": len(lines) - len(set(lines))}

    def test_set_row(self, code):
        test, length = self.split(code, "test"), self.settings["tasks"]["kinds"]["max_length"]
        texts, documents = normalised(test.text), self.training[code]
        trained_on = {text for each in LANGUAGES for text in normalised(self.split(each, "train").text)}
        seen = sum(t in documents or (t.count(" ") > 1 and any(t in d for d in documents)) for t in texts)
        row = {"task": "kinds", "language": code, "arm": ARM, "protocol": "multilingual"}
        row |= {"majority or chance": 100 * test.label.value_counts(normalize=True).max()}
        row |= {"examples": len(test), "scored": len(test)}
        row |= {"also in training": sum(text in trained_on for text in texts)}
        row |= {"also in pretraining": seen, f"in that of {BASELINE}": seen}
        cut = sum(any(self.cut(arm, [text], length) for arm in ARMS) for text in texts)
        return row | {"truncated": cut, f"truncated in {BASELINE}": cut}

    def arm_row(self, arm):
        weights, settings = (
            load_file(self.path / arm / "0/model/weights.safetensors"),
            self.settings["pretrain"],
        )
        row = {"arm": arm, "scheme": "iso15919" if arm == ARM else "as written", "model": "albert"}
        row |= {"parameters": sum(array.size for array in weights.values())}
        row |= {"vocabulary": len(self.tokenizers[arm]), "steps": self.logs[arm][-1]["step"]}
        row |= {"batch": [settings["batch_size"], settings["sequence_length"]], "seeds": 1}
        return row | {
            "trained on": read_json(self.path, f"{arm}/0/model/model.json")["devices"] + ", float32"
        }

    def reading(self, arm, code):
        texts = self.parallel[code]
        cut = self.cut(arm, texts, self.settings["pretrain"]["sequence_length"])
        return (
            self.tokenizer_row(code, arm)["fertility"],
            self.unknown(arm, texts),
            cut,
            self.characters[code],
        )


def normalised(texts):
    return [xlmindic.transliterate(text, ()) for text in texts]


@pytest.fixture(scope="module")
def run(finished_study):
    return Run(finished_study)


@pytest.fixture(scope="module")
def again(finished_study, tmp_path_factory):
    """What the study prints, and its figures by name."""
    folder, figures, printed = tmp_path_factory.mktemp("again") / "study", {}, io.StringIO()
    (shutil.copytree(finished_study, folder) / "run/report.html").unlink()
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(printed):
        patch.chdir(folder)
        patch.setattr(
            page, "_save", lambda figure, folder: figures.update({figure.name: figure.draw()}) or ""
        )
        xlmindic.run_study("study.toml", out="run", show=True)
    return printed.getvalue(), figures


def test_every_table_and_sentence_of_the_page(run):
    facts = {arm: {code: run.reading(arm, code) for code in LANGUAGES} for arm in ARMS}
    tables, said = expected.geometry_page(*run.models.values(), facts, len(run.parallel))
    both, test_sets = list(itertools.product(LANGUAGES, ARMS)), list(map(run.test_set_row, LANGUAGES))
    losses = {
        (c, arm): [run.logs[arm][-1]["held_out"][c]["mask_loss"], run.entropy(arm, c)] for c, arm in both
    }
    unknown = {code: [run.unknown(arm, run.split(code, "test").text) for arm in ARMS] for code in LANGUAGES}
    tables |= {
        TESTS: [row | {"unknown tokens": unknown[row["language"]]} for row in run.tests],
        MEANS: run.means,
        "Mean scores and their floors, in percent": run.floor_rows,
        "The test sets. A dash is a count that is not known": test_sets,
        "Final held-out loss at [MASK] positions (and unigram entropy)": [
            {"language": code} | {arm: losses[code, arm] for arm in ARMS} for code in LANGUAGES
        ],
        "Tokenizers. Shared is the mean overlap of a language's pieces with each other language's": [
            run.tokenizer_row(*each) for each in both
        ],
        "Text seen in pretraining. In the same steps, an arm with fewer tokens to a word reads more text": [
            run.exposure_row(*each) for each in both
        ],
        f"The corpus of {BASELINE}, {ARM}: documents kept, and dropped by reason": [
            run.corpus_row(code) for code in LANGUAGES
        ],
        "The arms": list(map(run.arm_row, ARMS)),
        "Letters of each language's own script that the arm's scheme converts, in a sample of the corpus": [
            run.conversion_row(code) for code in LANGUAGES
        ],
    }
    means = run.scores.groupby("arm").value.mean().sort_values(ascending=False, kind="stable")
    [summary] = [each for each in read_page(run.path / "report.html")[0] if each.startswith("Test accuracy")]
    tables |= {summary: list(map(run.summary_row, means.index)), **run.class_tables(means.index)}
    tables |= run.disagreements()
    said["There is no detectable difference"] = [
        3,
        *100 * means,
        run.means[0]["δ"],
        *run.means[0]["interval"],
    ]
    said["That no difference is found"] = -min(row["95% interval"][0] for row in run.tests)
    one_class = {f"run(s) of {arm} predict one class": run.runs_of_one_class(arm) for arm in ARMS}
    said |= {words: count for words, count in one_class.items() if count}
    said["times the text of another"] = 1.5
    assert max(run.characters.values()) < 1.5 * min(run.characters.values())
    paragraphs = read_page(run.path / "report.html")[1]
    said["run.json and _shared/defaults.json have every setting"] = paragraphs[-1]  # versions
    for arm, floor in itertools.product(ARMS, ("n-gram floor", "untrained floor")):
        *rows, mean = (row for row in run.floor_rows if row["arm"] == arm)
        under = [expected.NAMES[row["language"]] for row in rows if row["score"] <= row[floor] + 1e-6]
        text = "".join(each for each in paragraphs if each.startswith(f"{arm} is not above its {floor}"))
        named = re.findall("|".join([*expected.NAMES.values(), "any language"]), text)
        assert named == (["any language"] if len(under) == len(rows) else under)
        if under:
            said[f"{arm} is not above its {floor}"] = [mean["score"], mean[floor]]
    assert any("is not above" in words for words in said)
    assert_page(run.path / "report.html", tables, said)

    for arm in ARMS:
        stuck = [code for code in LANGUAGES if losses[code, arm][0] >= losses[code, arm][1]]
        text = "".join(each for each in paragraphs if each.startswith(f"{arm} did not get below"))
        assert re.findall(rf"\b({'|'.join(LANGUAGES)})\b", text) == stuck
    best = [max(row[arm][0] for arm in ARMS) - 1e-6 for row in run.tests]
    guessed = [
        row["language"] for row, top in zip(test_sets, best, strict=True) if top < row["majority or chance"]
    ]
    text = "".join(each for each in paragraphs if each.startswith("Neither "))
    assert [code for code in LANGUAGES if expected.NAMES[code] in text] == guessed


def test_the_papers_tables_in_each_format(run):
    wanted = expected.paper_rows(run.tests, ARM, BASELINE)
    assert {path.stem for path in (run.path / "tables").iterdir()} == {"summary", *wanted}
    plain = {r"$\pm$": "±", r"$\delta$": "δ", r"$\rho$": "ρ", "$-$": "-", r"\textbf": ""}
    plain |= dict.fromkeys("{}\\", "")
    for name, rows in wanted.items():
        as_csv, markdown, latex = (
            (run.path / f"tables/{name}.{suffix}").read_text("utf-8") for suffix in ("csv", "md", "tex")
        )
        table = [[cell.lstrip("'") for cell in row] for row in csv.reader(as_csv.splitlines())]
        assert_table(table, rows, name)
        assert [
            line[2:-2].split(" | ") for line in markdown.replace("\\", "").splitlines() if line[:2] == "| "
        ] == table
        latex = re.sub("|".join(map(re.escape, plain)), lambda match: plain[match[0]], latex)
        found = [line.rstrip().split(" & ")[1:] for line in latex.splitlines() if " & " in line]
        assert found[: len(table)] == [row[1:] for row in table]
        floors = {
            f"{floor} of {arm}": [row[floor] for row in run.floor_rows if row["arm"] == arm]
            for floor in ("n-gram floor", "untrained floor") * (name == "table2")
            for arm in ARMS
        }
        assert [row[0] for row in found[len(table) :]] == list(floors)
        for label, *cells in found[len(table) :]:
            assert list(map(float, cells)) == pytest.approx(floors[label], abs=0.0051)


def test_the_csv_files(run):
    scores, tests, means = (
        pd.read_csv(run.path / f"{name}.csv") for name in ("scores", "comparison", "means")
    )
    assert list(scores.sort_values(["arm", "language", "seed"]).value) == pytest.approx(
        list(run.scores.value)
    )
    for found, row in zip(tests.itertuples(), run.tests, strict=True):
        in_percent = [found.baseline_mean, found.baseline_sd, found.mean, found.sd, found.delta]
        assert np.multiply(in_percent, 100) == pytest.approx([*row[BASELINE], *row[ARM], row["δ"]], abs=1e-8)
        assert [found.p, found.rho, found.r] == pytest.approx([row[k] for k in ("p", "ρ", "r")])
        assert found.corpus_size == run.characters[found.language]
    found = 100 * means.loc[0, ["delta", "delta_low", "delta_high"]].dropna()
    assert list(found) == pytest.approx([run.means[0]["δ"], *run.means[0]["interval"]], rel=0.005)
    for row in pd.read_csv(run.path / "geometry.csv").itertuples():
        model, pair = run.models[row.model], (row.language_a, row.language_b)
        wanted = expected.with_interval(
            model.draws(row.metric, row.layer, lambda *each, pair=pair: each == pair)
        )
        assert [row.value, row.low, row.high] == pytest.approx(wanted, abs=2e-6)


def test_the_predictions_are_all_there_with_their_text(run):
    found = xlmindic.open_run(run.path).predictions
    keys = ["arm", "language", "seed", "index"]
    both = found.merge(run.answers, on=keys, validate="1:1")
    assert len(both) == len(found) == len(run.answers) and (both.is_right == both.value).all()
    for (code, _), own in found.groupby(["language", "seed"]):
        assert own.text.tolist() == run.split(code, "test").text.tolist() * len(ARMS)


def test_the_terminal_has_the_pages_tables_and_answer(run, again):
    tables, paragraphs = read_page(run.path / "report.html")
    lines = [re.split(r" {3,}", line.strip()) for line in again[0].splitlines() if re.search(r"\d", line)]
    rows, sentences = [line for line in lines if len(line) > 1], [line[0] for line in lines if len(line) == 1]
    assert rows == [*tables[TESTS], *tables[MEANS][1:]]
    assert set(sentences) <= {MEANS, *paragraphs}


def drawn(panel):
    """The y of each line, and the ends of each bar or band."""
    lines = [line.get_ydata() for line in panel.lines]
    return lines, [path.vertices for each in panel.collections for path in each.get_paths()]


def test_what_the_figures_of_scores_and_training_plot(run, again):
    figures = again[1]
    for name, rows in (("forest", run.tests), ("means", run.means)):
        [panel] = figures[name].axes
        marks = panel.lines[1]  # none is significant
        assert marks.get_xdata() == pytest.approx([row["δ"] for row in rows])
        assert marks.get_markerfacecolor() == "white"
        ends = [end for row in rows for end in row.get("interval", row.get("95% interval"))]
        assert [x for bar in drawn(panel)[1] for x in bar[:, 0] if not np.isnan(x)] == pytest.approx(
            ends, rel=0.005
        )
    assert [label.get_text() for label in figures["forest"].axes[0].get_yticklabels()] == LANGUAGES
    [panel] = figures["floors"].axes
    marks = itertools.product(ARMS, ("score", "n-gram floor", "untrained floor"))
    for line, (arm, column) in zip(panel.lines, marks, strict=True):
        assert line.get_xdata() == pytest.approx([row[column] for row in run.floor_rows if row["arm"] == arm])
    assert [label.get_text() for label in panel.get_yticklabels()] == [*LANGUAGES, "mean"]
    for panel, (column, scale) in zip(
        figures["fertility"].axes, [("fertility", 1), ("unbroken", 100)], strict=True
    ):
        wanted = [run.tokenizer_row(code, arm)[column] / scale for arm in ARMS for code in LANGUAGES]
        assert [bar.get_height() for bar in panel.patches] == pytest.approx(wanted)
    training, *by_language = figures["loss"].axes
    for at, (arm, log) in enumerate(run.logs.items()):
        assert training.lines[at].get_xydata().tolist() == [[each["step"], each["mlm_loss"]] for each in log]
        for panel, code in zip(by_language, LANGUAGES, strict=True):
            curve, entropy = drawn(panel)[0][2 * at : 2 * at + 2]
            assert list(curve) == [each["held_out"][code]["mask_loss"] for each in log if "held_out" in each]
            assert (panel.get_title(), entropy[0]) == (
                expected.NAMES[code],
                pytest.approx(run.entropy(arm, code)),
            )


def test_what_the_figures_of_geometry_plot(run, again):
    figures, models = again[1], list(run.models.values())
    metrics = {name: metric for metric, name in expected.METRICS.items()}
    maps = {f"{metric}-heat-map": metric for metric in ("gamma", "phi", "retrieval")}
    checked = {
        "geometry-layers",
        "geometry-ranking",
        "cka-by-language",
        "cka-by-pair",
        "pca-1",
        "pca-1-flat",
        *maps,
    }
    assert set(figures) == checked | {"scores", "forest", "means", "floors", "fertility", "loss"}

    def close(found, wanted):
        np.testing.assert_allclose(found, wanted, atol=1e-5)

    for panel in figures["geometry-layers"].axes:
        metric, (lines, bands) = metrics[panel.get_title()], drawn(panel)
        parts = ["value"] if metric == "anisotropy" else ["value", "chance"]
        close(lines, [[m.mean(metric, at, part=part) for at in m.layers] for m in models for part in parts])
        for band, model in zip(bands, models, strict=True):
            ends = [[f(band[band[:, 0] == at, 1]) for f in (min, max)] for at in model.layers]
            close(ends, [expected.with_interval(model.draws(metric, at))[1:] for at in model.layers])
    for panel, metric in zip(figures["geometry-ranking"].axes, expected.HEADLINES, strict=False):
        wanted = np.array(
            [expected.with_interval(m.draws(metric, m.peak, c)) for m in models for c in models[0].ranking]
        )
        close(np.concatenate([line.get_xdata() for line in panel.lines]), wanted[:, 0])
        close([bar[:, 0] for bar in drawn(panel)[1]], wanted[:, 1:])
    codes = [text.get_text() for text in figures["cka-by-language"].legends[0].texts]
    for panel in figures["cka-by-language"].axes:
        model, metric = run.models[panel.get_title()], metrics[panel.get_ylabel()]
        close(drawn(panel)[0], [[model.mean(metric, at, code) for at in model.layers] for code in codes])
    order = np.ix_(*[[LANGUAGES.index(code) for code in codes]] * 2)
    others = ~np.eye(3, dtype=bool)
    for name, metric in maps.items():
        for panel, model in zip(figures[name].axes, models, strict=False):
            grid = model.arrays[f"{metric}.value"][model.peak if metric == "retrieval" else -1][order]
            assert [label.get_text() for label in panel.get_yticklabels()] == codes
            close(panel.collections[0].get_array().compressed(), grid[others])
            assert [float(text.get_text()) for text in panel.texts] == pytest.approx(grid[others], abs=0.0051)
    [panel] = figures["cka-by-pair"].axes
    top = float(panel.get_ylabel().split()[-1])
    for line, model in zip(panel.lines, models, strict=True):
        plain, debiased = (
            np.moveaxis(model.arrays[f"{m}.value"], 0, 2)[order] for m in ("cka", "cka_debiased")
        )
        heights = 1 - (line.get_ydata().reshape(6, -1)[:, :-1] - np.nonzero(others)[0][:, None] - 0.1) / 0.8
        close(heights, (np.where(np.tri(3)[..., None], plain, debiased)[others] / top).clip(-0.1))
    for panel, arm in zip(figures["pca-1"].axes, ARMS, strict=True):
        [stored] = read_json(run.path, f"{arm}/0/geometry/*/geometry.json")["projections"]
        close(
            [np.transpose(line.get_data_3d()) for line in panel.lines], [stored["points"][c] for c in codes]
        )
        assert panel.get_xlabel() == f"PC1 ({stored['shares'][0]:.0%})"
        flat = [each for each in figures["pca-1-flat"].axes if each.get_title() == arm]
        for view, (a, b) in zip(flat, [(0, 1), (0, 2), (1, 2)], strict=True):
            points = [np.array(stored["points"][code])[:, [a, b]] for code in codes]
            close([line.get_xydata() for line in view.lines], points)
            assert view.get_ylabel() == f"PC{b + 1} ({stored['shares'][b]:.0%})"
