"""Which combinations of task, reward, method, loss and backend are refused. Imports neither verl nor torch."""

from samrpo.backends.verl.checks import NO_GRADIENTS
from samrpo.config import Config, TaskConfig
from samrpo.rewards.builtin import BUILTIN


def why_refused(config: Config) -> str | None:
    """Return the reason that this run cannot start as configured, or None if it can."""
    return _why_reward_refused(config.task) or why_method_refused(config)


def _why_reward_refused(task: TaskConfig) -> str | None:
    """Return the reason that one of the task's built-in rewards cannot score its episodes, or None."""
    for key, entry in task.rewards.items():
        builtin = BUILTIN.get(entry.reward)
        if not builtin:
            continue
        setting = f"{key}.reward={entry.reward}"
        if builtin.needs_environment and not task.environment:
            return f"{setting} scores an environment's get_reward(), and there is none. Set task.environment."
        if builtin.needs_turns and not task.has_turns:
            return f"{setting} counts tool calls, and the model has no tools. Set task.tools or task.environment."
        if builtin.grades_calls and task.has_turns:
            cause = "task.tools" if task.tools else "task.environment"
            return f"{setting} is for one turn, whose calls are graded and never run. It cannot be used with {cause}."
    return None


def why_method_refused(config: Config) -> str | None:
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
