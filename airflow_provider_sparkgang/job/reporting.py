"""Makes a try's report from what its watch has measured, and the lines about usage for the log. Pure."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

from airflow_provider_sparkgang.common.formatting import count, duration
from airflow_provider_sparkgang.common.resources import GIB, MIB
from airflow_provider_sparkgang.job import advice, codec, slowness
from airflow_provider_sparkgang.job.advice import gibibytes
from airflow_provider_sparkgang.job.report import Executor, Memory, SharedGang, Stage, Timeline, Usage
from airflow_provider_sparkgang.job.state import (
    Ending,
    Succeeded,
    WaitForWork,
    WorkUsage,
)
from airflow_provider_sparkgang.job.usage import Executors, Measured, Peak, Size, Stages

#: For so long Spark waits by default for more executors, before it starts with those that it has.
_REGISTRATION_SECONDS = 30
#: A shorter stage is in the report, but not in the log.
_SLOW_STAGE_SECONDS = 1


def usage(ending: Ending) -> Usage | None:
    """Returns None if nobody asked for it, if Spark never started, or if the job runs on without the task."""
    measured, moments = _measured(ending), _moments(ending)
    if not (ending.state.measures_usage and "started" in moments) or is_detached(ending):
        return None
    if ending.state.is_shared:
        return _of_shared_task(ending.work_usage, moments)
    if measured is None:
        return Usage(not_measured=["usage, because the triggerer sent no measurements"])
    samples, executors, settings = measured.samples, measured.executors, measured.settings
    lost = core_seconds = memory_seconds = busy_share = None
    if executors:
        lost = _lost(executors)
        core_seconds, memory_seconds = _requested(measured, executors, moments["started"])
    # The first minutes of a job say nothing of how busy its executors were later.
    if samples.busy_share is not None and advice.covers_the_end(measured):
        busy_share = round(samples.busy_share, 3)
    to_first_task, working = _parts_of_running(moments, measured.submitted + measured.until)
    return Usage(
        driver=_memory(samples.driver, measured.driver_memory_limit, settings.driver),
        executor=_memory(samples.executor, executors.memory_limit if executors else 0, settings.executor),
        core_seconds=core_seconds,
        memory_seconds=memory_seconds,
        busy_share=busy_share,
        seconds_to_first_task=to_first_task,
        seconds_working=working,
        stages=_stages(measured.stages),
        executors_lost=lost,
        advice=_advice(measured, moments, has_succeeded=isinstance(ending, Succeeded)),
        not_measured=_not_measured(measured),
    )


def _of_shared_task(used: WorkUsage | None, moments: Mapping[str, float]) -> Usage:
    """The gang's pods serve many tasks, so this counts only the task's own process and Spark tasks."""
    if used is None:
        return Usage(not_measured=["usage, because the shared driver wrote none for this task"])
    to_first_task, working = _parts_of_running(moments, moments["ended"])
    return Usage(
        driver=Memory(used.peak_bytes or None),
        core_seconds=round(used.task_seconds, 1),
        seconds_to_first_task=to_first_task,
        seconds_working=working,
        stages=_stages(used.stages),
        advice=slowness.causes(used.stages or Stages(), working or 0) or None,
    )


def shared_gang(ending: Ending) -> SharedGang | None:
    wait = ending.state.wait
    if not ending.state.is_shared:
        return None
    started = ending.moments.get("gang_started")
    return SharedGang(
        started=None if started is None else round(started, 1),
        idle_timeout=wait.idle_timeout if isinstance(wait, WaitForWork) else 0,
        ended_drivers=list(ending.ended_gangs),
    )


def _parts_of_running(moments: Mapping[str, float], end: float) -> tuple[float | None, float | None]:
    """Returns the seconds until Spark's first task, and those from then on."""
    if "first_task" not in moments:
        return None, None
    began = min(began_working(moments), end)
    first_task = min(max(moments["first_task"], began), end)
    return round(first_task - began, 1), round(end - first_task, 1)


def _stages(stages: Stages | None) -> list[Stage] | None:
    if stages is None:
        return None
    return [
        Stage(
            name=each.name,
            seconds=each.seconds,
            tasks=each.tasks,
            longest_task=each.longest_task,
            median_task=each.median_task,
            spilled=max(0, each.spilled),
            has_ended=each.running_tasks <= 0,
        )
        for each in stages.slowest
    ]


