"""Chooses the figures of a report, and those drawn at the end of a launch. Only complete runs are drawn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from samrpo.advantages import METHODS, Method
from samrpo.advantages.methods import with_stages
from samrpo.advantages.stages import keep_all
from samrpo.analysis.comparisons import benchmark_sets, headline_benchmarks
from samrpo.analysis.figures.chart import Chart, join_sentences
from samrpo.analysis.figures.curves import Curves
from samrpo.analysis.figures.forest import Forest
from samrpo.analysis.figures.heat_map import HeatMap
from samrpo.analysis.figures.held_out import HeldOutCurves, Seeds
from samrpo.analysis.figures.series import MOST_IN_A_PANEL, Panel, Role, Series, in_panels, series_of
from samrpo.analysis.figures.trade_off import TradeOff
from samrpo.analysis.figures.worked_example import NOTE, draw_example
from samrpo.analysis.measures import TRAINING
from samrpo.analysis.paper.matching import Block
from samrpo.analysis.report import Report, Section
from samrpo.analysis.results import Where, load_results
from samrpo.analysis.run import Run
from samrpo.analysis.sweeps import Setting, Sweep, settings_of, sweeps_of
from samrpo.storage import atomic

REWARDS = {"reward": "training reward"}
WEIGHTS = {"weight": "effective weight"}
SATURATION_AND_WEIGHTS = {"saturation": "saturation", **WEIGHTS}
SHARES = {"share of rollouts": {"share/conflicts": "in conflict", "share/kept": "kept"}}
EPISODES = {
    "turns/mean": "turns",
    "tools/calls": "tool calls",
    "tools/errors": "failed calls",
    "tokens/results": "tokens between turns",
}

Plot = Curves | TradeOff | Forest | Seeds | HeatMap


def figures_of(report: Report) -> list[Chart]:
    """Return the report's charts. Each is drawn only when it is rendered."""
    example = Chart("figure1", "Figure 1: one group's advantages under GRPO, GDPO and SA-MRPO.", draw_example, NOTE)
    charts = [example, *_ablation(report.ablation)]
    for section in report.sections:
        charts += _sweep_charts(section)
    return charts


def draw_curves(where: Where, out: Path) -> list[Path]:
    """Write rewards.png, weights.png and any parts.png. With many settings, each sweep has its own, as in a report."""
    runs = load_results(where).runs
    together = Sweep("", settings_of(runs))
    sweeps = sweeps_of(runs) if len(together.settings) > MOST_IN_A_PANEL else [together]
    paths = []
    for sweep in sweeps:
        for name, _, plot in _training_plots(series_of(sweep.settings)):
            chart = _chart(sweep, name, "", plot)
            stem = chart.name if len(sweeps) > 1 else name
            path = out / f"{stem}.png"
            with atomic(path) as draft:
                draft.write_bytes(chart.render("png"))
            paths.append(path)
    return paths


def _ablation(block: Block) -> Iterator[Chart]:
    """Yield the paper's Figure 2, if its runs are here."""
    settings = [Setting(f"gamma = {column.gamma:g}", setting.runs) for column, setting in block.settings.items()]
    series = series_of(settings)
    if not series:
        return
    curves = Curves.of_objectives([series], REWARDS)
    caption = f"Figure 2: each training reward for each gamma, in our runs of {block.heading}."
    note = join_sentences([curves.note, _missing_note(list(block.missing_runs()))])
    yield Chart("figure2", caption, curves.draw, note)


def _sweep_charts(section: Section) -> Iterator[Chart]:
    sweep = section.sweep
    series = series_of(sweep.settings, sweep.baseline)
    for chart in _outcome_charts(sweep, series):
        yield replace(chart, is_outcome=True)

    if section.differences:
        yield _chart(sweep, "differences", "differences between settings", Forest.of(section.differences))

    for name, subject, plot in _training_plots(series):
        yield _chart(sweep, name, subject, plot)

    agents = [one for one in series if "turns/mean" in one.first.metrics]
    if agents:
        curves = Curves(in_panels(agents), {"mean per episode": EPISODES})
        yield _chart(sweep, "episodes", "the turns and tool calls of training episodes", curves)

    if any(_has_filter(one.first) for one in series):
        # GDPO is GD2PO without its filter, so it shows how many conflicts there would have been.
        shown = [one for one in series if _has_filter(one.first) or one.first.is_plain("gdpo")]
        curves = Curves(in_panels(shown), SHARES)
        yield _chart(sweep, "conflicts", "rollouts whose objectives conflict, and those that GD²PO keeps", curves)


