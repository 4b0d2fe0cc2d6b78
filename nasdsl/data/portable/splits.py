"""Which examples train, validate and test."""

from dataclasses import dataclass

import numpy as np

from nasdsl.data.portable.examples import TEST, TRAIN, VALIDATION, Examples
from nasdsl.data.portable.groups import (
    MIN_GROUP_COUNT,
    count_groups_per_class,
    get_classes,
    is_splittable,
)
from nasdsl.data.portable.wording import counted
from nasdsl.errors import DataError

Parts = tuple[np.ndarray, np.ndarray]
MAX_BLOCK_COUNT = 20  # For each recording.


@dataclass(frozen=True)
class Partition:
    folds: list[Parts]  # The training and the validation rows: one pair, or one a fold.
    test: np.ndarray
    copies: np.ndarray  # Left out, as each has a copy among the rows that would score it.


def strata(y: np.ndarray) -> np.ndarray:
    """What to keep in proportion: the class, the rarest label, or a band of the target's values."""
    if y.ndim == 1:
        return y
    if y.ndim > 2:
        return np.zeros(len(y), int)
    if ((y == 0) | (y == 1)).all():
        return np.where(y.any(axis=1), (y / (y.sum(axis=0) + 1)).argmax(axis=1), -1)
    bands = min(10, len(y) // 20 + 1)
    return np.asarray(y[:, 0].argsort(kind="stable").argsort() * bands // len(y))


def balanced_order(classes: np.ndarray, seed: int) -> np.ndarray:
    """A shuffle in which every beginning holds the classes in proportion."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    by_class = shuffled[classes[shuffled].argsort(kind="stable")]
    _, firsts, sizes = np.unique(classes[by_class], return_index=True, return_counts=True)
    rank, size = np.arange(len(classes)) - firsts.repeat(sizes), sizes.repeat(sizes)
    # One of each class comes first and one last, so that both sides of a cut get every class.
    place = np.empty(len(classes))
    place[by_class] = np.select([rank == size - 1, rank == 0], [1, 0], (rank + 0.5) / size)
    return shuffled[place[shuffled].argsort(kind="stable")]


def hold_out_evenly(rows: np.ndarray, count: int, y: np.ndarray, seed: int) -> Parts:
    """Hold out random rows, with each kind of target in proportion."""
    order = rows[balanced_order(strata(y[rows]), seed)]
    return np.sort(order[count:]), np.sort(order[:count])


def hold_out_groups(
    rows: np.ndarray, count: int, y: np.ndarray, groups: np.ndarray, seed: int
) -> Parts:
    """Hold out whole groups, about `count` rows in all."""
    names, firsts, sizes = np.unique(groups[rows], return_index=True, return_counts=True)
    order = balanced_order(strata(y[rows])[firsts], seed)
    taken = np.abs(sizes[order].cumsum() - count).argmin() + 1
    held = np.isin(groups[rows], names[order[: min(taken, len(names) - 1)]])
    return rows[~held], rows[held]


def hold_out_latest(rows: np.ndarray, count: int, times: np.ndarray, ends: np.ndarray) -> Parts:
    """Hold out the latest rows. An earlier row that `ends` among them goes to neither side."""
    cut = np.sort(times[rows])[-count]
    return rows[ends[rows] < cut], rows[times[rows] >= cut]


def group_windows(offsets: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The recording of each window, or a contiguous block of it if there are few recordings."""
    order = offsets.argsort(kind="stable")
    recordings, ranks = np.empty((2, len(order)), int)
    recordings[order] = np.append(0, np.diff(offsets[order]) >= 1).cumsum()
    if is_splittable(recordings, y):
        return np.asarray(recordings)
    # Windows next to a held-out block are left out, so a block is several windows long.
    sizes = np.bincount(recordings)
    ends = sizes.cumsum()
    extents = offsets[order[ends - 1]] - offsets[order[ends - sizes]]
    block_counts = np.clip(extents // 4, MIN_GROUP_COUNT, MAX_BLOCK_COUNT).astype(int)
    ranks[order] = np.arange(len(order)) - (ends - sizes).repeat(sizes)
    blocks = ranks * block_counts[recordings] // sizes[recordings]
    return np.asarray(recordings * MAX_BLOCK_COUNT + blocks)


def example_ends(examples: Examples, times: np.ndarray) -> np.ndarray:
    """The latest time that each example, or its group, tells of."""
    if examples.groups is None:
        return times if examples.ends is None else examples.ends
    latest = np.full(examples.groups.max() + 1, times.min())
    np.maximum.at(latest, examples.groups, times)
    return np.asarray(latest[examples.groups])


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """`validation` and `test` are counts or shares, in place of sets that came with the data."""

    seed: int
    validation: float | None = None
    test: float | None = None
    limit: int | None = None
    ordered: bool = False  # Hold out the latest examples, and not random ones.
    copies_together: bool = True

    def divide(self, examples: Examples) -> Partition:
        pool, validation, test = (
            np.flatnonzero(examples.parts == part) for part in (TRAIN, VALIDATION, TEST)
        )
        test = test if self.test is None else test[:0]
        if not self.keeps_validation_set():
            pool, validation = np.union1d(pool, validation), validation[:0]
        given = pool
        pool = self.without_copies(examples, pool, np.union1d(validation, test))
        if len(pool) < len(given) / 2:
            is_grouped = examples.groups is not None or examples.offsets is not None
            what = "are, or have a `group` that is," if is_grouped else "are"
            raise DataError(
                f"{len(given) - len(pool):,} of the {len(given):,} training examples {what} in "
                "the validation or test set too, so its score would mean nothing. Name a set "
                "that the training data does not hold, or draw one from it with `test=0.1`."
                + (" If the model is for these same groups, write `group=none`." * is_grouped)
            )
        copies, total = [np.setdiff1d(given, pool, assume_unique=True)], len(pool)
        if len(self.without_copies(examples, validation, test)) < len(validation) / 2:
            copies, validation = [*copies, validation], validation[:0]  # Another is drawn.
        pool, drawn = self.set_aside(examples, pool, self.test or 0, total)
        test, folds = np.union1d(test, drawn), []
        for train, held in self.folds(examples, pool, validation, total):
            # A split by time or by groups can still part copies.
            fair = self.without_copies(examples, held, test)
            unseen = self.without_copies(examples, train, np.union1d(held, test))
            copies += [held[~np.isin(held, fair)], train[~np.isin(train, unseen)]]
            folds.append((unseen[-(self.limit or 0) :], fair))
        return Partition(folds, test, np.unique(np.concatenate(copies)))

    def keeps_validation_set(self) -> bool:
        return self.validation is None

    def folds(
        self, examples: Examples, rows: np.ndarray, given: np.ndarray, total: int
    ) -> list[Parts]:
        amount = self.validation
        if amount is None:  # A tenth, rising to a fifth for small data.
            used = min(len(rows), self.limit or len(rows))
            amount = 0 if len(given) else max(used // 10, min(used // 5, 400), 1)
        rows, held = self.set_aside(examples, rows, amount, total)
        return [(self.at_most(examples, rows, self.limit), np.union1d(given, held))]

    def at_most(self, examples: Examples, rows: np.ndarray, limit: int | None) -> np.ndarray:
        return self.hold_out(examples, rows, limit)[1] if limit and limit < len(rows) else rows

    def set_aside(self, examples: Examples, rows: np.ndarray, amount: float, total: int) -> Parts:
        """Hold out a count of rows, or a share of `total`."""
        if not amount:
            return rows, rows[:0]
        count = int(amount) if amount >= 1 else max(1, round(amount * total))
        if count >= len(rows):
            raise DataError(
                f"holding out {count:,} of {len(rows):,} examples leaves none to train on"
            )
        return self.hold_out(examples, rows, count)

    def hold_out(self, examples: Examples, rows: np.ndarray, count: int) -> Parts:
        """The rest of the rows, and about `count` of them."""
        if (times := self.times(examples)) is not None:
            return hold_out_latest(rows, count, times, example_ends(examples, times))
        if (groups := self.groups(examples)) is not None:
            return hold_out_groups(rows, count, examples.y, groups, self.seed)
        return hold_out_evenly(rows, count, examples.y, self.seed)

    def times(self, examples: Examples) -> np.ndarray | None:
        if not self.ordered:
            return None
        return np.arange(len(examples.y)) if examples.times is None else examples.times

    def groups(self, examples: Examples) -> np.ndarray | None:
        """Examples with the same number stay on one side."""
        if examples.groups is None and examples.offsets is not None:
            return group_windows(examples.offsets, examples.y)
        if examples.groups is None and self.copies_together:
            return examples.copies
        return examples.groups

    def without_copies(self, examples: Examples, rows: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Nor any of their groups, nor any window that shares readings with them."""
        if examples.offsets is not None and len(held):
            offsets, starts = examples.offsets[rows], np.sort(examples.offsets[held])
            first, last = (starts.searchsorted(offsets + side * (1 - 1e-6)) for side in (-1, 1))
            rows = rows[first == last]
        for numbers in (examples.copies, examples.groups) if self.copies_together else ():
            rows = rows if numbers is None else rows[~np.isin(numbers[rows], numbers[held])]
        return rows


@dataclass(frozen=True, kw_only=True)
class CrossValidation(Splitter):
    count: int

    def keeps_validation_set(self) -> bool:
        return False

    def folds(
        self, examples: Examples, rows: np.ndarray, given: np.ndarray, total: int
    ) -> list[Parts]:
        limit = self.limit and self.limit * self.count // (self.count - 1)
        rows, groups = self.at_most(examples, rows, limit), self.groups(examples)
        _, firsts, members, sizes = np.unique(
            rows if groups is None else groups[rows],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        if len(sizes) < self.count + self.ordered:
            found = counted(len(sizes), "different example" if examples.groups is None else "group")
            raise DataError(f"the data has {found}, too few for `folds={self.count}`")
        if self.ordered:
            return self.later_folds(examples, rows)
        classes = strata(examples.y[rows])[firsts]
        order = balanced_order(classes, self.seed)
        order = order[np.lexsort((-sizes[order], classes[order]))]
        fold_of, filled = np.empty(len(sizes), int), [0] * self.count
        for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
            fold_of[group] = emptiest = filled.index(min(filled))
            filled[emptiest] += size
        folds = fold_of[members]
        # The only example or group of a class trains in every fold.
        folds[count_groups_per_class(members, get_classes(examples.y[rows])) == 1] = -1
        folds[np.isin(members, members[folds < 0])] = -1
        return [(rows[folds != fold], rows[folds == fold]) for fold in range(self.count)]

    def later_folds(self, examples: Examples, rows: np.ndarray) -> list[Parts]:
        """Together they validate on at most the later half of the rows."""
        size, folds = max(1, len(rows) // (2 * self.count)), []
        for _ in range(self.count):
            held = rows
            if len(rows):
                rows, held = self.hold_out(examples, rows, min(size, len(rows)))
            folds.append((rows, held))
        return folds[::-1]
