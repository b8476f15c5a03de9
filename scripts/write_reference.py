"""Writes docs/commands.md from the commands' help, and docs/keys.md from the docstrings of the keys."""

import ast
import dataclasses
import inspect
import itertools
import json
import re
import typing
from pathlib import Path

import typer

from xlmindic.cli.main import app
from xlmindic.config import adaptation, corpus, evaluation, study, training
from xlmindic.config.choices import OPEN
from xlmindic.core.words import joined
from xlmindic.tasks.presets import PRESETS, Recipe

DOCS = Path(__file__).parents[1] / "docs"
MADE = "`scripts/write_reference.py` makes this page from the code."
# Each table's heading, its name among the defaults, the page that explains it, and its classes.
TABLES = [
    ("The top level", "arm", "study.md", study.Heading, study.Arm),
    ("`[corpus]`", "corpus", "corpus.md", corpus.CorpusConfig),
    ("`[[corpus.sources]]`", "sources", "corpus.md#sources", corpus.Source),
    ("`[tokenizer]`", "tokenizer", "corpus.md#tokenizer", corpus.TokenizerConfig),
    ("`[model]`", "model", "recipe.md", training.ModelConfig),
    ("`[pretrain]`", "pretrain", "pretraining.md", training.PretrainConfig),
    ("`[[pretrain.phases]]`", "phases", "recipe.md#schedule-and-phases", training.Phase),
    ("`[signal]`", "signal", "arms.md#transliteration-as-a-signal-only", training.SignalConfig),
    ("`[vocabulary]`", "vocabulary", "adapting.md#the-vocabulary", adaptation.VocabularyConfig),
    ("`[distil]`", "distil", "adapting.md#distillation", adaptation.DistilConfig),
    ("`[romanised]`", "romanised", "romanised.md#compare-the-remedies", adaptation.RomanisedConfig),
    ("`[tasks.NAME]`", "tasks", "tasks.md", evaluation.TaskConfig),
    ("`[geometry]`", "geometry", "geometry.md", evaluation.GeometryConfig),
]
KEYS = f"""# Keys of the study file

{MADE} [A study](study.md) shows how they fit together.

An unknown key is an error, and so is one that has no effect. Paths are relative to the working directory.
Where a key takes a list, one value will do. A default that is *chosen* [depends on the size of the
corpus](study.md#what-a-study-chooses).

| table | holds |
|---|---|
| `[arms.NAME]` | one arm's own values of any key from `languages` on |
| `[sizes.NAME]` | the same keys, for [running every arm at each size](arms.md#a-sweep-over-model-sizes) |
| `[all_tasks]` | keys for every task |
"""
PRESET_KEYS = """## Presets

These are the settings in which each [preset](tasks.md#presets) differs from the defaults of `[tasks.NAME]`.
"""


def table(columns, rows):
    lines = [f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], ""])


def commands(group, path="xlmindic"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        elif not command.hidden:
            yield f"{path} {name}", command


def parameter_row(parameter):
    meaning, _, default = (parameter.help or "").partition("[default: ")
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.name.upper()}"
        usage = ", ".join([*parameter.opts, *parameter.secondary_opts]) + value
    if not default and parameter.default not in (None, False, True):
        default = str(parameter.default)
    elif parameter.secondary_opts:
        default = "on"
    return f"`{usage}`", "required" if parameter.required else default.rstrip("]"), " ".join(meaning.split())


def commands_page():
    parts = [f"# Commands\n\n{MADE} `--help` prints the same.\n"]
    for name, command in commands(typer.main.get_command(app)):
        rows = [parameter_row(each) for each in command.params if not getattr(each, "hidden", False)]
        parts += [
            f"## {name}\n",
            inspect.cleandoc(command.help) + "\n",
            table(("argument", "default", "meaning"), rows),
        ]
    return "\n".join(parts)


def meanings(kind):
    """Each field's docstring, which is the string after it."""
    [definition] = ast.parse(inspect.getsource(kind)).body
    return {
        field.target.id: " ".join(after.value.value.split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return [each for each in typing.get_args(hint) if isinstance(each, str)]
    return [each for inner in typing.get_args(hint) for each in choices(inner)]


def key_rows(kind, name):
    described = meanings(kind)
    for field in dataclasses.fields(kind):
        meaning, _, default = described[field.name].partition(" Default: ")
        if field.name in OPEN.get(name, ()):
            default = default or "chosen"
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            default = default or "required"
        elif not default and field.default not in (None, (), "", dataclasses.MISSING):
            default = f"`{json.dumps(field.default)}`"
        known = [f"`{each}`" for each in dict.fromkeys(choices(field.type))]
        if not all(each in meaning for each in known):
            meaning += f" The values are {joined(known)}."
        yield f"`{field.name}`", re.sub(r"\.$", "", default), meaning


def own_settings(recipe):
    plain = dataclasses.asdict(Recipe())
    own = {key: value for key, value in dataclasses.asdict(recipe).items() if value not in (None, plain[key])}
    return ", ".join(f"`{key}={value:g}`" for key, value in own.items())


def preset_rows():
    for name, preset in PRESETS.items():
        for_rembert = own_settings(preset.by_steps) if preset.by_steps != preset.by_epochs else "the same"
        yield f"`{name}`", preset.kind, own_settings(preset.by_epochs), for_rembert


def keys_page():
    parts = [KEYS]
    for heading, name, page, *kinds in TABLES:
        rows = [row for kind in kinds for row in key_rows(kind, name)]
        parts += [f"## {heading}\n", f"See [{page.partition('#')[0]}]({page}).\n"]
        parts.append(table(("key", "default", "meaning"), rows))
    parts += [PRESET_KEYS, table(("preset", "kind", "settings", "for RemBERT"), preset_rows())]
    return "\n".join(parts)


PAGES = {"commands.md": commands_page, "keys.md": keys_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), "utf-8")
