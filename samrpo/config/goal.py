"""What the user wants of the model. It chooses among models, and changes no training."""

from samrpo.config.section import Section


class GoalConfig(Section):
    maximize: str | None = None
    floors: dict[str, float | None] = {}
