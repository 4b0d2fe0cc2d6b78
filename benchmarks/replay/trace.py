"""The course of one search on a table."""

import numpy as np

from benchmarks.replay.tables import Table


class Trace:
    """Adds up what a search spends, and notes the rank of each candidate that it trains in full."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.spent = 0.0
        self._finished: list[tuple[float, int]] = []

    def train(self, row: int, epoch: int) -> None:
        self.spent += self._table.epoch_costs[row]
        if epoch + 1 == self._table.curves.shape[1]:
            self._finished.append((self.spent, int(self._table.ranks[row])))

    def best_ranks(self, budgets: np.ndarray) -> list[int]:
        """The best rank within each budget. Until a training has ended, that is the last place."""
        last = len(self._table.rows)
        return [
            min((rank for spent, rank in self._finished if spent <= budget + 1e-9), default=last)
            for budget in budgets
        ]
