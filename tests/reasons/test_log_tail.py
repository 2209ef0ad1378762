"""The exception that a failure quotes from the driver's last lines."""

import pytest

from airflow_provider_sparkgang.spark.log_tail import last_exception, last_refusal

SHUTDOWN = [
    "26/01/05 03:00:01 INFO SparkContext: Invoking stop() from shutdown hook",
    "26/01/05 03:00:02 ERROR Utils: Uncaught exception in thread shutdown-hook-0",
    "java.lang.InterruptedException: sleep interrupted",
]
PYTHON = ["Traceback (most recent call last):", '  File "/opt/job.py", line 3, in <module>', "    main()"]
ABORTED = "org.apache.spark.SparkException: Job aborted due to stage failure: Task 0 failed 4 times"
PY4J = "py4j.protocol.Py4JJavaError: An error occurred while calling o1.count."


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([*PYTHON, "KeyError: 'day'"], "KeyError: 'day'"),
        ([*PYTHON, SHUTDOWN[0], "sales.BadRow: no price"], "sales.BadRow: no price"),
        ([*PYTHON, "StopIteration"], "StopIteration"),
        (
            [*PYTHON, "OSError: a", "", "During handling, another occurred:", *PYTHON, "ValueError: b"],
            "ValueError: b",
        ),
        (
            [*PYTHON, PY4J, f": {ABORTED}", "\tat A.b(A.scala:1)", "Caused by: java.io.IOException: full"],
            f"{PY4J}\n{ABORTED}\nCaused by: java.io.IOException: full",
        ),
        (
            [f'Exception in thread "main" {ABORTED}', "Caused by: a.B: first", "Caused by: a.C: root"],
            f"{ABORTED}\nCaused by: a.C: root",
        ),
    ],
)
def test_the_jobs_own_exception_wins_over_those_of_the_shutdown(lines, expected):
    assert last_exception([*lines, *SHUTDOWN]) == expected


def test_without_a_trace_the_last_error_is_quoted_and_a_long_line_is_cut():
    assert last_exception(SHUTDOWN[:2]) == "ERROR Utils: Uncaught exception in thread shutdown-hook-0"
    assert last_exception(SHUTDOWN[:1]) == last_exception([]) == ""
    assert len(last_exception([*PYTHON, "KeyError: " + "a." * 500_000])) == 600


def test_only_the_api_servers_refusals_count_as_such():
    words = 'pods "a-exec-1" is forbidden: exceeded quota: q, requested: cpu=1, used: cpu=3, limited: cpu=3'
    assert last_refusal([f"KubernetesClientException: Message: {words}. Received status: Status()"]) == words
    assert last_refusal(["WARN BigQuery: exceeded quota: too many table updates"]) == ""
