"""A function as a job's application. Its script runs here in a Python that can import nothing of ours."""

import dataclasses
import functools
import os
import runpy
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from statistics import mean as max  # noqa: A004
from uuid import UUID

import pendulum
import pytest

from airflow_provider_sparkgang.job import result_file, returned
from airflow_provider_sparkgang.job.arguments import MAX_BYTES, within_the_limit
from airflow_provider_sparkgang.job.function import Function
from airflow_provider_sparkgang.spark import log_tail
from tests.spark.jobs import failure

LIMIT = 3


def application(function, *args, context=None, **kwargs):
    checked = Function.of(function)
    return checked.application(checked.arguments(args, kwargs, context or {}))


@pytest.fixture
def run(tmp_path):
    def run(function, *args, **kwargs):
        (tmp_path / "job.py").write_bytes(application(function, *args, **kwargs)[0].content)
        env = {"SPARKGANG_RESULT": str(tmp_path / "result"), "SPARKGANG_RESULT_BYTES": "5000"}
        done = subprocess.run(
            [sys.executable, "-IS", tmp_path / "job.py"], env=env, capture_output=True, text=True
        )
        if done.returncode:
            return done.stderr
        found = result_file.parse_whole((tmp_path / "result").read_text())
        returned.check(found, function.__name__)
        return returned.for_xcom(found, keeps_decimals=True)

    return run


def test_arguments_stay_data(run):
    def echo(first, /, second, *rest, named, **others):
        return [first, second, rest, named, others]

    texts = ["'''\"\"\"); import os; os._exit(3) #", "\\n\n\r\1\u2028 $(HOME) {{ ds }} 売上 \U0001f600"]

    returned = run(echo, *texts, (1, 2.5), None, named={"a": [True]}, first="other")

    assert returned == [*texts, [[1, 2.5], None], {"a": [True]}, {"first": "other"}]


def test_defaults_annotations_and_text_mean_what_they_do_in_the_file(run):
    def job(day: date, pair=(1, 2), limit=LIMIT + 1, *, run_id=None, ds=None) -> date:
        from dataclasses import dataclass

        @dataclass
        class Row:
            size: int = 1
            double = size * 2

        def factorial(n):
            return n * factorial(n - 1) if n else 1

        unused: date = None  # noqa: F841
        text = """a
  # b
        c"""
        return [day, repr(pair), limit, run_id, ds, Row().double, factorial(4), text, __name__]

    returned = run(job, "monday", context={"run_id": "manual", "day": "ignored"})

    assert returned == ["monday", "(1, 2)", 4, "manual", None, 2, 24, "a\n  # b\n        c", "__main__"]


def test_a_traceback_shows_the_files_name_line_and_text(run):
    @(lambda function: function)
    def job(
        rows,
    ):
        # A comment keeps its line.
        return rows["customer"]

    lines = run(job, {}).splitlines()

    assert lines[1] == f'  File "{__file__}", line {job.__code__.co_firstlineno + 5}, in job'
    assert (lines[2].strip(), lines[-1]) == ('return rows["customer"]', "KeyError: 'customer'")
    assert lines[1].strip() in log_tail.last_exception(lines)


@pytest.mark.parametrize(
    ("encoding", "newline", "head"),
    [("utf-8-sig", "\r\n", ""), ("latin-1", "\n", "# coding: latin-1\n"), ("utf-8", "\r", "\f\n")],
)
def test_a_file_of_another_editor_gives_the_same(run, tmp_path, encoding, newline, head):
    source = (
        f"{head}from __future__ import annotations\nif True:\n\tdef job(n):\n\t\tdef f(x: Missing): ...\n"
    )
    (tmp_path / "dag.py").write_text(
        f"{source}\t\treturn 'größe' if n else job(1)", encoding, newline=newline
    )

    assert run(runpy.run_path(str(tmp_path / "dag.py"))["job"], 0) == "größe"


def returning(expression):
    import datetime  # noqa: F401
    import decimal  # noqa: F401
    import sys  # noqa: F401

    return eval(expression)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("None", None),
        ("sys.exit(0)", None),
        ("{'__sparkgang__': {'error': 'mine'}}", {"__sparkgang__": {"error": "mine"}}),
        ("['é' * 2498]", ["é" * 2498]),
        ("[{'__sparkgang__': {'date': '2026-01-31'}}]", [{"__sparkgang__": {"date": "2026-01-31"}}]),
        ("{datetime.date(2026, 1, 31): 1, 2: 2, None: 3}", {"2026-01-31": 1, "2": 2, "null": 3}),
        ("chr(0xFFFD)", "\ufffd"),
        ("datetime.datetime.max", "9999-12-31T23:59:59.999999"),
        ("decimal.Decimal(2**64)", "18446744073709551616"),
    ],
)
def test_any_json_comes_back(run, expression, value):
    assert run(returning, expression) == value


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("{'key': {1}}", "it has a part that is a set"),
        ("float('nan')", "it is nan"),
        ("{1: 1, '1': 2}", "it has the name '1' twice"),
        ("chr(0xD800)", "not valid Unicode"),
        ("chr(0)", "it has a NUL character"),
        ("['é' * 2498, 1]", "5,002 bytes as JSON, and a result holds only 5,000"),
    ],
)
def test_a_value_that_cannot_be_delivered_is_reported_by_a_driver_that_succeeds(run, expression, why):
    assert why in failure(run, returning, expression)


