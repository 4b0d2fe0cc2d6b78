"""What a worker does with training jobs. Importing this module imports Keras."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

from nasdsl.data.split import Split
from nasdsl.emit.keras_defaults import keras_defaults
from nasdsl.own.plugin import install
from nasdsl.training.backends import get_backend_module
from nasdsl.training.export import convert, export, latency
from nasdsl.training.job import MAX_CACHED_PROGRAMS, Failure, Job, Outcome
from nasdsl.training.precision import allow_tf32
from nasdsl.training.program import PreparedJob, Program, prepare_job
from nasdsl.training.session import DivergedError, Session
from nasdsl.training.stack import Stack
from nasdsl.training.trainer import Heartbeat

__all__ = ["convert", "export", "latency", "run_jobs"]

MAX_CACHED_PARAMS = 10_000_000
"""The most parameters that the cached trainers hold in all, unless there is only one."""

_stacks: dict[Program, Stack] = {}
"""The cached trainers, from the least recently used."""
_oversized_programs: set[Program] = set()
"""Those that ran out of memory at their `stack_size`."""


@keras_defaults()
def run_jobs(
    jobs: Sequence[Job], splits: Sequence[Split], heartbeat: Heartbeat = lambda: None
) -> list[Outcome]:
    """Train jobs that share a program as one stack. An error becomes its job's `Failure`."""
    outcomes: dict[int, Outcome] = {}
    groups: dict[Program, dict[int, PreparedJob]] = {}
    for index, job in enumerate(jobs):
        try:
            install(job.own)
            prepared = prepare_job(job, splits[job.split])
            groups.setdefault(prepared.program, {})[index] = prepared
        except Exception as error:
            outcomes[index] = Outcome(failure=_to_failure(error))
    seconds = min(job.seconds for job in jobs) / max(1, len(groups))
    for program, group in groups.items():
        results = _run_group(program, list(group.values()), seconds, heartbeat)
        outcomes |= zip(group, results, strict=True)
    return [outcomes[index] for index in range(len(jobs))]


def _run_group(
    program: Program, jobs: Sequence[PreparedJob], seconds: float, heartbeat: Heartbeat
) -> list[Outcome]:
    """A stack that runs out of memory is halved, and its jobs restart from their checkpoints."""
    while program in _oversized_programs:
        program = replace(program, stack_size=program.stack_size // 2)
    outcomes: list[Outcome] = []
    for members in batched(jobs, program.stack_size, strict=False):
        stack_seconds = seconds * len(members) / len(jobs)
        try:
            outcomes += _run_stack(program, members, stack_seconds, heartbeat)
            continue
        except Exception as error:
            failure = _to_failure(error)
        _stacks.pop(program, None)
        if failure.kind == "memory":
            _stacks.clear()
        if failure.kind == "memory" and program.stack_size > 1:
            _oversized_programs.add(program)
            return outcomes + _run_group(program, jobs[len(outcomes) :], seconds, heartbeat)
        if len(members) == 1:
            outcomes.append(Outcome(failure=failure))
            continue
        for member in members:  # The error may be that of one job, such as a corrupt checkpoint.
            outcomes += _run_group(program, [member], stack_seconds / len(members), heartbeat)
    return outcomes


def _run_stack(
    program: Program, jobs: Sequence[PreparedJob], seconds: float, heartbeat: Heartbeat
) -> list[Outcome]:
    start, setup_seconds = time.perf_counter(), 0.0
    allow_tf32(program.allows_tf32)
    stack = _stacks.pop(program, None)
    has_compiled = stack is None
    _evict_stacks(program)
    backend = get_backend_module(program)
    with backend.create_host_scope():
        stack = _stacks[program] = stack or Stack(backend.create_trainer(program, jobs[0]))
        if not stack.try_resume(jobs):
            stack.load_jobs(jobs)
            setup_seconds = time.perf_counter() - start
        stack.train_until(start + seconds, heartbeat)
        outcomes = list(map(_to_outcome, stack.sessions))
    elapsed = time.perf_counter() - start
    return [
        replace(outcome, seconds=elapsed, setup_seconds=setup_seconds, has_compiled=has_compiled)
        for outcome in outcomes
    ]


def _evict_stacks(next_program: Program) -> None:
    for program, stack in list(_stacks.items()):
        stack.unload_jobs()
        if program.exclusive_job_key and all(
            session.position.finished for session in stack.sessions
        ):
            del _stacks[program]
    max_params = MAX_CACHED_PARAMS - next_program.graph.params
    while _stacks and (
        len(_stacks) >= MAX_CACHED_PROGRAMS
        or sum(program.graph.params for program in _stacks) > max_params
    ):
        del _stacks[next(iter(_stacks))]


def _to_outcome(session: Session) -> Outcome:
    epochs, progress = tuple(session.epochs), session.progress
    if session.error:
        return Outcome(epochs, progress, failure=_to_failure(session.error))
    checkpoint = session.create_checkpoint().to_bytes()
    return Outcome(epochs, progress, finished=session.position.finished, checkpoint=checkpoint)


def _to_failure(error: Exception) -> Failure:
    if isinstance(error, DivergedError):
        return Failure("diverged", str(error))
    kind = type(error).__name__
    reason = f"{kind}: {str(error).strip()}"
    # By name, so that no other backend is imported.
    is_exhausted = kind in ("ResourceExhaustedError", "OutOfMemoryError")
    if isinstance(error, MemoryError) or is_exhausted or "RESOURCE_EXHAUSTED" in reason:
        return Failure("memory", reason)
    return Failure("error", reason)
