"""`auto` where its time allows only a few trainings, played on a simulated clock."""

import heapq
import math

import pytest
from strategies.simulation import DATA, complete, final_score, planner_for, stored

import nasdsl
from nasdsl.ir.training import Objective
from nasdsl.space import Space
from nasdsl.strategies.costs import Workload
from nasdsl.strategies.planner import Pace
from nasdsl.strategies.ranking import rank

EXAMPLES = 1_000_000
SPACE = """
model { dense[1..3] name=body units=256:2048:x2 }
train lr=1e-5|1e-4|1e-3|1e-2|1e-1|1 batch=128 epochs=20
"""


def step_seconds(candidate):
    return 1e-3 + 128 * candidate.flops / 3e10


def racing(search, text=SPACE, cores=1, **options):
    return planner_for(text, search, workload=Workload(EXAMPLES, cores=cores), **options)


def finish(planner, trial, seconds):
    steps = Workload(EXAMPLES).steps(trial.candidate)
    epochs = math.ceil(steps / Workload(EXAMPLES).steps_an_epoch(trial.candidate))
    score = final_score(trial.candidate) * (1 - 0.5 / steps**0.3)
    trial.curve += [{"val_accuracy": score, "val_loss": 1 - score}] * epochs
    trial.costs += [seconds / epochs] * epochs
    planner.release(trial, finished=True)


def last_training(planner):
    """Plays the looks on one worker. Gives the trial that follows them, and the time."""
    clock = 0.0
    while (trial := planner.next(clock, 1)).look:
        clock += (seconds := trial.training.steps * step_seconds(trial.candidate))
        finish(planner, trial, seconds)
    return trial, clock


def race(planner, workers=2, clock=0.0, until=math.inf, trainings=1):
    """Gives the time at which it ended."""
    workload, running = Workload(EXAMPLES), []
    while clock < until or running:
        while clock < until and len(running) < workers and (trial := planner.next(clock, workers)):
            seconds = trainings * workload.steps(trial.candidate) * step_seconds(trial.candidate)
            heapq.heappush(running, (clock + seconds / trial.shards**0.7, trial.id, trial, seconds))
        if not running:
            break
        clock, _, trial, seconds = heapq.heappop(running)
        finish(planner, trial, seconds)
    return clock


@pytest.mark.parametrize("workers", [1, 2, 8])
@pytest.mark.parametrize("seed", range(3))
def test_many_are_looked_at_and_a_good_one_trains_until_the_deadline(workers, seed):
    planner = racing(f"time=200s seed={seed}")
    assert 170 < race(planner, workers) <= 200

    looks = [trial for trial in planner.trials if trial.look]
    assert len({repr(trial.values) for trial in looks}) >= 8
    assert {trial.status for trial in looks} == {"stopped"}
    assert sum(sum(trial.costs) for trial in looks) < 0.3 * 200 * workers
    winner = max(complete(planner), key=lambda trial: trial.metrics["val_accuracy"])
    assert winner.training.lr == 1e-3
    assert sum(winner.costs) > 100
    assert planner.ending == "the time budget is spent"


def test_the_last_training_gets_the_idle_cores_unless_it_must_equal_fit():
    for precision, shards in (("auto", [2]), ("float32", [1, 1])):
        text = SPACE.replace("256:2048", "1024:2048").replace("[1..3]", "[2..3]")
        planner = racing("time=200s", f"{text[:-1]} precision={precision}", cores=2)
        race(planner)
        assert [trial.shards for trial in complete(planner)] == shards


def test_looks_use_up_a_trial_once_for_each_candidate():
    planner = racing("time=200s trials=3")
    race(planner)
    assert len({repr(trial.values) for trial in planner.trials}) == 3
    assert complete(planner)


@pytest.mark.parametrize("search", ["time=200s strategy=random", "trials=3", "time=10000h"])
def test_there_is_no_look_without_need_or_under_another_strategy(search):
    trial = racing(search).next(0.0, 1)
    assert (trial.look, trial.training.steps) == (0, None)


