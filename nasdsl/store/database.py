"""`run.db`: the SQLite file that holds a run."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path, PurePath
from typing import Any, NamedTuple, final
from urllib.parse import quote

from nasdsl.errors import SearchError, UsageError
from nasdsl.ir.base import Frozen
from nasdsl.store.migrations import upgraded
from nasdsl.strategies.trial import Status

FORMAT = 3
APPLICATION_ID = int.from_bytes(b"nasd")
DATABASE = "run.db"
TRIALS = """(
    id INTEGER PRIMARY KEY, status TEXT NOT NULL, reason TEXT NOT NULL, steps INTEGER,
    params REAL NOT NULL, flops REAL NOT NULL, until INTEGER NOT NULL, epochs INTEGER NOT NULL,
    seconds REAL NOT NULL, overhead REAL NOT NULL, at REAL NOT NULL,
    decisions TEXT NOT NULL, metrics TEXT NOT NULL, look INTEGER NOT NULL, shards INTEGER NOT NULL
)"""
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE trials {TRIALS};
CREATE TABLE trainings (
    trial INTEGER, training INTEGER, progress REAL NOT NULL, finished INTEGER NOT NULL,
    checkpoint TEXT, PRIMARY KEY (trial, training)
) WITHOUT ROWID;
CREATE TABLE epochs (
    trial INTEGER, training INTEGER, epoch INTEGER, seconds REAL NOT NULL, at REAL NOT NULL,
    metrics TEXT NOT NULL, PRIMARY KEY (trial, training, epoch)
) WITHOUT ROWID;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class TrialRow:
    id: int
    status: Status
    reason: str
    params: int
    flops: int
    until: int
    epochs: int
    seconds: float
    overhead: float
    at: float
    """The search's clock when it last changed."""
    values: dict[str, Any]
    metrics: list[dict[str, float]]
    """For each training that has a score, the metrics of its best epoch."""
    steps: int | None = None
    """The budget of each of its trainings, where the search has set one."""
    look: int = 0
    shards: int = 1


TRIAL_COLUMNS = ["decisions" if each.name == "values" else each.name for each in fields(TrialRow)]
"""SQL has a meaning of its own for `values`."""


class TrainingRow(NamedTuple):
    trial: int
    training: int
    """Counts a trial's folds within its repeats, from 0."""
    progress: float
    finished: bool
    checkpoint: str | None


class EpochRow(NamedTuple):
    trial: int
    training: int
    epoch: int
    """From 1."""
    seconds: float
    at: float
    """The search's clock when it was recorded."""
    metrics: dict[str, float]


