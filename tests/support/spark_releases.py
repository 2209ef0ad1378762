"""The Spark releases whose real spark-submit the tests run."""

import os
import sys
from pathlib import Path

import pytest

from airflow_provider_sparkgang.sandbox import programs

#: `make test` and `make bench` install it there, since one environment holds only one pyspark.
SPARK_3 = Path(sys.prefix, "spark-3.5/pyspark")


def homes():
    return {"3": SPARK_3, "4": programs.spark_home()}


def installed(path):
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{path} is missing; `make test` installs it")
    return path


def home(major):
    assert programs.spark_version(installed(homes()[major])).startswith(f"{major}.")
    return homes()[major]


def environment(home):
    java = programs.java(print).parents[1]
    return {"SPARK_HOME": str(home), "JAVA_HOME": str(java), "SPARK_LOCAL_IP": "127.0.0.1"}
