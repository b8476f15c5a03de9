"""Measure a study's text, from which the settings that its file leaves open are chosen, and tell of them."""

import json

from xlmindic.config.choices import BY_CORPUS, TEXT_SIZE
from xlmindic.config.study import Arm, Study
from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.core.words import joined
from xlmindic.store.folder import RunFolder


def measure_text(study: Study, run: RunFolder, overwrite: bool = False) -> None:
    """By the smallest of its arms' corpora, so that all get one model. Build the study again after it.

    Once a model has begun, the size stands. Until then, the user's own files are measured at every command.
    """
    if not any(_is_sized_by_corpus(study, name) for name in study.chosen):
        return
    arms = {
        fingerprint([a.corpus, sorted(a.languages), a.data]): a for a in study.arms.values() if a.mlm_steps
    }
    recorded = run.defaults.recorded(TEXT_SIZE)
    has_begun = not overwrite and any(run.path.glob("*/*/inputs.json"))
    is_local = all(arm.data or all(source.path for source in arm.corpus.sources) for arm in arms.values())
    if recorded and (has_begun or (recorded["of"] == sorted(arms) and not is_local)):
        return
    try:
        run.defaults.renew(TEXT_SIZE, {"bytes": min(map(_bytes_of, arms.values())), "of": sorted(arms)})
    except XlmindicError:
        if not recorded:  # or else this is a prepared run, away from its sources
            raise


def _is_sized_by_corpus(study: Study, arm: str) -> bool:
    return bool(study.arms[arm].mlm_steps and BY_CORPUS & study.chosen[arm].keys())


def _bytes_of(arm: Arm) -> int:
    from xlmindic.corpus.slices import language_bytes

    return round(sum(language_bytes(arm.corpus, code, arm.data) for code in arm.languages))


def tell_choices(study: Study, run: RunFolder) -> None:
    size = run.defaults.recorded(TEXT_SIZE)
    for names in group_by(study.chosen, lambda name: json.dumps(study.chosen[name])).values():
        chosen, is_sized = study.chosen[names[0]], _is_sized_by_corpus(study, names[0])
        if not chosen or (is_sized and not size):
            continue
        basis = f"from about {size['bytes'] / 1e6:,.1f} MB of text" if is_sized else "by the model"
        keys = ", ".join(f"{key} = {json.dumps(value)}" for key, value in chosen.items())
        progress.say(f"Chosen for {joined(names)}, {basis}: {keys}. A key in the study file overrides each.")
