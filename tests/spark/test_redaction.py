import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_sparkgang.spark import properties
from airflow_provider_sparkgang.spark.redaction import Redactor
from tests.spark.jobs import K, job, objects

SECRET = "s3cr3t:V/alue"


@pytest.mark.parametrize(
    ("conf", "arguments"),
    [
        ({"spark.hadoop.fs.s3a.secret.key": SECRET}, []),
        ({"spark.hadoop.fs.s3a.access.key": SECRET}, []),
        ({"spark.my.apiKey": SECRET}, []),
        ({f"{K}driverEnv.GITHUB_TOKEN": SECRET}, []),
        ({"spark.my.keyfile-dict": SECRET}, []),
        ({"spark.redaction.regex": "none|(?i)PIN", "spark.my.pin": SECRET}, []),
        ({"spark.redaction.string.regex": r"s3cr[\p{Digit}]t\S+", "spark.a": f"is {SECRET}"}, []),
        ({"spark.driver.extraJavaOptions": f"-Da=b -Ddb.password={SECRET} -Dc=d"}, []),
        ({"spark.url": f"jdbc:postgresql://db/a?user=me&password={SECRET}&ssl=true"}, []),
        ({"spark.url": "postgresql://me:s3cr3t%3AV%2Falue@db/a"}, []),
        ({"spark.json": json.dumps({"user": "me", "password": SECRET})}, []),
        ({}, ["--user", "me", "--password", SECRET]),
        ({}, [f"--db-password={SECRET}"]),
    ],
)
def test_a_secret_is_found_and_hidden(conf, arguments):
    redact = Redactor.of(conf, arguments, extra_names=["keyfile_dict"])
    assert SECRET in redact.values
    assert redact(f"user me sent {SECRET} twice") == "user me sent *** twice"
    assert SECRET not in repr(redact)


def test_references_and_commonplace_values_leave_a_log_legible():
    conf = {
        f"{K}driver.secrets.creds": "/etc/creds",
        f"{K}driver.secretKeyRef.PASSWORD": "creds:password",
        f"{K}container.image.pullSecrets": "registry",
        "spark.my.token.enabled": "true",
        "spark.app.name": "token-count",
        "spark.pin.secret": "123",
    }
    line = 'token-count: secret "registry" not found at /etc/creds (creds:password), true for 123 tokens=5'
    assert Redactor.of(conf)(line) == line
    assert Redactor.of(conf)("spark.pin.secret=123") == "spark.pin.secret=***"


def test_secrets_that_the_job_never_named_are_hidden_by_their_surroundings():
    assert Redactor.of({})("s3://me:p@ss@host/a?X-Token=abc&b=c") == "s3://me:***@host/a?X-Token=***&b=c"


def test_each_line_of_a_key_is_hidden():
    redact = Redactor.of({"spark.private.key": "first-line-of-key\nsecond-line-of-key\n"})
    assert redact("got second-line-of-key") == "got ***"


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(exclude_categories=["Cs"]), max_size=30))
def test_a_secret_is_hidden_however_it_is_escaped(middle):
    secret = f"QQ{middle}ZZ"
    redact = Redactor.of({"spark.secret": secret})
    for written in (secret, json.dumps([secret]), repr([secret]), properties.dump({"a": secret})):
        assert "QQ" not in redact(written)
        assert "ZZ" not in redact(written)


def test_no_secret_is_left_in_the_drivers_manifests(tmp_path):
    (tmp_path / "job.py").write_text("LEAK")
    (tmp_path / "hadoop").mkdir()
    (tmp_path / "hadoop/core-site.xml").write_text("<name>fs.s3a.secret.key</name>\n<value>LEAK</value>")
    template = {"spec": {"containers": [{"env": [{"name": "API_KEY", "value": "LEAK-template"}]}]}}
    built = job(
        {
            "spark.a.secret": "LEAK=é",
            "spark.pin.secret": "§1",
            f"{K}authenticate.driver.oauthToken": "LEAK-token",
        },
        application="job.py",
        application_args=["--password", "§2", "--day", "monday"],
        env_vars={"DB_PASSWORD": "§3"},
        driver_pod_template=template,
        executor_pod_template=template,
        base=tmp_path,
        environ={"HADOOP_CONF_DIR": str(tmp_path / "hadoop")},
    )
    made = objects(built)
    manifests = [made.pod, *made.dependents]
    shown = json.dumps(Redactor.of(built.conf, built.arguments).manifest(manifests), ensure_ascii=False)
    for secret in ("LEAK", "§", base64.b64encode(b"LEA").decode()):
        assert secret in json.dumps(manifests, ensure_ascii=False)
        assert secret not in shown
    assert "monday" in shown
    assert "kubernetes-credentials" in shown
    assert "LEAK-template" in Redactor.of({}, templates=built.templates.values()).values
