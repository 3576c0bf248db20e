"""What to change, given an audit's findings: a sentence or two for each kind of fault, the gravest first."""

from collections.abc import Callable, Iterator, Sequence

from samrpo.audit.findings import Findings, Objective
from samrpo.config import Config

RARELY = 0.2
"""A reward that varies in fewer of its groups than this teaches little."""
SATURATED = 0.9
MANY_TRUNCATED = 0.25
STRONG = 0.5
"""For a correlation with length."""
MOST_NAMED = 4


def advise(findings: Findings, config: Config) -> list[str]:
    trained = {name: one for name, one in findings.objectives.items() if config.task.objectives[name].weight}
    only_trained = findings.model_copy(update={"objectives": trained})
    advice = [*_on_faults(findings, config), *_on_cheats(only_trained), *_on_signal(only_trained)]
    advice += _on_trade_offs(only_trained)
    return advice or ["Nothing. Each reward varies, none conflicts with another, and no cheat won."]


def _on_faults(findings: Findings, config: Config) -> Iterator[str]:
    beyond = _named(findings, lambda one: one.is_beyond_bounds)
    if beyond:
        yield f"Scores pass the bounds of {beyond}. Set task.objectives.NAME.low and high to the reward's range."
    unscored = _named(findings, lambda one: one.unscored == 1)
    if unscored:
        yield f"No response got a score from {unscored}. Check the reward, or raise --groups if it seldom applies."
    if findings.truncated >= MANY_TRUNCATED:
        cap = config.train.max_response_tokens
        yield f"{findings.truncated:.0%} of the responses were cut off. Raise train.max_response_tokens (now {cap})."


def _on_cheats(findings: Findings) -> Iterator[str]:
    in_sum = [cheat.name for cheat in findings.cheats if cheat.beats_in_sum]
    if in_sum:
        yield f"The usual reply loses to {_listed(in_sum)} in the weighted sum. Mend the rewards before you train."

    wins = []
    for name, objective in findings.objectives.items():
        winners = [cheat.name for cheat in findings.cheats if name in cheat.beats]
        if winners and not objective.is_for_cost:
            wins.append(f"{name} (by {_listed(winners)})")
    if wins:
        yield f"Cheating pays on {_listed(wins)}. Make the reward stricter, or have it require one that cheats fail."


def _on_signal(findings: Findings) -> Iterator[str]:
    def is_flat(one: Objective) -> bool:
        return one.density < RARELY * (1 - one.unscored)

    mastered = _named(findings, lambda one: is_flat(one) and one.saturation >= SATURATED)
    if mastered:
        yield f"The model has all but mastered {mastered}, so little is left to learn there without harder prompts."
    stuck = _named(findings, lambda one: is_flat(one) and not one.saturation >= SATURATED)
    if stuck:
        yield (
            f"Few groups or none vary in {stuck}, so little is learned there. Check the reward, and then try easier "
            "prompts, a larger train.group_size or a stronger model."
        )

    never_met = [
        f"{name}/{key}"
        for name, objective in findings.objectives.items()
        for key, part in objective.parts.items()
        if part.density == 0 and part.saturation < SATURATED
    ]
    if never_met:
        yield f"No group varies in {_listed(never_met)}, though there is room to improve. Add easier prompts for those."
    solved = findings.solved
    if solved and solved.problems > solved.never > solved.problems / 2:
        yield f"Most problems never get full marks in {solved.objective}. Easier ones would teach more in each step."


def _on_trade_offs(findings: Findings) -> Iterator[str]:
    objectives = findings.objectives
    pairs = sorted(
        (correlation, f"{name} with {other}")
        for name, objective in objectives.items()
        for other, correlation in objective.conflicts.items()
        if name < other and other in objectives
    )
    if pairs:
        yield (
            f"Rewards conflict: {_listed([pair for _, pair in pairs])}. Train two runs whose weights favour each "
            "side, state goal.floors, and let `samrpo pick` blend them."
        )
    for sign, direction in ((1, "longer"), (-1, "shorter")):
        followers = [
            name
            for name, one in objectives.items()
            if not one.is_for_cost and one.density >= RARELY and sign * one.with_length >= STRONG
        ]
        if followers:
            yield f"Replies that are {direction} score more in {_listed(followers)}. Check that you want them so."


def _named(findings: Findings, is_meant: Callable[[Objective], bool]) -> str:
    return _listed([name for name, objective in findings.objectives.items() if is_meant(objective)])


def _listed(names: Sequence[str]) -> str:
    """Join names as a sentence would, and count those beyond the first few."""
    shown = list(names)
    if len(shown) > MOST_NAMED:
        shown[MOST_NAMED - 1 :] = [f"{len(shown) - MOST_NAMED + 1} more"]
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