@final
class Store:
    """Holds no connection between calls, so it can be read while a search writes to it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / DATABASE

    def exists(self) -> bool:
        """Whether there is a run here. Raises if there is one that cannot be read."""
        if not self._file.is_file():
            return False
        with self._connection() as db:
            [application], [version], [tables] = (
                db.execute(query).fetchone()
                for query in (
                    "PRAGMA application_id",
                    "PRAGMA user_version",
                    "PRAGMA schema_version",
                )
            )
            if not tables:
                return False
            if application != APPLICATION_ID:
                raise UsageError(f"{self._file} is not a nasdsl run.")
            if version > FORMAT:
                raise UsageError(
                    f"{self.folder} has run format {version}; this nasdsl reads up to {FORMAT}. "
                    "Upgrade nasdsl to open it."
                )
            return bool(db.execute("SELECT count(*) FROM facts").fetchone()[0])

    def create(self) -> None:
        with self._connection(writing=True) as db:
            if not db.execute("PRAGMA user_version").fetchone()[0]:
                db.executescript(SCHEMA)

    def write(
        self,
        facts: Mapping[str, Frozen | None],
        trials: Iterable[TrialRow] = (),
        trainings: Sequence[TrainingRow] = (),
        epochs: Iterable[EpochRow] = (),
    ) -> None:
        """All or nothing, and in the present format. A fact that is None is removed."""
        with self._connection(writing=True) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if db.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                db.executemany("REPLACE INTO facts VALUES (?, ?)", _facts(db).items())
                trials = [*_trials(db), *trials]
                db.execute("DROP TABLE trials")
                db.execute(f"CREATE TABLE trials {TRIALS}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
            for name, fact in facts.items():
                db.execute("DELETE FROM facts WHERE name = ?", (name,))
                if fact is not None:
                    db.execute("INSERT INTO facts VALUES (?, ?)", (name, fact.model_dump_json()))
            marks = ", ".join(f":{column}" for column in TRIAL_COLUMNS)
            statement = f"REPLACE INTO trials ({', '.join(TRIAL_COLUMNS)}) VALUES ({marks})"
            db.executemany(statement, map(_stored_trial, trials))
            db.executemany("REPLACE INTO trainings VALUES (?, ?, ?, ?, ?)", trainings)
            # A training that starts again leaves none of its former epochs behind.
            ahead = "DELETE FROM epochs WHERE trial = ? AND training = ? AND epoch > ?"
            db.executemany(ahead, (row[:3] for row in trainings))
            stored = ((*row[:-1], json.dumps(row.metrics)) for row in epochs)
            db.executemany("REPLACE INTO epochs VALUES (?, ?, ?, ?, ?, ?)", stored)

    def facts[Fact: Frozen](self, kind: type[Fact], prefix: str) -> dict[str, Fact]:
        """Those whose name starts with `prefix`, by the rest of the name."""
        with self._connection() as db:
            db.execute("BEGIN")
            found = _facts(db, prefix)
        return {n.removeprefix(prefix): kind.model_validate_json(text) for n, text in found.items()}

    def fact[Fact: Frozen](self, kind: type[Fact], name: str) -> Fact:
        return self.facts(kind, name)[""]

    def trials(self) -> list[TrialRow]:
        with self._connection() as db:
            return _trials(db)

    def trainings(self, trial: int | None = None) -> list[TrainingRow]:
        return list(map(TrainingRow._make, self._of_trial("trainings", trial)))

    def epochs(self, trial: int | None = None) -> list[EpochRow]:
        rows = self._of_trial("epochs", trial)
        return [EpochRow._make((*row[:-1], json.loads(row[-1]))) for row in rows]

    def _of_trial(self, table: str, trial: int | None) -> list[Any]:
        where = "" if trial is None else f"WHERE trial = {trial:d}"
        with self._connection() as db:
            return db.execute(f"SELECT * FROM {table} {where} ORDER BY 1, 2, 3").fetchall()

    @contextmanager
    def _connection(self, *, writing: bool = False) -> Iterator[sqlite3.Connection]:
        # The default journal, unlike WAL, works on network drives and leaves a single file.
        # A reader may have to roll back what a killed search left half written.
        uri = f"{sqlite_uri(self._file.absolute())}?mode={'rwc' if writing else 'rw'}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=60)) as db:
                yield db
        except sqlite3.OperationalError as error:
            if writing:
                raise cannot_write(self._file, error) from error
            raise SearchError(f"Cannot read {self._file}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise UsageError(f"{self._file} is damaged, or is not a nasdsl run: {error}.") from None


def sqlite_uri(file: PurePath) -> str:
    """SQLite refuses a host in a URI, so that of a Windows share goes into the path."""
    path = quote(os.fsencode(file.as_posix()), safe="/:")
    return f"file://{path}" if path.startswith("/") else f"file:///{path}"


def cannot_write(path: Path, error: Exception) -> SearchError:
    reason = getattr(error, "strerror", None) or error
    return SearchError(
        f"Cannot write to {path}: {reason}. What was stored so far is safe. "
        "Make room or mend the cause, then run the same command to go on."
    )


def _facts(db: sqlite3.Connection, prefix: str = "") -> dict[str, str]:
    """In the present format. Reading an earlier one changes nothing on disk."""
    [version] = db.execute("PRAGMA user_version").fetchone()
    if version == FORMAT:
        return dict(db.execute("SELECT name, json FROM facts WHERE name GLOB ?", (f"{prefix}*",)))
    old = {name: json.loads(text) for name, text in db.execute("SELECT name, json FROM facts")}
    new = upgraded(old, version) if old else {}
    return {name: json.dumps(fact) for name, fact in new.items() if name.startswith(prefix)}


def _stored_trial(row: TrialRow) -> dict[str, object]:
    sizes = {"params": float(row.params), "flops": float(row.flops)}  # Too large for its integers.
    texts = {"decisions": json.dumps(row.values), "metrics": json.dumps(row.metrics)}
    return {**vars(row), **sizes, **texts}


def _trials(db: sqlite3.Connection) -> list[TrialRow]:
    """Of any format: a column that is gone is dropped, and a new one has its default."""
    rows = db.execute("SELECT * FROM trials ORDER BY id")
    names = [name for name, *_ in rows.description]
    return [_read_trial(dict(zip(names, row, strict=True))) for row in rows]


def _read_trial(stored: dict[str, Any]) -> TrialRow:
    cells = {name: stored[name] for name in TRIAL_COLUMNS if name in stored}
    cells["values"] = json.loads(cells.pop("decisions"))
    cells["metrics"] = json.loads(cells["metrics"])
    cells["params"], cells["flops"] = int(cells["params"]), int(cells["flops"])
    return TrialRow(**cells)
