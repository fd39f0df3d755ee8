"""SHAP values as pictures."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import ConciseDateFormatter
from numpy.typing import NDArray
from scipy.stats import rankdata

from stagewise.data.columns import Column
from stagewise.data.containers import count_rows, take_rows
from stagewise.estimators.summary import figure
from stagewise.explain.explanation import Explanation
from stagewise.model.model import Model
from stagewise.plot.canvas import (
    BLUE,
    GREY,
    ORANGE,
    axes,
    check_top,
    height_for,
    label,
    name_rows,
    trees_of,
)

Array = NDArray[Any]

MOST_ROWS = 1_000
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("", [BLUE, "#b794c9", ORANGE]).with_extremes(
    bad=GREY
)
_DOTS: dict[str, Any] = {"s": 9, "alpha": 0.7, "linewidths": 0, "rasterized": True}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
_SCALES = {"logistic": "log odds", "exp": "log of the prediction", "identity": "prediction"}


@dataclass(frozen=True)
class Attributions:
    """SHAP values of one output, beside the cells that they explain."""

    explained: Explanation
    values: Array  # (rows, columns)
    base: Array  # per row
    scale: str

    @classmethod
    def of(cls, model: Any, X: Any, output: Any = None) -> "Attributions":
        """Of at most MOST_ROWS rows, drawn at random; more would only hide each other."""
        fitted, n_rows = trees_of(model), count_rows(X)
        if not n_rows:
            raise ValueError("X has no rows to explain.")
        if n_rows > MOST_ROWS:
            X = take_rows(X, np.sort(np.random.default_rng(0).choice(n_rows, MOST_ROWS, False)))
        explained = model.explain(X)
        values = np.atleast_3d(explained.values)
        index, scale = _choose_output(fitted, output, values.shape[2])
        base = np.reshape(explained.base_values, (-1, values.shape[2]))[:, index]
        return cls(explained, values[:, :, index], base, scale)

    @property
    def columns(self) -> list[Column]:
        return self.explained.columns

    def cells(self, position: int) -> Array:
        """Numbers, seconds or level codes."""
        return self.explained.data[:, position] + float(self.columns[position].origin)

    def ranking(self) -> Array:
        """The columns by their mean effect, without those that the score does not read."""
        sizes = np.abs(self.values).mean(axis=0)
        order = np.argsort(-sizes, kind="stable")
        return order[[self.columns[at].kind != "ignored" or sizes[at] > 0 for at in order]]


def _choose_output(model: Model, output: Any, n_outputs: int) -> tuple[int, str]:
    scale = _SCALES.get(model.link, "raw score")
    classes = model.classes
    names = list(range(n_outputs)) if classes is None else classes.values.tolist()[-n_outputs:]
    if output is not None and output not in names:
        raise ValueError(f"output must be one of {names[:20]}, not {output!r}.")
    index = 0 if output is None else names.index(output)
    if classes is not None:
        return index, f"{scale} of {label(names[index])}"
    return index, scale if n_outputs == 1 else f"{scale} of output {index}"


def shap_summary(
    model: Any, X: Any, *, top: int = 15, output: Any = None, ax: Axes | None = None
) -> Axes:
    """A dot per row for each of the `top` columns, coloured by the rank of the row's value.

    `output` is a class, or the position of an output; by default the first.
    """
    check_top(top)
    return draw_summary(Attributions.of(model, X, output), top, ax)


def draw_summary(shap: Attributions, top: int, ax: Axes | None) -> Axes:
    order = shap.ranking()[:top]
    ax = axes(ax, height_for(len(order)) + 0.4)
    ax.axvline(0, color=GREY, linewidth=0.8)
    for line, position in enumerate(order):
        values, cells = shap.values[:, position], shap.cells(position)
        ranks = (rankdata(cells, nan_policy="omit") - 0.5) / max(np.sum(~np.isnan(cells)), 1)
        if shap.columns[position].kind == "category":
            ranks[:] = np.nan
        colours: dict[str, Any] = {
            "c": ranks,
            "cmap": _LOW_TO_HIGH,
            "vmin": 0,
            "vmax": 1,
            "plotnonfinite": True,
        }
        dots = ax.scatter(values, line + _spread(values), **colours, **_DOTS)
    name_rows(ax, [label(shap.columns[position].name) for position in order])
    key = ax.figure.colorbar(dots, ax=ax, aspect=40, label="value (grey: category or gap)")
    key.set_ticks([0, 1], labels=["low", "high"])
    ax.set(xlabel=f"effect on {shap.scale}", title="SHAP values")
    return ax


def _spread(values: Array) -> Array:
    """Sideways offsets that widen where values crowd."""
    bins = np.digitize(values, np.linspace(values.min(), values.max(), 40))
    crowd = np.bincount(bins)[bins]
    return np.random.default_rng(0).uniform(-0.38, 0.38, len(values)) * np.sqrt(crowd / crowd.max())


def effect(
    model: Any, X: Any, column: str | int, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """A column's SHAP value against its value. Scatter at one value comes from interactions."""
    schema = trees_of(model).schema
    position = schema.position(column)
    if schema.column(position).kind == "ignored":
        raise ValueError(f"Column {schema.name(position)!r} is no feature of the model.")
    return draw_effect(Attributions.of(model, X, output), position, ax)


