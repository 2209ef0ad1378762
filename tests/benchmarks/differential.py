"""Native submission against the real spark-submit: 40 seeded jobs, half on Spark 3.5 and half on Spark 4.

python -m tests.benchmarks.differential [SEED ...]
"""

import os
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from airflow_provider_sparkgang.sandbox import Sandbox, programs
from tests.support import spark_releases
from tests.support.differential import difference

JOBS = 40


def main(seeds=range(JOBS)):
    """Whether every job matched. Without both releases, nothing is shown, and the answer is no."""
    homes = spark_releases.homes()
    if not homes["3"].exists():
        print("Spark 3.5 is missing; `make bench` installs it.")
        return False
    running, matched = os.environ.get("SPARKGANG_SANDBOX"), 0
    with nullcontext(Sandbox.attach(running)) if running else Sandbox(schedulers=()) as sandbox:
        for seed in seeds:
            home = homes["34"[seed % 2]]
            with tempfile.TemporaryDirectory() as folder:
                found = difference(sandbox, home, seed, Path(folder))
            matched += not found
            print(f"seed {seed}, Spark {programs.spark_version(home)}: {found or 'equal'}", flush=True)
    print(f"{matched} of {len(seeds)} jobs have the same objects under both submitters.")
    return matched == len(seeds)


if __name__ == "__main__":
    sys.exit(not main([*map(int, sys.argv[1:])] or range(JOBS)))
