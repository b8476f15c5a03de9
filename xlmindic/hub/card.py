"""The model card."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
import jinja2
import numpy as np
import yaml

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.core.languages import country_names, find_language
from xlmindic.hub.export import pinned_normaliser, schemes_to_call
from xlmindic.hub.files import HUB_ID, find_file
from xlmindic.hub.load import Head
from xlmindic.hub.normaliser_steps import why_not_compiled
from xlmindic.hub.tokenizers import pipeline_of
from xlmindic.models.families import family_of
from xlmindic.models.pretrained import Pretrained

_INHERITED = "base_model_licenses"  # so that a model made from this one can name them too
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class ScoreRow:
    task: str
    language: str
    metric: str
    mean: float
    deviation: float | None  # over the runs, if there are several
    runs: int
    chance: float | None = None
    whole_split: float | None = None  # where `mean` leaves out examples that were trained on


@dataclass(frozen=True)
class Origin:
    """A model that this one started from, or learnt from."""

    role: str
    name: str  # a Hub id, or the last part of a folder's path
    is_on_hub: bool
    licences: Sequence[str]

    @classmethod
    def of(cls, role: str, source: str) -> "Origin":
        is_on_hub, stated = not as_path(source).exists() and _is_hub_id(source), {}
        try:
            if card := find_file(source, "README.md") if is_on_hub or Path(source).is_dir() else None:
                stated = huggingface_hub.metadata_load(card) or {}
        except (XlmindicError, ValueError, yaml.YAMLError):
            is_on_hub = False  # it may be a folder that has gone, and a card names no path
        own = stated.get("license_name") or stated.get("license") or []
        listed = [*np.ravel(own), *np.ravel(stated.get(_INHERITED) or [])]
        return cls(
            role, source if is_on_hub else last_part(source), is_on_hub, list(dict.fromkeys(map(str, listed)))
        )


def _is_hub_id(name: str) -> bool:
    """A bare name may be an arm's, which the Hub must not be asked for."""
    if not HUB_ID.fullmatch(name):
        return False
    return "/" in name or any(Path(huggingface_hub.constants.HF_HUB_CACHE).glob(f"models--{name}"))


def last_part(path: str) -> str:
    """A card is published, so it names no folder, bucket or signed address of the user's."""
    return PurePosixPath(path.partition("?")[0]).name


@dataclass(frozen=True)
class Facts:
    """What a run says of its model."""

    title: str
    languages: Sequence[str]
    note: str = ""
    sources: Sequence[str] = ()
    datasets: Sequence[str] = ()  # the sources that are Hub data sets
    settings: Mapping[str, Any] = field(default_factory=dict)
    scores: Sequence[ScoreRow] = ()
    fine_tuning: str = ""  # a sentence, for a model with a task's head
    warnings: Sequence[str] = ()  # of how its tokenizer reads its languages
    origins: Sequence[Origin] = ()


def write_card(model: Pretrained, head: Head | None, facts: Facts, location: str) -> str:
    """`location` is where the usage example loads the model from."""
    pipeline, languages = pipeline_of(model.tokenizer), list(map(find_language, facts.languages))
    unheaded = "sentence-similarity" if model.sentence else "feature-extraction"
    task = head.pipeline if head else "fill-mask" if model.has_mlm_head and not model.sentence else unheaded
    metadata = huggingface_hub.ModelCardData(
        language=list(dict.fromkeys(language.code.split("_")[0] for language in languages)),
        library_name="sentence-transformers" if model.sentence else "transformers",
        pipeline_tag=task,
        tags=["xlmindic", model.config.family, *["sentence-transformers"] * bool(model.sentence)],
        datasets=list(facts.datasets) or None,
        base_model=list(dict.fromkeys(each.name for each in facts.origins if each.is_on_hub)) or None,
    )
    metadata[_INHERITED] = sorted({name for each in facts.origins for name in each.licences}) or None
    body = _template().render(
        model=model,
        head=head,
        facts=facts,
        languages=languages,
        family=family_of(model.config).class_prefix,
        parameters=sum(array.size for array in model.weights.values()),
        pipeline=pipeline,
        not_compiled=pipeline and why_not_compiled(pipeline),
        to_call=schemes_to_call(pipeline),
        pinned=pinned_normaliser(pipeline),
        task=task,
        location=location,
        words=[country_names(languages[0])[code] for code in ("IN", "NP", "JP")],
        mask=model.tokenizer.pieces[model.tokenizer.special.mask],
        version=version("xlmindic"),
    )
    return f"---\n{metadata.to_yaml()}\n---\n\n{body}"


def _as_text(value: Any) -> str:
    """Users' words stay words: no markup, link or table cell comes out of them."""
    return _MARKUP.sub(lambda mark: "\\" + mark[0], " ".join(str(value).split()))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("xlmindic.hub"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"text": _as_text, "python": repr}
    return environment.get_template("card.md")
