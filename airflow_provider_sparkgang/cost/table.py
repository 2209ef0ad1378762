"""The answer of ``cost``, for people."""

from collections.abc import Mapping, Sequence
from typing import Any

_ROWS = 20
_OF_A_DAY = {
    "CORE-HOURS": "core_hours",
    "CORES UNUSED": "unused_core_share",
    "GIB-HOURS": "gib_hours",
    "GIB UNUSED": "unused_memory_share",
}
_OF_THE_PERIOD = _OF_A_DAY | {
    "CORE TREND": "core_trend",
    "GIB TREND": "memory_trend",
    "TRIES": "tries",
    "NO REPORT": "tries_without_report",
}


def text(answer: Mapping[str, Any]) -> str:
    since = f"{answer['since'][:16].replace('T', ' ')} UTC"
    if not answer["tasks"]:
        return f"No Spark task has ended since {since}."
    dags = [(row["dag_id"], row) for row in answer["dags"]]
    tasks = [(f"{row['dag_id']}.{row['task_id']}", row) for row in answer["tasks"]]
    parts = [
        f"What Spark tasks have requested since {since}. A trend compares that with as long a time before.",
        _table("DAG", _OF_THE_PERIOD, [*dags[:_ROWS], ("(all)", answer["total"])]),
        _table("TASK", _OF_THE_PERIOD, tasks[:_ROWS]),
        _table("DAY", _OF_A_DAY, [(row["day"], row) for row in answer["days"]]),
        "\n".join(_notes(answer)),
    ]
    return "\n\n".join(filter(None, parts))


def _notes(answer: Mapping[str, Any]) -> list[str]:
    notes, total = [], answer["total"]
    if len(answer["tasks"]) > _ROWS:
        notes.append(
            f"A table has at most the {_ROWS} largest. --json has all {len(answer['tasks']):,} tasks."
        )
    return notes + not_counted(
        tries=total["tries"],
        without_report=total["tries_without_report"],
        of_unknown_length=answer["tries_of_unknown_length"],
        counts_earlier_tries=answer["counts_earlier_tries"],
    )


def not_counted(
    *, tries: int, without_report: int, of_unknown_length: int, counts_earlier_tries: bool
) -> list[str]:
    """Returns a sentence for each kind of try that the sums lack."""
    notes = []
    if without_report:
        notes.append(
            f"Not counted: {without_report:,} of {tries:,} tries with no report, as after a mark, a clear or "
            "a kill, or with a custom XCom backend."
        )
    if of_unknown_length:
        notes.append(
            f"Not counted: {of_unknown_length:,} of {tries:,} tries that did not see how long their job ran, "
            "as with wait_for_completion=False."
        )
    if not counts_earlier_tries:
        notes.append(
            "Only the latest try of each task counts, since Airflow keeps the others only from 3.4 on."
        )
    return notes


def _table(
    title: str, columns: Mapping[str, str], named_rows: Sequence[tuple[str, Mapping[str, Any]]]
) -> str:
    if not named_rows:
        return ""
    rows = [[title, *columns]]
    rows += [[name, *(_cell(key, row[key]) for key in columns.values())] for name, row in named_rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def _cell(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    if key.endswith("_trend"):
        return f"{value:+,.0%}"
    if key.endswith("_share"):
        return f"{value:.0%}"
    return f"{value:,.2f}" if key.endswith("_hours") else f"{value:,}"