def _advice(measured: Measured, moments: Mapping[str, float], *, has_succeeded: bool) -> list[str] | None:
    """Returns None if there is nothing to say, and too little is known to say that the sizes are right."""
    stages, executors = measured.stages or Stages(), measured.executors
    to_first_task, working = _parts_of_running(moments, measured.submitted + measured.until)
    causes = slowness.causes(stages, working or 0)
    lines = list(causes)
    if has_succeeded and measured.settings.could_share and to_first_task is not None and working is not None:
        pods_seconds = max(0, began_working(moments) - moments.get("bound", moments["started"]))
        lines += slowness.slow_start(pods_seconds, to_first_task, working)
    if executors is None or not advice.has_enough_samples(measured):
        return lines or None

    # Spark spills to stay below its limit, and a skewed task may be the next to. A low peak proves nothing.
    needs_its_memory = stages.spilled > 0 or bool(slowness.skew(stages, working or 0))
    may_shrink = has_succeeded and not needs_its_memory and "out_of_memory" not in _lost(executors)
    at_once = _most_at_once(executors)
    lines += advice.advise(measured, at_once, may_shrink=may_shrink)
    if may_shrink and not causes:  # each of which leaves executors idle, and has its own remedy
        lines += advice.for_idle_executors(measured, at_once)
    return lines


def began_working(moments: Mapping[str, float]) -> float:
    """Returns when a started job got its whole gang, or its first executor if the rest came too late."""
    able = moments.get("able", moments.get("whole", moments["started"]))
    whole = moments.get("whole", math.inf)
    return whole if whole - able <= _REGISTRATION_SECONDS else able


def is_detached(result: Ending) -> bool:
    return isinstance(result, Succeeded) and result.is_detached


def timeline(ending: Ending, now: float) -> Timeline:
    measured, moments = _measured(ending), _moments(ending)
    rounded = {name: round(at, 1) for name, at in moments.items()}
    return Timeline(
        began=round(ending.state.began, 1),
        submitted=round(measured.submitted, 1) if measured else None,
        scheduled=rounded.get("bound"),
        started=rounded.get("started"),
        gang_complete=rounded.get("whole"),
        first_task=rounded.get("first_task"),
        ended=rounded.get("ended"),
        reported=round(now, 1),
    )


def executors(ending: Ending) -> tuple[list[Executor], int]:
    """Returns the executors that are listed, and the number of those that are left out."""
    measured = _measured(ending)
    if measured is None or measured.executors is None:
        return [], 0
    listed = [
        Executor(
            id=each.id,
            started=round(measured.submitted + each.started),
            ended=None if each.ended is None else round(measured.submitted + each.ended),
            lost=each.lost,
            explanation=measured.explanations.get(str(each.id)),
        )
        for each in measured.executors.listed
    ]
    return listed, measured.executors.omitted


def waited_for(ending: Ending) -> str | None:
    measured = _measured(ending)
    return measured.waited_for or None if measured else None


def summary(used: Usage) -> list[str]:
    # Only a task of a shared gang has no pod of its own.
    lines = _lines_of_pods(used) if used.driver.memory_limit else _lines_of_shared_task(used)
    if used.seconds_to_first_task is not None and used.seconds_working is not None:
        lines.append(
            f"running was {duration(used.seconds_to_first_task)} until Spark's first task, "
            f"and then {duration(used.seconds_working)} of work"
        )
    lines += [_stage_line(stage) for stage in used.stages or () if stage.seconds >= _SLOW_STAGE_SECONDS]
    lines += [f"advice: {each}" for each in used.advice or ()]
    lines += [f"not measured: {each}" for each in used.not_measured]
    return lines


def _lines_of_pods(used: Usage) -> list[str]:
    lines, of_executors = [], []
    if used.executor.peak_memory:
        of_executors.append(_peak(used.executor))
    if used.busy_share is not None:
        of_executors.append(f"were busy {used.busy_share:.0%} of the time")
    requested = "" if used.core_seconds is None else core_time(used.core_seconds)
    if used.memory_seconds is not None:
        requested += f" and {_amount_of_time(used.memory_seconds, 'GiB')}"
    if of_executors:
        lines.append("; ".join(filter(None, [f"executors {', and '.join(of_executors)}", requested])))
    elif requested:
        lines.append(f"used {requested}")
    if used.driver.peak_memory:
        lines.append(f"the driver {_peak(used.driver)}")
    if lost := Counter(used.executors_lost or {}):
        reasons = ", ".join(f"{number} {reason.replace('_', ' ')}" for reason, number in lost.most_common())
        lines.append(f"lost {count(lost.total(), 'executor')}: {reasons}")
    return lines


def _lines_of_shared_task(used: Usage) -> list[str]:
    parts = []
    if used.core_seconds:
        parts.append(f"Spark tasks used {core_time(used.core_seconds)}")
    if used.driver.peak_memory:
        parts.append(f"process peaked at {slowness.size(used.driver.peak_memory)}")
    return [f"the task's {', and its '.join(parts)}"] if parts else []