def draw_effect(shap: Attributions, position: int, ax: Axes | None) -> Axes:
    column, cells, values = shap.columns[position], shap.cells(position), shap.values[:, position]
    axis_name = f"effect on {shap.scale}"
    if column.kind == "category":
        ax = _draw_levels(column, cells, values, ax)
        ax.set_xlabel(axis_name)
    else:
        ax = _draw_numbers(column, cells, values, ax)
        ax.set_ylabel(axis_name)
    ax.set_title(f"Effect of {label(column.name, 40)}")
    return ax


def _draw_numbers(column: Column, cells: Array, values: Array, ax: Axes | None) -> Axes:
    ax = axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.8)
    finite, gaps = np.isfinite(cells), np.isnan(cells)
    x, unit = cells[finite], ""
    if column.kind == "datetime":
        x = (x * 1e3).astype("datetime64[ms]")
    elif column.kind in ("time", "duration"):
        x, unit = x / 3600, " (hours)"
    ax.scatter(x, values[finite], color=BLUE, **_DOTS)
    if column.kind == "datetime":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if gaps.any():
        ax.axhline(values[gaps].mean(), color=ORANGE, linestyle="--", label="mean where missing")
        ax.legend(frameon=False)
    ax.set_xlabel(label(column.name, 60) + unit)
    return ax


def _draw_levels(column: Column, codes: Array, values: Array, ax: Axes | None) -> Axes:
    """The commonest levels, in the order of their mean effect."""
    codes = np.nan_to_num(codes, nan=-1).astype(int)
    present, counts = np.unique(codes, return_counts=True)
    common = present[np.argsort(-counts, kind="stable")[:15]]
    shown = sorted(common, key=lambda code: -values[codes == code].mean())
    ax = axes(ax, max(height_for(len(shown)), 2.5))
    ax.axvline(0, color=GREY, linewidth=0.8)
    for line, code in enumerate(shown):
        of_level = values[codes == code]
        ax.scatter(of_level, line + _spread(of_level) / 2, color=BLUE, **_DOTS)
        ax.plot(of_level.mean(), line, "|", color=ORANGE, markersize=14, markeredgewidth=2)
    name_rows(ax, [label(column.levels[code]) if code >= 0 else "(missing)" for code in shown])
    if len(shown) < len(present):
        ax.set_ylabel(f"the {len(shown)} commonest levels")
    return ax


def explanation(
    model: Any, X: Any, row: int = 0, *, top: int = 10, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The steps from the average raw score to that of the row at position `row`.

    With more than two classes, `output` is by default the predicted one.
    """
    check_top(top)
    n_rows = count_rows(X)
    if not -n_rows <= row < n_rows:
        raise ValueError(f"X has {n_rows:,} rows, so there is no row {row:,}.")
    X = take_rows(X, np.array([row % n_rows]))
    if output is None and len(getattr(model, "classes_", ())) > 2:
        output = model.predict(X)[0]
    shap = Attributions.of(model, X, output)
    order = shap.ranking()
    steps = shap.values[0, order[:top]].tolist()
    names = [
        f"{label(shap.columns[at].name, 24)} = {label(shap.explained.cell_text(0, at), 20)}"
        for at in order[:top]
    ]
    if len(order) > top:
        steps.append(shap.values[0, order[top:]].sum().item())
        names.append(f"{len(order) - top:,} other columns")

    base = shap.base[0]
    score = base + sum(steps)
    starts = score - np.cumsum(steps)  # the smallest step starts from the base
    ax = axes(ax, height_for(len(steps)) + 0.5)
    ax.use_sticky_edges = False
    colours = [ORANGE if step > 0 else BLUE for step in steps]
    ax.barh(range(len(steps)), steps, 0.7, starts, color=colours)
    for line, (start, step) in enumerate(zip(starts, steps, strict=True)):
        end, text = (max(start, start + step), line), "+" * (step > 0) + figure(step, 3)
        ax.annotate(
            text, end, (3, 0), textcoords="offset points", va="center", fontsize=8, bbox=_BACKING
        )
    ax.axvline(base, color=GREY, linestyle="--", zorder=0)
    ax.margins(x=0.15)
    name_rows(ax, names)
    ax.set(xlabel=shap.scale, title=f"From the average, {figure(base, 3)}, to {figure(score, 3)}")
    return ax
