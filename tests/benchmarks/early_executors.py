"""Early executors: whether a crowd of gangs starts whole, and how soon Spark's first task begins."""

import asyncio
import json
import os
import re
import subprocess
import time

from airflow_provider_sparkgang.job.state import Succeeded
from airflow_provider_sparkgang.sandbox import programs
from tests.benchmarks import outcomes
from tests.benchmarks.clusters import quiet_space
from tests.benchmarks.figures import Figure
from tests.benchmarks.on_the_node import on_the_node
from tests.e2e.node.namespace import CONF
from tests.support import crowd, spark_releases
from tests.support.fault_jobs import run_job
from tests.support.polling import eventually
from tests.support.spaces import Space

K = "spark.kubernetes."
#: The task reads the clock, which a pod shares with this machine.
SCRIPT = """
import time
from pyspark import SparkContext
context = SparkContext()
print("first task at", context.parallelize([0], 1).map(lambda _: time.time()).first(), flush=True)
context.stop()
"""


def gangs(tiny):
    with quiet_space() as space:
        yield from of_a_crowd(space, [2, 4, 8] if tiny else crowd.mixed_sizes(30))
        yield in_a_stream(Space(space.sandbox, space.sandbox.create_namespace("stream")), tiny)
        yield from in_an_endless_stream(space.sandbox, tiny)
        yield beside_a_large_gang(space, tiny)


def in_a_stream(space, tiny):
    """Small jobs keep coming faster than the nodes take them."""
    sizes = [1, 8] if tiny else crowd.mixed_sizes(30)
    script, apart = ({}, 0) if tiny else ({"workSeconds": 6}, 3)
    endings, seen = crowd.run(space, sizes, script, apart=apart, early_executors=True)
    order = list(seen.started)
    large = [index for index, size in enumerate(sizes) if size == max(sizes)]
    places = [order.index(endings[index].state.app.driver) for index in large]
    passed_by = max(place - index for place, index in zip(places, large, strict=True))
    return Figure("Later jobs that passed a large gang", passed_by, detail=f"of {len(sizes) - 1 - large[-1]}")


