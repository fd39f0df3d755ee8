"""Fitting at equal settings, over a matrix of tables, tasks, trees, threads and input forms."""

from statistics import geometric_mean

from benchmarks.libraries import PEERS, Library, Stagewise
from benchmarks.markdown import ABSENT, print_row, print_table_head
from benchmarks.matrix import Cell, chosen_cells
from benchmarks.options import Options
from benchmarks.trials import Trial, run_trial

Trials = dict[str, Trial]


def run(options: Options) -> None:
    print_head()
    results = {}
    for cell in chosen_cells(options):
        seeds, settings = cell.draw(options), cell.settings(options)
        results[cell] = {
            library.name: run_trial(library, seeds, settings, options.repeats)
            for library in options.chosen(contestants(cell))
        }
        print_cell(cell, results[cell])
    print_summary(results)


def contestants(cell: Cell) -> list[Library]:
    # XGBoost and LightGBM split categories by partition too. Oblivious cells have none.
    encoding = None if cell.growth == "oblivious" else "partition"
    absent = {"sklearn", "bonsai"} if cell.form == "sparse" else set()
    # CatBoost is then several times slower than the fastest, and its loss is not needed.
    has_many_leaves = cell.growth == "leafwise" and cell.size > 50
    if has_many_leaves or (cell.form == "sparse" and cell.growth != "oblivious"):
        absent.add("catboost")
    peers = [peer for peer in PEERS if peer.name not in absent]
    return [Stagewise(form=cell.form, categorical_encoding=encoding), *peers]


def print_head() -> None:
    print_table_head(
        "Fitting",
        "Seconds, binning included. `fastest` leaves out bonsai. `loss` is our test loss against "
        "the worse of LightGBM's and XGBoost's or, with oblivious trees, against CatBoost's.",
        [
            *("cell", "classes", "rounds", "threads", "input", "stagewise"),
            *(peer.name for peer in PEERS),
            *("vs fastest", "vs bonsai", "loss"),
        ],
    )


def print_cell(cell: Cell, trials: Trials) -> None:
    names = ["stagewise", *(peer.name for peer in PEERS)]
    seconds = [f"{trials[name].seconds:.3g}" if name in trials else ABSENT for name in names]
    ratios = zip(_ratios(cell, trials), ["**{:.1f}x**", "{:.1f}x", "{:+.2%}"], strict=True)
    compared = [ABSENT if ratio is None else form.format(ratio) for ratio, form in ratios]
    shape = [cell.n_classes or ABSENT, cell.rounds, cell.threads, cell.form]
    print_row([cell.name, *shape, *seconds, *compared])


def print_summary(results: dict[Cell, Trials]) -> None:
    ratios = {cell.name: _ratios(cell, trials) for cell, trials in results.items()}
    speeds, bonsai, losses = (
        {name: ratio for name, own in ratios.items() if (ratio := own[position]) is not None}
        for position in range(3)
    )
    print()
    for peer, found in {"the fastest established library": speeds, "bonsai": bonsai}.items():
        if found:
            worst = min(found, key=found.__getitem__)
            print(
                f"- Against {peer}: **{geometric_mean(found.values()):.2f}x** in geometric mean of "
                f"{len(found)} cells, and at worst {found[worst]:.2f}x (`{worst}`)."
            )
    if losses:
        above = [f"`{name}` ({loss:+.2%})" for name, loss in losses.items() if loss > 0.005]
        print(f"- Loss more than 0.5% above the peers': {', '.join(above) or 'in no cell'}.")


def _ratios(cell: Cell, trials: Trials) -> list[float | None]:
    """Our speed against the fastest established library and against bonsai, and our excess loss."""
    peers = dict(trials)
    if (ours := peers.pop("stagewise", None)) is None:
        return [None] * 3
    bonsai = peers.pop("bonsai", None)
    judges = ["catboost"] if cell.growth == "oblivious" else ["xgboost", "lightgbm"]
    losses = [peers[name].loss for name in judges if name in peers]
    return [
        min(trial.seconds for trial in peers.values()) / ours.seconds if peers else None,
        bonsai.seconds / ours.seconds if bonsai else None,
        ours.loss / max(losses) - 1 if losses else None,
    ]
