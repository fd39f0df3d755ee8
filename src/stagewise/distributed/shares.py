"""Which worker takes which part. The one with the most for each thread sets the pace of all."""

from collections.abc import Mapping, Sequence

# Parts move only if a worker has this many times its share, since that costs time and memory too.
_MOST_EXCESS = 1.25


class Shares:
    def __init__(self, sizes: Sequence[int], threads: Mapping[str, int]) -> None:
        self._sizes, self._threads = sizes, threads
        self._loads = dict.fromkeys(sorted(threads), 0)
        self.places: dict[str, list[int]] = {worker: [] for worker in self._loads}

    def give(self, place: int, candidates: Sequence[str]) -> None:
        worker = min(candidates, key=lambda own: self._burden(own, self._sizes[place]))
        self.places[worker].append(place)
        self._loads[worker] += self._sizes[place]

    def even_out(self) -> None:
        workers, fair = list(self._loads), sum(self._sizes) / sum(self._threads.values())
        if max(map(self._burden, workers)) <= _MOST_EXCESS * fair:
            return
        while True:
            fullest = max(workers, key=self._burden)
            place = min(self.places[fullest], key=self._sizes.__getitem__)
            size = self._sizes[place]
            if min(self._burden(own, size) for own in workers) >= self._burden(fullest):
                return
            self.places[fullest].remove(place)
            self._loads[fullest] -= size
            self.give(place, workers)

    def _burden(self, worker: str, added: int = 0) -> float:
        return (self._loads[worker] + added) / self._threads[worker]
