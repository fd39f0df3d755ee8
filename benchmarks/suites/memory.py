"""The memory that a fit or a prediction needs beyond its input and the loaded libraries."""

from benchmarks.datasets import synthetic
from benchmarks.libraries import PEERS, Library, Settings, Stagewise
from benchmarks.markdown import print_row, print_table_head
from benchmarks.measure import added_peak_bytes, in_fresh_process
from benchmarks.options import Options
from benchmarks.trials import warm_up

N_ROWS, N_COLUMNS, ROUNDS = 1_000_000, 28, 10


def run(options: Options) -> None:
    libraries = options.chosen([Stagewise(), *PEERS])
    n_rows = options.rows(N_ROWS)
    input_bytes = 4 * n_rows * N_COLUMNS
    print_table_head(
        "Memory",
        f"Peak resident megabytes that {ROUNDS} rounds on {n_rows:,} rows by {N_COLUMNS} add to a "
        "fresh process that holds the input and has fitted 2,000 rows; in brackets, as a multiple "
        f"of the float32 input ({input_bytes / 1e6:.0f} MB).",
        ["case", *(library.name for library in libraries)],
    )
    for growth in ("depthwise", "leafwise"):
        if options.wants(case := f"memory-{growth}"):
            settings = Settings(options.threads, growth, ROUNDS)
            peaks = [_peak(library, n_rows, settings) for library in libraries]
            print_row([case, *(f"{peak / 1e6:.0f} ({peak / input_bytes:.2f})" for peak in peaks)])
    if options.wants("memory-predict"):
        added = in_fresh_process(_measure_prediction, n_rows, Settings(options.threads))
        print(f"\nPredicting those rows adds {added / 1e6:.1f} MB beyond the result.")


def _peak(library: Library, n_rows: int, settings: Settings) -> int:
    if isinstance(library, Stagewise):  # fills the kernel cache, so the measured fit compiles none
        warm_up(library, synthetic("binary", n_rows, N_COLUMNS), settings)
    return in_fresh_process(_measure_fit, library, n_rows, settings)


def _measure_fit(library: Library, n_rows: int, settings: Settings) -> int:
    data = synthetic("binary", n_rows, N_COLUMNS)
    warm_up(library, data.head(2000), settings)
    return added_peak_bytes(library.fit, library.prepare(data.X), data, settings)


def _measure_prediction(n_rows: int, settings: Settings) -> int:
    data = synthetic("regression", n_rows, N_COLUMNS)
    model = Stagewise().fit(data.X[:20_000], data.head(20_000), settings)
    model.predict(data.X[:1])
    return max(added_peak_bytes(model.predict, data.X) - 8 * n_rows, 0)
