"""The second-order objective: what a leaf is worth, and what value it takes.

`curvature` is H + λ. A score is twice the fall in the objective.
"""

from stagewise.runtime.kernels import inline
from stagewise.runtime.vectors import Lanes, maximum, minimum, multiply_add


@inline
def shrink(gradient: Lanes, l1: float) -> Lanes:
    """G moved towards 0 by the L1 penalty."""
    return gradient - minimum(maximum(gradient, -l1), l1) if l1 > 0 else gradient


@inline
def leaf_value(gradient: float, curvature: float) -> float:
    return -gradient / curvature if curvature > 0 else 0.0


@inline
def split_score(
    left_square: Lanes, left_curvature: Lanes, right_square: Lanes, right_curvature: Lanes
) -> tuple[Lanes, Lanes]:
    """Σ G²/(H + λ) over both sides, as one fraction. Swapping the sides changes no bit."""
    numerator = left_square * right_curvature + right_square * left_curvature
    return numerator, left_curvature * right_curvature


@inline
def split_gain(score: Lanes, parent_score: float, gain_scale: float) -> Lanes:
    """The margin keeps rounding from making a split of equal gradients look like a gain.

    The gain is rounded to 40 bits (Veltkamp), so that features whose gains differ only by the
    rounding of their sums tie, and the first wins.
    """
    gain = (score - parent_score * (1 + 1e-13)) * gain_scale
    magnified = gain * (2.0**13 + 1)
    return magnified - (magnified - gain)


@inline
def bar_terms(bar: float, gradient: float, both: float, shift: float) -> tuple[float, ...]:
    """For `may_reach`, from a node's G and the sum S of its two sides' curvatures.

    A side's curvature is its mass plus `shift`. Rounding must not fail a cut, so each side is taken
    a little lighter, and the bar a little lower.
    """
    slope, doubt = -gradient / both, both * 2.0**-50
    return slope, shift - doubt, both - 2 * doubt, (bar * (1 - 1e-6) + gradient * slope) / both


@inline
def may_reach(terms: tuple[float, ...], gradient: Lanes, mass: Lanes) -> Lanes:
    """Whether a cut may score the bar, from one side's sums and with no division.

    With curvatures A and B, the score is (G_A - G·A / S)² · S / (A·B) + G² / S, or less under L1.
    """
    slope, shift, both, needed = terms
    curvature = mass + shift
    tilt = multiply_add(curvature, slope, gradient)
    return tilt * tilt >= (both - curvature) * (curvature * needed)
