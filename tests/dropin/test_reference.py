"""The manual names everything that is public."""

import inspect
import re
from pathlib import Path

import pytest

import airflow_provider_sparkgang as package
from airflow_provider_sparkgang.cli.main import main
from airflow_provider_sparkgang.provider_info import OPTIONS
from tests.support.rendering import JOB, hook

DOCS = Path(__file__).parents[2] / "docs"
REFERENCE = (DOCS / "reference.md").read_text()


def section(title):
    return re.search(rf"^## {title}\n(.*?)^## ", REFERENCE, re.DOTALL | re.MULTILINE)[1]


def unnamed(names, text):
    assert names
    spelt = {word for code in re.findall("`([^`]+)`", text) for word in re.findall(r"[\w-]+", code)}
    return sorted(set(names) - spelt - {"self", "kwargs"})


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("SparkGangSubmitOperator", "SparkGangSubmitOperator"),
        ("SparkGangSensor", "SparkGangSensor"),
        ("SparkGangHook", "SparkGangHook"),
        ("Volcano", "Scheduler options"),
        ("YuniKorn", "Scheduler options"),
    ],
)
def test_every_argument_is_named(name, title):
    assert unnamed(inspect.signature(getattr(package, name).__init__).parameters, section(title)) == []


def test_every_class_method_option_and_key_is_named():
    methods = [name for name, value in vars(package.SparkGangHook).items() if inspect.isfunction(value)]
    assert unnamed(package.__all__, REFERENCE) == []
    assert unnamed([name for name in methods if name[0] != "_"], section("SparkGangHook")) == []
    assert unnamed(OPTIONS, section("Configuration")) == []
    assert unnamed(hook().plan(**JOB), section("The command")) == []


@pytest.mark.parametrize("command", ["submit", "why", "sweep"])
def test_every_flag_is_named(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"(?m)(?:^  |, )(--[\w-]+)", capsys.readouterr().out)) - {"--help"}
    assert unnamed(flags, section("The command")) == []
