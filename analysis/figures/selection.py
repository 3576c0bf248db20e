"""Which figures a report has, and which a sweep leaves when it ends. Only complete runs are drawn."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from samrpo.advantages import METHODS, Method
from samrpo.advantages.methods import keep_all, with_stages
from samrpo.analysis.comparisons import benchmark_sets
from samrpo.analysis.figures.chart import Chart, sentences
from samrpo.analysis.figures.curves import Curves
from samrpo.analysis.figures.forest import Forest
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


def figures_of(report: Report) -> list[Chart]:
    """Nothing is drawn until a chart is rendered."""
    example = Chart("figure1", "Figure 1: one group's advantages under GRPO, GDPO and SA-MRPO.", draw_example, NOTE)
    return [example, *_ablation(report.ablation), *(chart for s in report.sections for chart in _of_section(s))]


def draw_curves(where: Where, out: Path) -> list[Path]:
    """rewards.png and weights.png. Of many settings, each task and model has its own, named as in a report."""
    runs = load_results(where).runs
    together = Sweep("", "", settings_of(runs))
    sweeps = sweeps_of(runs) if len(together.settings) > MOST_IN_A_PANEL else [together]
    paths = []
    for sweep in sweeps:
        for name, _, curves in _training(series_of(sweep.settings)):
            chart = _chart(sweep, name, "", curves)
            paths.append(out / f"{chart.name if len(sweeps) > 1 else name}.png")
            with atomic(paths[-1]) as draft:
                draft.write_bytes(chart.render("png"))
    return paths


def _ablation(block: Block) -> Iterator[Chart]:
    settings = [Setting(f"gamma = {column.gamma:g}", setting.runs) for column, setting in block.settings.items()]
    if series := series_of(settings):
        curves = Curves.of_objectives([series], REWARDS)
        caption = f"Figure 2: each training reward for each gamma, in our runs of {block.heading}."
        yield Chart("figure2", caption, curves.draw, sentences([curves.note, _lacking(list(block.absences()))]))


def _of_section(section: Section) -> Iterator[Chart]:
    sweep, series = section.sweep, series_of(section.sweep.settings)
    if section.differences:
        yield _chart(sweep, "differences", "differences between settings", Forest.of(section.differences))

    for name, subject, curves in _training(series):
        yield _chart(sweep, name, subject, curves)

    if any(_filters(one.runs[0]) for one in series):
        # GDPO is GD2PO without its filter, so it shows how many conflicts there would have been.
        shown = [one for one in series if _filters(one.runs[0]) or one.runs[0].is_plain("gdpo")]
        curves = Curves(in_panels(shown), SHARES)
        yield _chart(sweep, "conflicts", "rollouts whose objectives conflict, and those that GD²PO keeps", curves)

    for benchmark, parts in list(benchmark_sets(sweep).items())[-1:]:
        if (trade_off := TradeOff.of(series, parts)).pairs:
            source = f"Not held out: {benchmark}." if benchmark == TRAINING else f"Held out: {benchmark}."
            yield _chart(sweep, "trade-off", "the trade-off between objectives after training", trade_off, source)


def _training(series: Sequence[Series]) -> Iterator[tuple[str, str, Curves]]:
    """Among many settings, a gamma grid has figures to itself, and the rest are in those named `-others`."""
    trained = [one for one in series if one.runs[0].steps]
    parts = in_panels(trained)
    grid = [part for part in parts if all(one.role <= Role.GAMMA_GRID for one in part)]
    rest = [part for part in parts if part not in grid] if grid else []
    main = grid or parts
    for name, shown, kinds in (
        ("rewards", main, REWARDS),
        ("rewards-others", rest, REWARDS),
        ("weights", *((main, SATURATION_AND_WEIGHTS) if len(main) == 1 else (_reweighting(main), WEIGHTS))),
        ("weights-others", _reweighting(rest), WEIGHTS),
    ):
        if (curves := Curves.of_objectives(shown, kinds)).rows:
            whose = ", for the other settings" if name.endswith("others") else ", over gamma" if rest else ""
            yield name, f"each objective's {' and '.join(curves.rows)}{whose}", curves


def _reweighting(parts: Sequence[Panel]) -> list[Panel]:
    """Without the settings that keep to the baseline's weights, whose lines would only hide one another."""

    def weights(one: Series) -> set[tuple[str, float]]:
        run = one.runs[0]
        logged = run.metrics.reindex(columns=[f"weight/{name}" for name in run.config["task"]["objectives"]])
        return {(str(name), weight) for name, curve in logged.items() for weight in curve.dropna()}

    kept = [[first, *(one for one in others if weights(one) != weights(first))] for first, *others in parts]
    return [part for part in kept if len(part) > 1] or [*kept[:1]]


def _filters(run: Run) -> bool:
    """A user's method is not at hand, so only its changes of stage are known."""
    return with_stages(METHODS.get(run.method, Method()), run.record["method_options"]).filter is not keep_all


def _chart(sweep: Sweep, name: str, subject: str, plot: Curves | TradeOff | Forest, source: str = "") -> Chart:
    note = sentences([sweep.scale_note, source, plot.note, _lacking(sweep.absences)])
    return Chart(f"{sweep.name}-{name}", f"{sweep.title}: {subject}.", plot.draw, note, sweep.name)


def _lacking(absences: Sequence[str]) -> str:
    return f"Left out: {len(absences)} unfinished or missing run(s)." if absences else ""
