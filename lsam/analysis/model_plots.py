"""The plots of `evaluate` and `explain`. Each fills a blank figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lsam.analysis.section import shortened
from lsam.estimator.uncertainty import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from lsam.estimator.acquisition import Measurement, Step
    from lsam.estimator.decisions import Decision
    from lsam.estimator.evaluation import CalibrationBin
    from lsam.estimator.explanation import Reliance

BLUE, ORANGE, GREY = "#2166ac", "#d6604d", "#888888"
MAX_BARS, MAX_NAME = 25, 32
RARE = 0.1


def calibration(bins: Sequence[CalibrationBin], rate: float | None, figure: Figure) -> None:
    """Plot observed against predicted values. `rate` is the mean probability, or None for regression."""
    figure.set_size_inches(5.2, 5)
    axes, predicted = figure.subplots(), [bin.predicted for bin in bins]
    value, low, high = np.array([bin.observed for bin in bins]).T
    ends = np.array([min(*predicted, *low), max(*predicted, *high)])
    ends += 0.04 * (np.ptp(ends) or 1) * np.array([-1, 1])
    scale = ""
    if rate is not None:
        ends = np.array([0, min(ends[1], 1)])
        if rate < RARE:  # Spreads the low risks as a logarithm would, yet has room for a rate of zero.
            scale = " (square-root scale)"
            for set_scale in (axes.set_xscale, axes.set_yscale):
                set_scale("function", functions=(lambda p: np.sign(p) * np.abs(p) ** 0.5, np.square))
        for axis in (axes.xaxis, axes.yaxis):
            if scale:
                ticks = np.array([0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1])
                axis.set_ticks([0, *ticks[(ticks > ends[1] / 70) & (ticks <= ends[1])]])
            axis.set_major_formatter(_percent)
    axes.plot(ends, ends, "--", color=GREY, linewidth=1, label="perfect calibration")
    axes.vlines(predicted, low, high, color=BLUE, linewidth=1)
    axes.plot(predicted, value, "o", color=BLUE, clip_on=False, label="a bin of rows, with its 95% interval")
    axes.set(xlim=ends, ylim=ends, xlabel="Predicted" + scale, ylabel="Observed" + scale)
    axes.legend(loc="upper left", frameon=False)


def decision_curve(decisions: Sequence[Decision], figure: Figure) -> None:
    figure.set_size_inches(6.5, 3.8)
    shown = [at for at in decisions if at.flagged >= decisions[0].flagged / 200]
    axes, thresholds = figure.subplots(), [at.threshold for at in shown]
    axes.plot(thresholds, [at.net_benefit for at in shown], color=BLUE, label="flag by the model")
    axes.plot(thresholds, [at.net_benefit_of_all for at in shown], color=ORANGE, label="flag all")
    axes.axhline(0, color=GREY, linewidth=1, label="flag none")
    most = max(0.001, *(at.net_benefit for at in shown))
    axes.set(
        xlim=(0, max(thresholds)), ylim=(-0.15 * most, 1.1 * most), xlabel="Threshold", ylabel="Net benefit"
    )
    axes.xaxis.set_major_formatter(_percent)
    axes.legend(frameon=False)


def acquisition(steps: Sequence[Step], loss_name: str, has_costs: bool, figure: Figure) -> None:
    figure.set_size_inches(6.5, 3.8)
    axes = figure.subplots()
    axes.plot([step.cost for step in steps], [step.loss for step in steps], "o-", color=BLUE)
    axes.set(xlabel="Mean cost of a row's measurements" if has_costs else "Measurements a row, on average")
    axes.set_ylabel(loss_name.capitalize())


def reliance(found: Sequence[Reliance], loss_name: str, figure: Figure) -> None:
    found = found[:MAX_BARS]
    left, right = _named_rows(figure, [feature.name for feature in found], widths=[3, 1])
    _intervals(left, [feature.increase for feature in found], 0)
    if measured := [
        (feature.measured.value, at) for at, feature in enumerate(found) if feature.measured.value
    ]:
        left.plot(
            *zip(*measured, strict=True), "D", color=ORANGE, markersize=4, label="without knowing if measured"
        )
        left.plot([], "o-", color=BLUE, markersize=5, label="without its value")
        left.legend(loc="lower right", frameon=False, reverse=True)
    left.set_xlabel(f"Rise in {loss_name} (95% interval)")
    right.barh(range(len(found)), [feature.drop_probability for feature in found], height=0.6, color=GREY)
    right.set_xlabel("Drop probability")


def contributions(shares: Sequence[tuple[str, float]], is_probability: bool, figure: Figure) -> None:
    if len(shares) > MAX_BARS:
        rest = shares[MAX_BARS - 1 :]
        shares = [*shares[: MAX_BARS - 1], (f"{len(rest):,} others", sum(share for _, share in rest))]
    (axes,) = _named_rows(figure, [name for name, _ in shares])
    sizes = [share * (100 if is_probability else 1) for _, share in shares]
    axes.barh(range(len(sizes)), sizes, height=0.6, color=[ORANGE if size > 0 else BLUE for size in sizes])
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_xlabel("Contribution" + " (percentage points)" * is_probability)


def measurements(found: Sequence[Measurement], now: float, is_probability: bool, figure: Figure) -> None:
    found = found[:MAX_BARS]
    (axes,) = _named_rows(figure, [feature.name for feature in found])
    _intervals(axes, [Estimate(np.nan, feature.low, feature.high) for feature in found], now, width=6)
    axes.set_xlabel("Likely prediction once measured (the line is the prediction now)")
    if is_probability:
        axes.xaxis.set_major_formatter(_percent)


def _percent(share: float, position: float) -> str:
    return f"{100 * share:.4g}%"


def _named_rows(figure: Figure, names: Sequence[str], widths: Sequence[int] = (1,)) -> list[Axes]:
    figure.set_size_inches(8, 0.8 + 0.26 * len(names))
    panes = list(figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0])
    labels = [shortened(name, MAX_NAME) for name in names]
    panes[0].set_yticks(range(len(names)), labels)
    panes[0].set_ylim(len(names) - 0.5, -0.5)
    return panes


def _intervals(axes: Axes, estimates: Sequence[Estimate], reference: float, width: float = 1.5) -> None:
    value, low, high = np.array(estimates).T
    axes.axvline(reference, color=GREY, linewidth=1)
    axes.hlines(range(len(value)), low, high, color=BLUE, linewidth=width, capstyle="round")
    axes.plot(value, range(len(value)), "o", color=BLUE, markersize=5)