def _outcome_charts(sweep: Sweep, series: Sequence[Series]) -> Iterator[Chart]:
    """Yield the held-out curves, each seed's final scores, and the trade-off between objectives."""
    outcomes = {}
    benchmarks = {}
    for measure in sweep.outcomes:
        benchmark, members = headline_benchmarks(sweep, measure)
        outcomes[measure.name] = (measure, members)
        benchmarks[measure.name] = benchmark

    trained = [one for one in series if one.first.steps]
    if trained and outcomes:
        source = _source_note(benchmarks)
        if sweep.is_held_out:
            titles = {measure.name: measure.name for measure in sweep.outcomes if not measure.area}
            curves = HeldOutCurves(in_panels(trained), {"held-out score": titles}, outcomes)
            yield _chart(sweep, "held-out", "held-out scores during training", curves, source)
        yield _chart(sweep, "seeds", "each seed after training", Seeds(series, outcomes), source)

    if sweep.benchmarks:
        sets = benchmark_sets(sweep)
        widest = list(sets)[-1]  # Pools and the mean come after the single benchmarks.
        trade_off = TradeOff.of(series, sets[widest])
        if trade_off.pairs:
            source = _source_note({"every objective": widest})
            yield _chart(sweep, "trade-off", "the trade-off between objectives after training", trade_off, source)


def _source_note(benchmarks: Mapping[str, str]) -> str:
    """Say where the scores come from, given each measure's benchmark."""
    names = set(benchmarks.values())
    heading = "Not held out" if TRAINING in names else "Held out"
    if len(names) == 1:
        return f"{heading}: {names.pop()}."
    listed = ", ".join(f"{name} for {measure}" for measure, name in benchmarks.items())
    return f"{heading}: {listed}."


def _training_plots(series: Sequence[Series]) -> Iterator[tuple[str, str, Plot]]:
    """Yield the name, subject and plot of whole objectives' curves, and of a heat map for each that has parts."""
    yield from _training_curves(series)

    heat_maps = HeatMap.of_each_objective(series)
    for number, heat_map in enumerate(heat_maps, start=1):
        name = "parts" if len(heat_maps) == 1 else f"parts-{number}"
        yield name, f"the training reward and weight of each part of {heat_map.objective}", heat_map


def _training_curves(series: Sequence[Series]) -> Iterator[tuple[str, str, Curves]]:
    """Yield each training figure's name, subject and curves.

    With many settings, a gamma grid gets its own figures, and the rest go in those named `-others`.
    """
    panels = in_panels([one for one in series if one.first.steps])
    grid = [panel for panel in panels if all(one.role in (Role.BASELINE, Role.GAMMA_GRID) for one in panel)]
    main = grid or panels
    rest = [panel for panel in panels if panel not in main]

    if len(main) == 1:
        weights = Curves.of_objectives(main, SATURATION_AND_WEIGHTS)
    else:
        weights = Curves.of_objectives(_with_own_weights(main), WEIGHTS)
    of_main = ", over gamma" if rest else ""
    of_rest = ", for the other settings"
    figures = [
        ("rewards", of_main, Curves.of_objectives(main, REWARDS)),
        ("rewards-others", of_rest, Curves.of_objectives(rest, REWARDS)),
        ("weights", of_main, weights),
        ("weights-others", of_rest, Curves.of_objectives(_with_own_weights(rest), WEIGHTS)),
    ]
    for name, scope, curves in figures:
        if curves.rows:
            yield name, f"each objective's {' and '.join(curves.rows)}{scope}", curves


def _with_own_weights(panels: Sequence[Panel]) -> list[Panel]:
    """Drop the settings that have the baseline's weights, since their lines would hide one another."""
    kept: list[Panel] = []
    for baseline, *others in panels:
        baselines_weights = _weights_used(baseline.first)
        distinct = [one for one in others if _weights_used(one.first) != baselines_weights]
        if distinct:
            kept.append([baseline, *distinct])
    if panels and not kept:
        return [panels[0][:1]]  # The baseline stands for them all.
    return kept


def _weights_used(run: Run) -> set[tuple[str, float]]:
    """Return each weight that the run logged at any step, with its objective's column."""
    logged = run.metrics.reindex(columns=[f"weight/{name}" for name in run.config["task"]["objectives"]])
    return {(str(column), weight) for column, curve in logged.items() for weight in curve.dropna()}


def _has_filter(run: Run) -> bool:
    """Return whether the run's method filters rollouts. A user's method is not imported, so only overrides count."""
    method = with_stages(METHODS.get(run.method, Method()), run.record["method_options"])
    return method.filter is not keep_all


def _chart(sweep: Sweep, name: str, subject: str, plot: Plot, source: str = "") -> Chart:
    note = join_sentences([sweep.scale_note, source, plot.note, _missing_note(sweep.missing_runs)])
    return Chart(f"{sweep.name}-{name}", f"{sweep.title}: {subject}.", plot.draw, note, sweep.name)


def _missing_note(missing_runs: Sequence[str]) -> str:
    return f"Left out: {len(missing_runs)} unfinished or missing run(s)." if missing_runs else ""
