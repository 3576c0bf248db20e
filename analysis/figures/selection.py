"""Chooses the figures of a report, and those drawn at the end of a launch. Only complete runs are drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from samrpo.advantages import METHODS, Method
from samrpo.advantages.methods import with_stages
from samrpo.advantages.stages import keep_all
from samrpo.analysis.comparisons import headline_benchmarks
from samrpo.analysis.figures.chart import Chart, render
from samrpo.analysis.figures.curves import (
    MOST_LARGE_PANELS,
    MOST_WITH_BANDS,
    Outcomes,
    held_out_curves,
    of_objectives,
    training_curves,
)
from samrpo.analysis.figures.forest import forest_plot
from samrpo.analysis.figures.heat_map import HeatMap
from samrpo.analysis.figures.plot import Plot
from samrpo.analysis.figures.seeds import seeds_plot
from samrpo.analysis.figures.series import Series, Styles, gamma_grid, series_of, styles_of
from samrpo.analysis.figures.stillness import Still, still_among, still_note
from samrpo.analysis.figures.trade_off import final_means, trade_off_plots
from samrpo.analysis.figures.worked_example import example_plot
from samrpo.analysis.measures import TRAINING
from samrpo.analysis.paper.matching import Block
from samrpo.analysis.report import Report, Section
from samrpo.analysis.results import Where, load_results
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Sweep, settings_of, sweeps_of
from samrpo.storage import atomic
from samrpo.text import join_sentences

SHARES = {"share/conflicts": "in conflict", "share/kept": "kept"}
EPISODES = {
    "turns/mean": "turns",
    "tools/calls": "tool calls",
    "tools/errors": "failed calls",
    "tokens/results": "tokens between turns",
}

Figure = tuple[str, str, Plot | None]
"""A name, a subject, and a plot unless there is nothing to draw."""


def figures_of(report: Report) -> list[Chart]:
    """Return each sweep's charts, and the paper's if a run fits the papers."""
    sweeps = [section.sweep for section in report.sections]
    styles = styles_of(sweeps)
    charts: list[Chart] = []
    for section in report.sections:
        charts += _charts(section.sweep, _sweep_figures(section, styles))
    if report.papers_run:
        example = example_plot()
        caption = "Figure 1: one group's advantages under GRPO, GDPO and SA-MRPO."
        charts += [Chart("figure1", caption, example, example.note), *_ablation(report.ablation, sweeps, styles)]
    return charts


def draw_curves(where: Where, out: Path) -> list[Path]:
    """Write rewards.png, weights.png and any parts.png. With many settings, each sweep has its own, as in a report."""
    runs = load_results(where).runs
    together = Sweep("", settings_of(runs))
    sweeps = sweeps_of(runs) if len(together.settings) > MOST_WITH_BANDS else [together]
    styles = styles_of(sweeps)
    charts = [chart for sweep in sweeps for chart in _charts(sweep, _training(series_of(sweep.settings, styles)))]
    if len(sweeps) == 1:
        charts = [replace(chart, name=chart.name.removeprefix(f"{chart.sweep}-")) for chart in charts]

    files = render(charts, ["png"])
    for name, content in files.items():
        with atomic(out / name) as draft:
            draft.write_bytes(content)
    return [out / name for name in files]


def _charts(sweep: Sweep, figures: Iterator[Figure]) -> Iterator[Chart]:
    for name, subject, plot in figures:
        if plot:
            note = join_sentences([sweep.scale_note, plot.note, sweep.stops_note, _missing_note(sweep.missing_runs)])
            yield Chart(f"{sweep.name}-{name}", f"{sweep.title}: {subject}.", plot, note, sweep.name)


def rewards_and_weights(series: Sequence[Series]) -> Iterator[Figure]:
    yield "rewards", "each objective's training reward", _rewards(series)
    weights = of_objectives(series, "weight")
    if len(series) > MOST_WITH_BANDS or len(weights) > MOST_LARGE_PANELS:
        yield "weights", "each objective's effective weight", training_curves(series, weights, "effective weight")
    else:
        titles = of_objectives(series, "saturation", "{}: saturation") | of_objectives(series, "weight", "{}: weight")
        yield "weights", "each objective's saturation and effective weight", training_curves(series, titles, None)


def _rewards(series: Sequence[Series]) -> Plot | None:
    return training_curves(series, of_objectives(series, "reward"), "training reward")


def _sweep_figures(section: Section, styles: Styles) -> Iterator[Figure]:
    sweep = section.sweep
    series = series_of(sweep.settings, styles)
    outcomes = {measure: headline_benchmarks(sweep, measure)[1] for measure in sweep.outcomes}
    still = _still(series, outcomes)
    if outcomes:
        yield from _outcome_figures(sweep, series, outcomes, still)
    if section.differences:
        yield "differences", "differences between settings", forest_plot(section.differences, styles, still)

    yield from _training(series)
    grid = [setting for setting in gamma_grid(sweep) if setting.complete]
    if len(series) > MOST_WITH_BANDS and len(grid) > 2:
        gdpo = [setting for setting in sweep.settings if setting.label == "gdpo"]
        yield "rewards-gamma", "each objective's training reward, over gamma", _rewards(series_of(gdpo + grid, styles))

    agents = [one for one in series if "turns/mean" in one.first.metrics]
    episodes = training_curves(agents, EPISODES, "mean per episode")
    yield "episodes", "the turns and tool calls of training episodes", episodes

    if any(_has_filter(one.first) for one in series):
        # GDPO is GD2PO without its filter, so it shows how many conflicts there would have been.
        shown = [one for one in series if _has_filter(one.first) or one.first.is_plain("gdpo")]
        conflicts = training_curves(shown, SHARES, "share of rollouts")
        yield "conflicts", "rollouts whose objectives conflict, and those that GD²PO keeps", conflicts


def _outcome_figures(sweep: Sweep, series: Sequence[Series], outcomes: Outcomes, still: Still) -> Iterator[Figure]:
    """Yield the trade-offs between objectives, the held-out curves, and each seed's final scores."""
    source = _source_note(sweep)
    moving = {measure: benchmarks for measure, benchmarks in outcomes.items() if measure.name not in still}

    traded = {one: moving[one] for one in (sweep.outcomes[0], *sweep.other_objectives) if one in moving}
    if len(traded) == 1:  # With one objective, the price is in tokens.
        traded |= {one: headline_benchmarks(sweep, one)[1] for one in sweep.measures if one.column == "tokens"}
    for number, plot in enumerate(trade_off_plots(series, traded), start=1):
        name = "trade-off" if number == 1 else f"trade-off-{number}"
        yield name, "the trade-off after training", _noted(plot, source, still_note(still))

    if any(one.first.steps for one in series):
        yield "held-out", "held-out scores during training", _noted(held_out_curves(series, outcomes), source)
        yield "seeds", "each seed after training", _noted(seeds_plot(series, moving), source, still_note(still))