def test_only_a_function_that_returns_something_needs_a_result():
    def writes():
        def inner():
            return 1

        if inner():
            return

    assert not Function.of(writes).returns_a_value
    assert Function.of(returning).returns_a_value
    assert "left no result" in failure(returned.check, result_file.JobResult("none"), "job")


def test_decimals_dates_and_the_like_go_both_ways(run):
    def job(exact, as_text, data_interval_start=None):
        return exact, as_text, data_interval_start, [type(each).__name__ for each in exact + as_text]

    exact = [Decimal("0.12345678901234567890"), date(2026, 1, 31), datetime(2026, 1, 31, 1, 2, 3, 4)]
    exact += [timedelta(days=-400, microseconds=1), UUID(int=7)]
    start = pendulum.datetime(2026, 1, 31, 6, tz="Asia/Kolkata")

    assert run(job, exact, [time(1, 2), b"\xff"], context={"data_interval_start": start}) == [
        exact,
        ["01:02:00", "/w=="],
        datetime(2026, 1, 31, 0, 30, tzinfo=UTC),
        ["Decimal", "date", "datetime", "timedelta", "UUID", "time", "bytes"],
    ]
    assert run(job, [pendulum.duration(weeks=1, hours=-1)], [])[0] == [timedelta(days=7, hours=-1)]


def test_the_limit_on_arguments_counts_their_bytes_and_not_their_escapes():
    def job(text): ...

    assert Function.of(job).application({"text": "é" * 250_000})
    assert "540,012 bytes" in failure(Function.of(job).application, {"text": "é" * 270_000})


def test_only_the_start_of_arguments_that_are_too_large_is_searched_for_secrets():
    small = {"day": "monday", "rows": [1, {"a": None}]}

    kept = within_the_limit({"urls": ["x" * 1024] * 5000, "text": "x" * 2**20, **small})

    assert kept == {"urls": ["x" * 1024] * 513, "text": "x" * 2**19, **small}


def test_names_from_outside_are_refused_together():
    local = 1

    def job():
        class Row:
            size = LIMIT

        return [os.sep for _ in range(local)], max([1]), lambda: spark.stop(), min  # noqa: F821

    def counts():
        nonlocal local
        local += 1

    def adds():
        global LIMIT
        LIMIT += 1

    said = failure(application, job)

    assert "job uses LIMIT, local, max, os, spark from outside itself" in said
    assert f"{__file__}, line {job.__code__.co_firstlineno}" in said
    assert "A parameter named spark" in said
    assert "uses local from" in failure(application, counts)
    assert "uses LIMIT from" in failure(application, adds)


def yields():
    yield 1


async def awaits(): ...


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (yields, "a generator"),
        (awaits, "is async"),
        (lambda: 1, "not as a lambda"),
        (eval("lambda: 1"), "cannot be found"),
        (functools.wraps(returning)(lambda: 1), "has a decorator below"),
    ],
)
def test_what_is_no_plain_function_is_refused(function, problem):
    assert problem in failure(application, function)


def endless():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"days": [1, 1j]}, "the argument expression['days'][1] is a complex"),
        ({1: "a"}, "has a key that is not text"),
        ("\ud800", "not valid Unicode"),
        ({1}, "is a set"),
        (float("inf"), "is inf"),
        (dataclasses.MISSING, "is a _MISSING_TYPE"),
        (endless(), "nested over 64 levels"),
        ("x" * MAX_BYTES, "the limit is 524,288 bytes"),
    ],
    ids=range(8),
)
def test_an_argument_that_is_not_json_is_refused_by_its_place(value, problem):
    assert problem in failure(application, returning, value)


def test_a_missing_value_and_a_default_that_is_not_json_are_refused():
    def job(ds, since=dataclasses.MISSING): ...

    assert "gets no value for ds" in failure(application, job)
    assert "Airflow's ds is a set" in failure(application, job, context={"ds": {1}})
    assert "the default of since is a _MISSING_TYPE" in failure(application, job, "monday")


def test_the_digest_follows_the_call_and_the_code_but_not_the_lines():
    def job(n):
        return n + 1

    first = application(job, 1)[1]

    def job(n):
        # moved, and with a comment
        return n + 1

    assert application(job, n=1)[1] == first != application(job, 2)[1]

    def job(n):
        return n + 2

    assert application(job, 1)[1] != first


def test_the_digest_of_a_call_with_plain_json_is_that_of_release_0_2():
    def job(spark, day, options):
        return day

    assert application(job, None, "é", {"a": (1, 2.5, None)})[1] == "884771e23af14a442ab5976dcff970ff"