def in_an_endless_stream(sandbox, tiny):
    """The stream ends only when the large gang has started, or has waited twice as long as it may."""
    gangs = {
        "9 small pods": {"num_executors": 8},
        "3 whole nodes": {"num_executors": 3, "executor_cores": 3},
    }
    for number, (name, large) in enumerate(gangs.items()):
        space = Space(sandbox, sandbox.create_namespace(f"endless-{number}"))
        large, head_start, work = ({"num_executors": 1}, 0, 1) if tiny else (large, 12, 6)
        endings, seen, waited = crowd.beside_a_stream(space, large, head_start=head_start, work=work)
        assert all(isinstance(each, Succeeded) for each in endings), endings
        assert not seen.stopped
        assert all(seen.started[each.state.app.driver] >= each.state.app.executors for each in endings)
        target, detail = ("≤", crowd.LONGEST_STREAM // 2), f"{len(endings) - 1} small jobs had come by then"
        yield Figure(f"A gang of {name} starts in an endless stream", waited, "s", target, detail)


def beside_a_large_gang(space, tiny):
    """The driver is real Spark, unless the size is tiny. The executors are stand-ins."""
    number, script = 25 if tiny else 200, space.sandbox.directory / "job.py"
    script.write_text(
        "import time, pyspark; context = pyspark.SparkContext(); time.sleep(12); context.stop()"
    )
    dynamic = {"spark.dynamicAllocation.enabled": "true", "spark.dynamicAllocation.maxExecutors": number}
    conf = {f"{K}executor.container.image": "stand-in", "spark.scheduler.minRegisteredResourcesRatio": 0}
    image = "acme/spark:4.3.0" if tiny else space.sandbox.spark_image
    job = {"application": str(script), "image": image, "num_executors": number, "get_usage": False}
    job |= {"scheduler": "kubernetes", "early_executors": True}
    for more in ({}, dynamic):
        ending = asyncio.run(run_job(space.kubeconfig, space.job(conf=conf | more, **job)))
        assert isinstance(ending, Succeeded), ending
    of_spark = [each for each in space.sandbox.audit(space.namespace) if each.user.endswith(":spark")]
    answers = [each.status for each in of_spark if (each.verb, each.resource) == ("create", "pods")]
    detail = f"with and without dynamic allocation; {answers.count(409)} requests refused"
    return Figure.of_wrong_outcomes("Executors that Spark added to 200", answers.count(201), detail)


def of_a_crowd(space, sizes, **settings):
    endings, seen = crowd.run(space, sizes, {"workSeconds": 1}, early_executors=True, **settings)
    failures = [str(getattr(each, "finding", each)) for each in endings if not isinstance(each, Succeeded)]
    detail = f"of {len(sizes)}; gangs gave way {seen.drivers - len(sizes)} times"
    yield Figure.of_wrong_outcomes("Jobs that failed", len(failures), " ".join([detail, *failures[:1]]))

    wanted = {each.state.app.driver: each.state.app.executors for each in endings if each.state.app}
    short = [name for name, placed in seen.started.items() if placed < wanted.get(name, 0)]
    yield Figure.of_wrong_outcomes("Sparks that started before their gang was placed", len(short))
    stopped = seen.stopped | (seen.started.keys() - wanted.keys())
    yield Figure.of_wrong_outcomes("Sparks that were stopped", len(stopped))
    miscounted = [name for name, executors in wanted.items() if seen.executors[name] != executors]
    yield Figure.of_wrong_outcomes("Jobs with more executors than they asked for", len(miscounted))


def histories(tiny):
    return outcomes._play("early", 2 if tiny else 500)


def _first_task(log):
    found = re.search(r"first task at ([\d.]+)", log)
    return found and float(found[1])


def _pod(namespace, wait):
    """The script is in a volume, since spark-submit can send no file without an object store."""
    container = {"name": "spark", "volumeMounts": [{"name": "job", "mountPath": "/job"}]}
    spec = {"containers": [container], "volumes": [{"name": "job", "configMap": {"name": "job"}}]}
    return spec | ({"initContainers": [namespace.container("new-node", f"sleep {wait}")]} if wait else {})


def _with_early_executors(namespace, folder, wait):
    (folder / "job.py").write_text(SCRIPT)
    pod, began = _pod(namespace, wait), time.time()
    job = namespace.submit(folder / "job.py", driver=pod, executor=pod, flags=["--early-executors"])
    job.succeeds()
    assert "These pods are created together" in job.log
    return _first_task(job.log) - began


def _with_spark_submit(namespace, folder, wait):
    template, home = folder / "pod.json", programs.spark_home()
    template.write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": _pod(namespace, wait)}))
    driver = f"by-spark-submit-{wait}"
    conf = CONF | {
        f"{K}namespace": namespace.name,
        f"{K}container.image": namespace.image,
        f"{K}authenticate.driver.serviceAccountName": "spark",
        f"{K}driver.pod.name": driver,
        f"{K}driver.podTemplateFile": template,
        f"{K}executor.podTemplateFile": template,
    }
    command = [home / "bin/spark-submit", "--deploy-mode", "cluster"]
    command += ["--master", f"k8s://{namespace.api.api_client.configuration.host}"]
    command += [f"--conf={key}={value}" for key, value in conf.items()]
    environment = os.environ | spark_releases.environment(home)
    environment["KUBECONFIG"] = os.environ["SPARKGANG_NODE_KUBECONFIG"]
    began = time.time()
    subprocess.run([*command, "local:///job/job.py"], env=environment, check=True, capture_output=True)
    at = eventually(lambda: _first_task(namespace.api.read_namespaced_pod_log(driver, namespace.name)))
    return at - began


@on_the_node
def first_task(tiny, namespace, folder):
    script = {"metadata": {"name": "job"}, "data": {"job.py": SCRIPT}}
    namespace.api.create_namespaced_config_map(namespace.name, script)

    def both(wait):
        ours, sparks = (
            _with_early_executors(namespace, folder, wait),
            _with_spark_submit(namespace, folder, wait),
        )
        return ours, sparks, f"{ours:.1f} s against {sparks:.1f} s"

    ours, sparks, detail = both(0)
    yield Figure("First task later, if no pod waits", ours - sparks, "s", ("≤", 3), detail)
    if not tiny:
        ours, sparks, detail = both(60)
    yield Figure("First task sooner, if each pod waits 60 s", sparks / ours, "times", ("≥", 1.6), detail)
