"""The operations on schedules, and their firing. The daemon chooses the moment, so the model is told."""

from tests.model.agreement import page, refuse
from tests.model.operations import Operations
from tests.model.schedule import DEFAULT_TERMS, TOO_LATE_MS, Schedule


class Scheduling(Operations):
    def _schedule(self, queue, name):
        return self._read(queue).schedules.get(name) or refuse("not_found")

    def op_schedule(self, reply, queue, name, origin=None, **terms):
        schedule = self._made(queue).schedules.setdefault(name, Schedule({}))
        schedule.set_terms(DEFAULT_TERMS | terms, self.wall, **(origin or {}))
        upcoming = schedule.upcoming(self.wall, 5)
        return {"next_at_ms": upcoming[0], "upcoming": upcoming}

    def op_unschedule(self, reply, queue, name):
        return {"removed": self._read(queue).schedules.pop(name, None) is not None}

    def op_trigger(self, reply, queue, name):
        return self._put_for(reply, queue, name, self.wall)

    def op_pause_schedule(self, reply, queue, name, paused):
        schedule = self._schedule(queue, name)
        if schedule.paused and not paused:
            self._skip(queue, schedule, len(schedule.pass_times(self.wall)))
        schedule.paused = paused
        return {"next_at_ms": schedule.upcoming(self.wall, 1)[0]}

    def op_schedules(self, reply, queue=None, prefix="", bodies=True, max=100):
        entries = [
            {"queue": its_queue, "name": name, **schedule.shown(self.wall, bodies)}
            for its_queue in sorted(self.queues)
            for name, schedule in sorted(self.queues[its_queue].schedules.items())
            if queue in (None, its_queue) and name.startswith(prefix)
        ]
        return page("schedules", entries, max, reply)

    def _put_for(self, reply, queue, name, time):
        schedule = self._schedule(queue, name)
        result = self._put(reply, queue, schedule=name, stands_for=time, **schedule.message())
        schedule.last_at_ms, (schedule.last_id,) = max(time, schedule.last_at_ms or 0), result["ids"]
        return result

    def _skip(self, queue, schedule, count):
        schedule.skipped_total += count
        self.queues[queue].schedule_skipped_total += count

    def _ready_to_fire(self, queue):
        """The names of those that are due and have room, in their order."""
        due = sorted((it.next_at_ms, name) for name, it in queue.schedules.items() if it.is_due(self.wall))
        return [name for _, name in due if queue.has_room([queue.schedules[name].terms["body"]])]

    def next_to_fire(self):
        """By queue, the name of its first."""
        return {name: ready[0] for name, it in self.queues.items() if (ready := self._ready_to_fire(it))}

    def op_fire(self, reply, queue, name, in_any_order=False):
        """No request: the daemon has come to this schedule. The `ids` are empty if it is skipped."""
        ready = self._ready_to_fire(self._read(queue))
        assert name in ready[: None if in_any_order else 1], f"{name} of {queue} fired, in place of {ready}"
        schedule = self._schedule(queue, name)
        *earlier, latest = schedule.pass_times(self.wall)
        last = schedule.last_id and self.queues[queue].find(id=schedule.last_id)
        is_late = schedule.terms["missed"] == "skip" and self.wall - latest > TOO_LATE_MS
        overlaps = schedule.terms["overlap"] == "skip" and last and last.state not in ("dead", "done")
        if is_late or overlaps:
            self._skip(queue, schedule, len(earlier) + 1)
            return {"ids": []}
        self._skip(queue, schedule, len(earlier))
        return self._put_for(reply, queue, name, latest)
