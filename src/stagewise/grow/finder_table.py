"""The split finders by the names that `split_finder` takes."""

from collections.abc import Callable

from stagewise.data.entries import share_of_entries
from stagewise.data.features import Features
from stagewise.grow.entry_finder import EntryFinder
from stagewise.grow.exact_finder import ExactFinder
from stagewise.grow.finder import SplitFinder, TrainingRows
from stagewise.grow.histogram_finder import HistogramFinder
from stagewise.grow.settings import TreeSettings
from stagewise.grow.sketch_finder import SketchFinder
from stagewise.runtime.threads import Team

# At this share of the cells, entries were seldom twice as quick as bins, and take more memory.
_ENTRY_SHARE = 0.2
_LEAST_WIDTH_TO_BUNDLE = 64


def suits_entries(features: Features, settings: TreeSettings) -> bool:
    """Whether to hold only the cells that differ from their feature's common value."""
    if features.is_streamed:
        return False
    bundles = features.is_sparse or settings.bundle_features
    if bundles is None and features.n_features >= _LEAST_WIDTH_TO_BUNDLE:
        bundles = share_of_entries(features) < _ENTRY_SHARE
    return bool(bundles)


def _histogram_finder(train: TrainingRows, settings: TreeSettings, team: Team) -> SplitFinder:
    """The two forms grow the same trees."""
    has_entries = train.spread.is_alone and suits_entries(train.features, settings)
    return (EntryFinder if has_entries else HistogramFinder)(train, settings, team)


FINDERS: dict[str, Callable[[TrainingRows, TreeSettings, Team], SplitFinder]] = {
    "histogram": _histogram_finder,
    "exact": ExactFinder,
    "sketch": SketchFinder,
}