def test_a_race_that_is_rebuilt_from_its_trials_goes_on_as_before():
    whole, begun = racing("time=200s"), racing("time=200s")
    race(whole, 1)
    clock = race(begun, 1, until=15)
    resumed = racing("time=200s", trials=stored(begun.trials))
    race(resumed, 1, clock)
    assert [t.candidate.key for t in resumed.trials] == [t.candidate.key for t in whole.trials]


def test_more_time_buys_a_longer_training_and_keeps_the_earlier_one():
    first = racing("time=100s")
    clock = race(first, 1)
    extended = racing("time=500s", trials=stored(first.trials))
    assert 450 < race(extended, 1, clock) <= 500
    shorter, longer = complete(extended)
    assert longer.metrics["val_accuracy"] > shorter.metrics["val_accuracy"]


@pytest.mark.parametrize(
    ("schedule", "share", "is_fitted"),
    [
        ("flat_cosine", 0.2, True),
        ("flat_cosine", 0.4, False),
        ("constant", 0.9, True),
        ("cosine", 0.01, False),
    ],
)
def test_a_training_is_stretched_only_while_its_rate_is_flat(schedule, share, is_fitted):
    planner = racing("time=200s", f"{SPACE[:-1]} schedule={schedule}")
    trial, _ = last_training(planner)
    planned, an_epoch = trial.training.steps, math.ceil(EXAMPLES / 128)
    planner.fit_to_the_deadline(trial, Pace(share * planned / an_epoch, an_epoch / planned), 199.0)
    fitted = pytest.approx((share + 1) * planned, rel=0.05)
    assert trial.training.steps == (fitted if is_fitted else planned)


def test_a_leader_that_fails_makes_way_for_the_next():
    planner = racing("time=200s")
    leader, clock = last_training(planner)
    planner.fail(leader, "diverged")
    race(planner, 1, clock + 5)
    [winner] = complete(planner)
    assert winner.values != leader.values


def test_a_resumed_race_does_not_start_its_leader_again():
    planner = racing("time=200s")
    leader, clock = last_training(planner)
    trials = stored(planner.trials)
    for trial in trials:
        trial.timed_earlier = len(trial.costs)
    other = racing("time=200s", trials=trials).next(clock + 5, 2)
    assert other.values != leader.values and other.training.steps


def test_with_folds_the_last_training_still_ends_on_time():
    planner = racing("time=400s folds=3")
    assert 340 < race(planner, 1, trainings=3) <= 400
    assert sum(complete(planner)[0].costs) > 250


def test_a_baseline_is_never_cut():
    spec = nasdsl.parse(DATA + SPACE)
    planner = racing("time=200s", first=[Space(spec, spec.data.signature).resolve({})])
    baseline = planner.next(0.0, 2)
    planner.fit_to_the_deadline(baseline, Pace(0.01, 1000.0), 10.0)
    assert (baseline.look, baseline.training.steps) == (0, None)


def test_a_look_ranks_below_any_longer_training_whatever_its_score():
    planner = racing("time=2000s")
    race(planner, 1)
    [last] = complete(planner)
    last.status, last.curve = "stopped", [{"val_accuracy": 0.0}]
    rungs = [trial.look for trial in rank(planner.trials, [Objective.of("val_accuracy")])]
    assert rungs == [0, *sorted(rungs[1:], reverse=True)] and rungs[1] > 1


def test_with_time_for_many_epochs_a_quick_network_gets_no_longer_look():
    def spread(search):
        planner = racing(search, SPACE.replace("epochs=20", "epochs=2000"))
        race(planner, 1, until=60)
        steps = [trial.training.steps for trial in planner.trials if trial.look == 1]
        return max(steps) / min(steps)

    assert spread("time=50h") < 1.2 < 2 < spread("time=300s")


def test_no_last_training_is_shorter_than_its_look():
    planner = racing("time=200s")
    look = planner.next(0.0, 1)
    finish(planner, look, 5.0)
    assert planner.next(198.0, 1) is None
    assert planner.ending == "the time budget is spent"
