"""Takes the names of other jobs out of a report, whose reader may not know what other DAGs there are. Pure.

A failure quotes the task's log and the cluster, which both name those who were in the job's way.
"""

import re

from msgspec.structs import replace

from airflow_provider_sparkgang.job.report import Report

#: A job's own error can have the same words, so these count only in the line that quotes its wait.
_LAST_SEEN = re.compile(r"^Last seen: .*", re.MULTILINE)
_IN_A_WAIT = {
    r", behind [^;]*": "",
    r"held by [^;]*": "held by other jobs",
    r"(?<=waiting for ).{1,300}(?=, which is ahead)": "another gang",
    r"(?<=, and ).{1,300}(?= needs its share of the quota)": "another job",
}
_ANYWHERE = {
    r"(?<=gives way to ).{1,300}(?=, which is ahead)": "another gang",
    r"(?<=already used by )pod\(s\) .*": "another pod",
    # YuniKorn's words, and those of older releases of kube-scheduler.
    r"(?<=Preempted by )(\S+ from application .*|\S+/\S+)": "another job",
}


def unnamed(report: Report) -> Report:
    executors = [
        replace(each, explanation=_unnamed(each.explanation)) if each.explanation else each
        for each in report.executors
    ]
    failure = report.failure
    if failure:
        failure = replace(failure, message=_unnamed(failure.message))
    return replace(report, executors=executors, failure=failure)


def _unnamed(text: str) -> str:
    text = _LAST_SEEN.sub(lambda line: _replaced(line[0], _IN_A_WAIT), text)
    return _replaced(text, _ANYWHERE)


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for pattern, replacement in replacements.items():
        text = re.sub(pattern, replacement, text)
    return text
