"""A study as it was asked for, and the settings that this comes to in its run folder."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from xlmindic.config.schema import with_defaults
from xlmindic.config.study import Arm, Study, build_study
from xlmindic.config.training import default_warmup
from xlmindic.core.defaults import Defaults
from xlmindic.store.folder import RunFolder
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.sizing import measure_text


@dataclass(frozen=True)
class Request:
    """A job reads this, so a later edit of the study file does not reach it."""

    table: dict[str, Any]
    source: str
    until: str = Milestone.report
    arm: str | None = None
    overwrite: bool = False
    profile: bool = False
    identity: dict[str, Any] = field(default_factory=dict)  # of the file and its overrides, for the launcher

    @property
    def milestone(self) -> Milestone:
        return Milestone(self.until)

    def sized_study(self, run: RunFolder) -> Study:
        """For the command that begins the work. Its jobs then find the size of the text recorded."""
        if Reads.corpus in self.milestone.reads:
            measure_text(build_study(self.table, self.source, run.defaults), run, self.overwrite)
        return self.study(run.defaults)

    def study(self, defaults: Defaults) -> Study:
        """Each key has the value that the table gives, or else the run's default, or else today's."""
        study = build_study(self.table, self.source, defaults)
        arms = {name: _resolved(arm, defaults) for name, arm in study.arms.items()}
        return dataclasses.replace(study, arms=arms)


def _resolved(arm: Arm, defaults: Defaults) -> Arm:
    """With the defaults that follow from other keys. A starting model's follow once it has been read."""
    from xlmindic.models.families import family_of, training_defaults  # `status` has no use for JAX

    model, steps = arm.model, arm.pretrain.steps
    pretrain = defaults.table(f"{steps} steps", {"warmup_steps": default_warmup(steps)})
    if not model.start_from:
        family, width = family_of(model.family), model.hidden_size
        shape = defaults.table(f"{model.family} of width {width}", family.shape_defaults(width))
        model = with_defaults(model, shape)
        pretrain["masking"] = training_defaults(family, defaults)["masking"]
    return dataclasses.replace(arm, model=model, pretrain=with_defaults(arm.pretrain, pretrain))
