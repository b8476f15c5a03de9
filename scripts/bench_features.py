"""Time each feature through the command and through Python, on a small input and a large one.

DIR is laid out as a study's `data`, with FLORES and the task `news`. Every figure is from a new process, with
one compilation cache for all the commands and one for Python. Python's leave out starting the interpreter.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from xlmindic.report.terminal import print_table

SMALL, LARGE = "run/uniscript", "google-bert/bert-base-multilingual-cased"
TIMED = """
import time, xlmindic
lines = open("small.txt", encoding="utf-8").read().splitlines()
{setup}
started = time.perf_counter()
{call}
print(time.perf_counter() - started)
"""


def features():
    """Each one's command line and its call, or None; and perhaps what must come before the call."""
    yield "study: built in", "study --out run", "xlmindic.run_study(out='run')"
    yield "study: already done", "study --out run", "xlmindic.run_study(out='run')"
    yield "status", "status run", None
    for size, file in (("1,012 lines", "small.txt"), ("100 MB", "large.txt")):
        call = f"xlmindic.transliterate(open('{file}', encoding='utf-8').read())"
        yield f"transliterate: {size}", f"transliterate {file}", call
    for size, model, rows in (("small", SMALL, 1012), ("large", LARGE, 100)):
        flores = f"{model} --data data/parallel/flores --languages gu,pa,or --rows {rows}"
        keys = f"'{model}', 'data/parallel/flores', languages=['gu', 'pa', 'or'], rows={rows}"
        yield f"fertility: {size}", f"fertility {flores}", None
        yield f"geometry: {size}", f"geometry {flores} --out {size}", f"xlmindic.audit({keys}, out='{size}')"
        load = f"model = xlmindic.load('{model}')"
        yield f"load and encode one: {size}", None, f"{load}; model.encode(lines[0])"
        for name, call in (
            (f"encode {rows:,}", f"model.encode(lines[:{rows}])"),
            ("encode, 20 calls", "[model.encode(line) for line in lines[:20]]"),
            ("fill_mask, 20 calls", "[model.fill_mask(line[:20] + ' [MASK]') for line in lines[:20]]"),
        ):
            yield f"{name}: {size}", None, call, f"{load}; model.encode(lines[0])"
    for size, model, steps, floors in (("small", SMALL, 200, ["ngrams"]), ("large", LARGE, 4, [])):
        keys = {"steps": steps, "max_length": 32, "floors": floors}
        line = f"{model} --task {'news' if floors else 'sib200'} --data data --languages gu --seeds 1"
        line += "".join(f" --set '{key}={json.dumps(value)}'" for key, value in keys.items())
        call = (
            f"'{model}', '{'news' if floors else 'sib200'}', data='data', languages=['gu'], seeds=1, **{keys}"
        )
        yield (
            f"evaluate: {size}",
            f"evaluate {line} --keep-model --arm {size} --out tuned",
            f"xlmindic.evaluate({call}, keep_model=True, arm='{size}', out='tuned')",
        )
        kept = "tuned/small/0/news" if floors else "tuned/large/sib200"
        load = f"model = xlmindic.load('{kept}'); model.predict(lines[0])"
        yield f"predict 100: {size}", None, "model.predict(lines[:100])", load
        yield f"predict, 20 calls: {size}", None, "[model.predict(line) for line in lines[:20]]", load
        yield f"export: {size}", f"export {kept} --to to-{size}", f"xlmindic.export('{kept}', 'to-{size}')"
    yield "clean", "clean run", None


def seconds(folder, arguments, is_printed=False):
    environment, started = os.environ | {"XLMINDIC_CACHE": str(folder / "cache")}, time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True)
    if done.returncode:
        sys.exit(f"error: {shlex.join(arguments)} failed:\n{done.stderr.decode()}")
    return float(done.stdout.split()[-1]) if is_printed else time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=os.environ.get("XLMINDIC_DATA"), metavar="DIR")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the outputs")
    parser.add_argument("--only", default="", help="the features whose names match this. It needs --keep")
    options = parser.parse_args()
    if not options.data:
        parser.error("give --data, or set XLMINDIC_DATA")
    data, results = Path(options.data).resolve(), {}
    text = (data / "parallel/flores/guj_Gujr.devtest").read_bytes()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(options.keep or Path(scratch)).resolve() / name for name in ("command", "python")]
        for folder in (folder for folder in folders if not folder.exists()):
            folder.mkdir(parents=True)
            (folder / "data").symlink_to(data)
            (folder / "small.txt").write_bytes(text)
            (folder / "large.txt").write_bytes(text * (10**8 // len(text)))
        for name, line, call, *setup in (each for each in features() if re.search(options.only, each[0])):
            code = TIMED.format(setup="".join(setup), call=call)
            results[name] = {
                "command": line and seconds(folders[0], ["-m", "xlmindic", *shlex.split(line)]),
                "python": call and seconds(folders[1], ["-c", code], is_printed=True),
            }
            print(name, results[name], file=sys.stderr)
    rows = [[name, *(f"{x:.2f}" if x else "" for x in own.values())] for name, own in results.items()]
    print_table("Seconds", ["", "command", "Python"], rows)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
