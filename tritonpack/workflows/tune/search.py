"""Walk from the default setting to better ones."""

import time
from statistics import median

from tritonpack.workflows.tune.race import FEWEST_ROUNDS, Race
from tritonpack.workflows.tune.setting import Setting, Space, delays_within, round_size
from tritonpack.workflows.tune.trial import Attempt, Trial

_MOST_ROUNDS = 3
_BETTER, _WORSE = 1.02, 0.95
_CLOSE = 0.92
_NOISY, _MOST_NOISE = 0.05, 0.15
_FULL = 0.9
_FEW_INSTANCES = 4


class Search:
    def __init__(
        self, attempt: Attempt, default: Setting, space: Space, budget_ms: float, seconds: float
    ) -> None:
        self._attempt, self._space, self._budget_ms = attempt, space, budget_ms
        self._started, self._seconds = time.monotonic(), seconds
        self.default = self.leader = attempt(default, 1, 0, False)
        self.trials = {default: self.default}
        self.ran_out_of_time = False

    def explore(self) -> None:
        for _ in range(_MOST_ROUNDS):
            before = self.leader
            self._walk_both_ways("instances")
            self._fill_batches()
            self._walk_both_ways("queue_delay_us")
            self._walk_both_ways("max_batch_size")
            if self.leader is before:
                return

    def confirm(self) -> tuple[Trial, Trial]:
        """The default and the choice, measured afresh: the leader may have been lucky, and a rival unlucky."""
        ranked = [one for one in self._contenders() if one is not self.default]
        places = 1
        while places < len(ranked) and self._spent + self._cost_of_confirming(places + 1) < self._seconds:
            places += 1
        race = Race(self._attempt, self.default, ranked[:places], self._budget_ms)
        return race.run(self._started + self._seconds)

    def _contenders(self) -> list[Trial]:
        """The leader, and then the best of those that may be as good."""
        bar = (_CLOSE - 2 * self._noise) * self._throughput(self.leader)
        close = [one for one in self.trials.values() if self._throughput(one) > bar]
        return sorted(close, key=lambda one: (one is self.leader, self._throughput(one)), reverse=True)

    def _walk_both_ways(self, name: str) -> None:
        here, values = getattr(self.leader.setting, name), self._space[name]
        if not self._walk(name, [value for value in values if value > here]):
            self._walk(name, [value for value in reversed(values) if value < here])

    def _walk(self, name: str, values: list[int]) -> bool:
        """Go on along one axis until it is clearly downhill. Returns whether the leader changed."""
        before = self.leader
        for value in values:
            setting = self.leader.setting.model_copy(update={name: value})
            trial = None if self._cannot_matter(setting) else self._challenge(setting)
            if trial and self._is_ahead(self.leader, trial, 1 / (_WORSE - self._noise)):
                break
        return self.leader is not before

    def _fill_batches(self) -> None:
        """Share the items that the budget holds in flight (Little's law) among the instances, with the delay
        that lets each fill its batch. No step along one axis finds that."""
        if len(self._space["queue_delay_us"]) == 1:
            return
        counts, sizes = self._space["instances"], self._space["max_batch_size"]
        before, delay = None, delays_within(self._budget_ms)[-1]
        while before is not self.leader and self._throughput(self.leader):
            before, in_flight = self.leader, self._throughput(self.leader) * self._budget_ms / 1000
            here = counts.index(before.setting.instances)
            as_good = [one.setting.instances for one in self._contenders()]
            for count in dict.fromkeys([*counts[max(0, here - 1) : here + 2], *as_good]):
                size = min(max(sizes[0], round_size(in_flight / count)), sizes[-1])
                self._challenge(Setting(instances=count, max_batch_size=size, queue_delay_us=delay))

    def _challenge(self, setting: Setting) -> Trial | None:
        if setting not in self.trials:
            if self._is_too_many(setting.instances) or self._is_time_to_confirm():
                return None
            clients = (self.leader.point and self.leader.point.concurrency) or 1
            to_beat = _WORSE * self._throughput(self.leader)
            self.trials[setting] = self._attempt(setting, clients, to_beat, False)
        if self._is_ahead(self.trials[setting], self.leader, _BETTER):
            self.leader = self.trials[setting]
        return self.trials[setting]

    def _is_too_many(self, count: int) -> bool:
        """Far more instances than have paid so far, or as many as once failed to load."""
        now = self.leader.setting.instances
        failed = (one.setting.instances for one in self.trials.values() if one.failure)
        return count > max(_FEW_INSTANCES, 2 * now) or any(now < one <= count for one in failed)

    def _cannot_matter(self, setting: Setting) -> bool:
        """What the leader's batches already show about a neighbour."""
        leader, point = self.leader.setting, self.leader.point
        if not (point and point.mean_batch_size and point.meets(self._budget_ms)):
            return False
        if setting.queue_delay_us > leader.queue_delay_us:
            same_instances = setting.instances == leader.instances
            return same_instances and point.mean_batch_size >= _FULL * setting.max_batch_size
        if setting.max_batch_size > leader.max_batch_size:
            return point.mean_batch_size < leader.max_batch_size / 2
        if setting.max_batch_size < leader.max_batch_size:
            return setting.max_batch_size > 2 * point.mean_batch_size
        return False

    def _is_time_to_confirm(self) -> bool:
        """On a noisy machine, half of the time goes to repeats."""
        half, needed = self._seconds / 2, self._spent / len(self.trials) + self._cost_of_confirming(rivals=1)
        reserve = half if self._noise > _NOISY else min(needed, half)
        self.ran_out_of_time |= self._spent + reserve > self._seconds
        return self.ran_out_of_time

    @property
    def _spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def _noise(self) -> float:
        margins = [one.point.margin for one in self.trials.values() if one.point]
        return min(_MOST_NOISE, median(margins or [0]))

    def _cost_of_confirming(self, rivals: int) -> float:
        return (1 + rivals) * FEWEST_ROUNDS * self._spent / len(self.trials)

    def _throughput(self, trial: Trial) -> float:
        return trial.throughput(self._budget_ms)

    def _score(self, trial: Trial) -> tuple[float, float]:
        """Among settings that miss the budget, the one that comes closest is the way on."""
        usable = trial.point and not trial.point.errors and trial.point.p95_ms
        return self._throughput(trial), 1 / usable if usable else 0

    def _is_ahead(self, one: Trial, other: Trial, factor: float) -> bool:
        (ours, our_speed), (theirs, their_speed) = self._score(one), self._score(other)
        return ours > factor * theirs if ours or theirs else our_speed > factor * their_speed
