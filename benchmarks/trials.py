"""One library, fitted and scored on one problem."""

from dataclasses import dataclass, replace
from statistics import mean, median

from benchmarks.datasets import Dataset
from benchmarks.libraries import Library, Settings, Stagewise
from benchmarks.measure import best_time, let_threads_rest


@dataclass(frozen=True)
class Trial:
    seconds: float  # the median over the data sets
    loss: float  # the mean over the data sets

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s ({self.loss:.4g})"


def warm_up(library: Library, data: Dataset, settings: Settings) -> None:
    """Get imports, compilation and the start of threads done before the clock runs."""
    # The size of the data can decide which kernels stagewise compiles.
    sample = data if isinstance(library, Stagewise) else data.head(2000)
    library.fit(library.prepare(sample.X), sample, replace(settings, rounds=2))


def run_trial(library: Library, seeds: list[Dataset], settings: Settings, repeats: int) -> Trial:
    """Fit each draw of one problem, binning included, and score its test part."""
    if isinstance(library, Stagewise):
        let_threads_rest()
    warm_up(library, seeds[0], settings)
    times, losses = [], []
    for data in seeds:
        seconds, model = best_time(repeats, library.fit, library.prepare(data.X), data, settings)
        times.append(seconds)
        losses.append(data.test_loss(library.predict(model, library.prepare(data.X_test))))
    return Trial(median(times), mean(losses))
