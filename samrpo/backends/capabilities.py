"""Which combinations of method, changed stages, loss and backend are refused. Imports neither verl nor torch."""

from samrpo.backends.verl.checks import NO_GRADIENTS
from samrpo.config import Config


def why_refused(config: Config) -> str | None:
    """Return the reason that this run's method cannot train as configured, or None if it can."""
    if not config.trains:
        return None
    name = config.method.name
    method = config.method.chosen
    changed = config.method.changed_stages
    on_verl = config.backend.name == "verl"
    reweighing = [stage for stage in ("weighting", "pcgrad", "guard") if stage in changed]

    if on_verl and method.needs_gradients:
        causes = [stage for stage in ("weighting", "pcgrad") if stage in changed]
        if causes:
            return f"method={name} with method.{causes[0]} {NO_GRADIENTS}"
        return f"method={name} {NO_GRADIENTS}"
    if on_verl and config.loss.type == "sapo" and config.loss.aggregation != "sequence_mean":
        return "verl's loss.type=sapo always averages over responses. Set loss.aggregation=sequence_mean."
    if method.critic and not on_verl:
        return f"method={name} needs a critic, which only verl has. Use backend=verl."
    if method.critic and "filter" in changed:
        return f"method={name} takes no method.filter: its critic would see a dropped rollout as a reward of 0."
    if method.critic and config.loss.mask_truncated:
        return f"method={name} takes no loss.mask_truncated: its critic would never learn from a long response."
    if method.twin and reweighing:
        return f"method.{reweighing[0]} would change the weights that {name} is there to hold fixed."
    return None
