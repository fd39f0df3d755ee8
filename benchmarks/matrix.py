"""The cells of the fitting benchmark. They were fixed before any was timed, and count alike."""

from dataclasses import dataclass

from benchmarks.datasets import Dataset, real_table, table_index
from benchmarks.generators import KINDS, generate
from benchmarks.libraries import Settings
from benchmarks.options import Options


@dataclass(frozen=True)
class Cell:
    table: str  # a kind of synthetic table, or a real one
    n_rows: int
    n_columns: int
    n_classes: int  # 0 for regression
    growth: str
    size: int  # leaves if leaf-wise, else depth
    rounds: int
    threads: int
    form: str  # in which stagewise gets the table

    @property
    def name(self) -> str:
        table = self.table if self.is_real else f"{self.table}-{self.n_rows}x{self.n_columns}"
        return f"{table}-{self.growth}-{self.size}"

    @property
    def is_real(self) -> bool:
        return self.table not in KINDS

    def settings(self, options: Options) -> Settings:
        threads = min(self.threads, options.threads)
        return Settings(threads, self.growth, self.rounds, depth=self.size, leaves=self.size)

    def draw(self, options: Options) -> list[Dataset]:
        """Several draws or splits of a small table, whose test loss is noisy."""
        n_values = self.n_rows * self.n_columns
        seeds = range(5 if n_values < 250_000 else 3 if n_values < 1_000_000 else 1)
        if options.data and self.is_real:
            n_rows = options.rows(table_index(options.data)[self.table]["rows"])
            return [real_table(options.data, self.table, seed, n_rows) for seed in seeds]
        shape = options.rows(self.n_rows), self.n_columns, self.n_classes
        return [generate(self.table, *shape, seed) for seed in seeds]


CELLS = [
    Cell("continuous", 1_100, 13, 0, "depthwise", 4, 300, 2, "array"),
    Cell("continuous", 4_300, 2_000, 2, "leafwise", 15, 40, 2, "array"),
    Cell("continuous", 23_000, 170, 0, "depthwise", 10, 25, 1, "pandas"),
    Cell("continuous", 87_000, 53, 4, "oblivious", 6, 25, 1, "polars"),
    Cell("continuous", 730_000, 37, 2, "leafwise", 255, 30, 2, "pandas"),
    Cell("continuous", 10_000_000, 5, 0, "depthwise", 5, 20, 2, "array"),
    Cell("few_valued", 2_900, 310, 2, "depthwise", 3, 200, 1, "polars"),
    Cell("few_valued", 13_000, 900, 3, "oblivious", 4, 40, 2, "array"),
    Cell("few_valued", 41_000, 7, 11, "leafwise", 31, 40, 2, "array"),
    Cell("few_valued", 190_000, 130, 0, "oblivious", 8, 40, 2, "pandas"),
    Cell("few_valued", 610_000, 43, 0, "depthwise", 9, 30, 1, "array"),
    Cell("few_valued", 3_100_000, 19, 2, "leafwise", 47, 25, 2, "polars"),
    Cell("gappy", 1_700, 61, 3, "leafwise", 7, 80, 2, "pandas"),
    Cell("gappy", 29_000, 23, 2, "oblivious", 10, 50, 1, "array"),
    Cell("gappy", 57_000, 430, 2, "depthwise", 7, 30, 2, "polars"),
    Cell("gappy", 130_000, 11, 0, "leafwise", 127, 100, 1, "polars"),
    Cell("gappy", 1_300_000, 17, 3, "depthwise", 3, 20, 2, "pandas"),
    Cell("gappy", 2_300_000, 29, 0, "oblivious", 5, 25, 2, "array"),
    Cell("categorical", 3_700, 9, 2, "depthwise", 5, 150, 1, "pandas"),
    Cell("categorical", 17_000, 110, 0, "leafwise", 11, 100, 2, "pandas"),
    Cell("categorical", 67_000, 27, 0, "depthwise", 8, 60, 2, "polars"),
    Cell("categorical", 310_000, 15, 6, "leafwise", 23, 20, 2, "polars"),
    Cell("categorical", 1_900_000, 11, 2, "leafwise", 95, 20, 1, "pandas"),
    Cell("sparse", 9_100, 1_900, 5, "depthwise", 5, 30, 1, "sparse"),
    Cell("sparse", 37_000, 610, 0, "oblivious", 6, 80, 1, "sparse"),
    Cell("sparse", 110_000, 1_300, 2, "leafwise", 63, 40, 2, "sparse"),
    Cell("sparse", 890_000, 270, 0, "depthwise", 7, 30, 2, "sparse"),
    Cell("ames", 2_197, 79, 0, "leafwise", 15, 150, 2, "pandas"),
    Cell("higgs_small", 5_625, 28, 2, "oblivious", 4, 200, 2, "array"),
    Cell("covertype_small", 11_340, 54, 7, "oblivious", 7, 30, 2, "polars"),
    Cell("bike", 13_034, 12, 0, "depthwise", 4, 200, 1, "pandas"),
    Cell("letter", 15_000, 16, 26, "depthwise", 8, 20, 1, "array"),
    Cell("credit_default", 22_500, 23, 2, "depthwise", 10, 50, 2, "pandas"),
    Cell("bank", 33_908, 15, 2, "leafwise", 127, 60, 1, "polars"),
    Cell("protein", 34_297, 9, 0, "leafwise", 63, 100, 2, "array"),
    Cell("adult", 36_631, 14, 2, "depthwise", 6, 100, 2, "pandas"),
    Cell("diamonds", 40_455, 9, 0, "leafwise", 31, 100, 2, "polars"),
    Cell("fars", 74_819, 16, 5, "leafwise", 63, 40, 1, "pandas"),
    Cell("flights", 245_509, 20, 2, "depthwise", 6, 60, 2, "polars"),
    Cell("fremtpl2", 375_000, 10, 0, "leafwise", 19, 100, 2, "polars"),
]


def chosen_cells(options: Options) -> list[Cell]:
    at_hand = {*KINDS, *(table_index(options.data) if options.data else ())}
    return [cell for cell in CELLS if cell.table in at_hand and options.wants(cell.name)]