def _still(series: Sequence[Series], outcomes: Outcomes) -> Still:
    """Return the outcomes, other than the primary one, in which all settings end about the same."""
    means = {}
    for measure, benchmarks in outcomes.items():
        means[measure.name] = [estimate.mean for estimate in final_means(series, measure, benchmarks).values()]
    known = {name: own for name, own in means.items() if own}
    return still_among(known, kept=list(means)[:1])


def _training(series: Sequence[Series]) -> Iterator[Figure]:
    """Yield the whole objectives' curves, and heat maps for each that has parts."""
    yield from rewards_and_weights(series)
    heat_maps = HeatMap.of_each_objective(series)
    for number, heat_map in enumerate(heat_maps, start=1):
        name = "parts" if len(heat_maps) == 1 else f"parts-{number}"
        yield name, f"the training reward of each part of {heat_map.objective}", heat_map.plot("reward")
        yield f"{name}-weights", f"the weight of each part of {heat_map.objective}", heat_map.plot("weight")


def _ablation(block: Block, sweeps: Sequence[Sweep], styles: Styles) -> Iterator[Chart]:
    """Yield the paper's Figure 2, if its runs are here."""
    labels = {run.id: setting.label for sweep in sweeps for setting in sweep.settings for run in setting.runs}
    series = [
        Series(f"gamma = {column.gamma:g}", setting.complete, styles[labels[setting.first.id]])
        for column, setting in block.settings.items()
        if setting.complete
    ]
    plot = _rewards(series)
    if plot:
        caption = f"Figure 2: each training reward for each gamma, in our runs of {block.heading}."
        yield Chart("figure2", caption, plot, join_sentences([plot.note, _missing_note(list(block.missing_runs()))]))


def _noted(plot: Plot | None, before: str, after: str = "") -> Plot | None:
    return replace(plot, note=join_sentences([before, plot.note, after])) if plot else None


def _source_note(sweep: Sweep) -> str:
    """Say on which benchmarks the outcomes were scored."""
    benchmarks = {measure.name: headline_benchmarks(sweep, measure)[0] for measure in sweep.outcomes}
    names = set(benchmarks.values())
    heading = "Not held out" if TRAINING in names else "Held out"
    if len(names) == 1:
        return f"{heading}: {names.pop()}."
    listed = ", ".join(f"{name} for {measure}" for measure, name in benchmarks.items())
    return f"{heading}: {listed}."


def _has_filter(run: Run) -> bool:
    """Return whether the run's method filters rollouts. A user's method is not imported, so only overrides count."""
    method = with_stages(METHODS.get(run.method, Method()), run.record["method_options"])
    return method.filter is not keep_all


def _missing_note(missing_runs: Sequence[str]) -> str:
    return f"Left out: {len(missing_runs)} unfinished or missing run(s)." if missing_runs else ""