def _stage_line(stage: Stage) -> str:
    verb = "took" if stage.has_ended else "was last seen after"
    parts = [f"{stage.name} {verb} {slowness.seconds(stage.seconds)}: {count(stage.tasks, 'task')}"]
    if stage.tasks > 1 and stage.median_task is not None and stage.longest_task is not None:
        parts.append(f"median {slowness.seconds(stage.median_task)}")
        parts.append(f"longest {slowness.seconds(stage.longest_task)}")
    if stage.spilled:
        parts.append(f"{slowness.size(stage.spilled)} spilled")
    return ", ".join(parts)


def _peak(memory: Memory) -> str:
    assert memory.peak_memory
    limit = f" of {gibibytes(memory.memory_limit)}" if memory.memory_limit else ""
    return f"peaked at {gibibytes(memory.peak_memory)}{limit}"


def _measured(ending: Ending) -> Measured | None:
    return codec.loads(Measured, ending.measured)


def _moments(ending: Ending) -> dict[str, float]:
    """An event after a timeout has none of its own."""
    measured = _measured(ending)
    return {**(measured.moments if measured else {}), **ending.moments}


def _memory(peak: Peak, limit: int, size: Size | None) -> Memory:
    if size is None:
        return Memory(peak.total or None, limit or None)
    return Memory(peak.total or None, limit or size.limit, size.heap, size.overhead)


def _lost(executors: Executors) -> dict[str, int]:
    return dict(
        Counter(each.lost for each in executors.listed if each.lost) + Counter(executors.omitted_lost)
    )


def _requested(measured: Measured, executors: Executors, started: float) -> tuple[float, float]:
    """Returns the core-seconds and the GiB-seconds of all pods."""
    until, limit = measured.until, executors.memory_limit
    driver_seconds = max(0, measured.submitted + until - started)
    driver_memory = measured.driver_mebibytes * MIB or measured.driver_memory_limit
    cores = measured.driver_millicores / 1000 * driver_seconds + executors.omitted_core_seconds
    cores += sum(each.core_seconds(until) for each in executors.listed)
    memory = driver_memory / GIB * driver_seconds + executors.omitted_memory_seconds
    memory += sum(each.memory_seconds(until, limit) for each in executors.listed)
    return round(cores, 1), round(memory, 1)


def _most_at_once(executors: Executors) -> int:
    """Of those that are listed, so what it would free is never overstated."""
    changes = [(each.started, 1) for each in executors.listed]
    changes += [(each.ended, -1) for each in executors.listed if each.ended is not None]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _not_measured(measured: Measured) -> list[str]:
    samples, missing = measured.samples, []
    if measured.executors is None:
        what = "core time and lost executors" if samples.count else "usage"
        return [f"{what}, because the job had ended before Airflow could watch it"]
    if not samples.count:
        why = measured.problem or "the job ended before its driver was asked"
        why = why if measured.settings.ui_port else "the job's Spark UI is off, or has no fixed port"
        missing.append(f"peak memory and busy time, because {why}")
    elif who := _without_peak(measured):
        has_none = not (samples.driver.total or samples.executor.total)
        needs = "; for those the image needs getconf, and with Spark 3 also pgrep" if has_none else ""
        missing.append(f"peak memory of {who}, because Spark had reported no process tree metrics{needs}")
    if samples.count and not advice.covers_the_end(measured):
        why = measured.problem or "Airflow did not ask the driver in that time"
        missing.append(f"the job's last {duration(measured.until - samples.last_at)}, because {why}")
    if measured.executors.has_gaps and not measured.settings.is_driver_alone:
        missing.append("executors that ended while Airflow was not watching, so core time is an estimate")
    if "ended" not in measured.moments:
        return missing
    if samples.count and measured.stages is None:
        missing.append("stages, because the driver did not list them")
    could_be_sampled = samples.count or (measured.settings.ui_port and not measured.problem)
    if could_be_sampled and advice.is_too_short(measured) and not advice.has_enough_samples(measured):
        missing.append("the best sizes, because the job was too short for advice, which takes over a minute")
    return missing


def _without_peak(measured: Measured) -> str:
    """Returns the pods whose peak memory is not known."""
    samples = measured.samples
    lacks_executors = not (samples.executor.total or measured.settings.is_driver_alone)
    if not samples.driver.total:
        return "any pod" if lacks_executors else "the driver"
    return "the executors" if lacks_executors else ""


def core_time(seconds: float) -> str:
    return _amount_of_time(seconds, "core")


def _amount_of_time(seconds: float, resource: str) -> str:
    unit, size = ("hour", 3600) if seconds >= 3600 else ("minute", 60) if seconds >= 60 else ("second", 1)
    amount = round(seconds / size, 1 if seconds < 10 * size else None)
    return f"{amount:,.10g} {resource}-{unit}{'' if amount == 1 else 's'}"
