"""The fields of a Kubeflow SparkApplication (v1beta2): their shapes, and what becomes of each."""

from __future__ import annotations

from typing import Any

from airflow_provider_sparkgang.spark.job import K8S

#: A field that holds text, a number or a boolean.
_ONE = (str, int, float)
_MAP = {"*": _ONE}

#: Fields of ``spec`` that are one of the operator's arguments.
SETTINGS = {
    "mainApplicationFile": "application",
    "arguments": "application_args",
    "mainClass": "java_class",
    "proxyUser": "proxy_user",
    "sparkVersion": "spark_version",
}
#: Fields of ``spec`` that are one of Spark's keys or, where that ends in a point, a family of them.
KEYS = {
    "mode": "spark.submit.deployMode",
    "image": f"{K8S}container.image",
    "imagePullPolicy": f"{K8S}container.image.pullPolicy",
    "imagePullSecrets": f"{K8S}container.image.pullSecrets",
    "memoryOverheadFactor": f"{K8S}memoryOverheadFactor",
    "nodeSelector": f"{K8S}node.selector.",
    "hadoopConf": "spark.hadoop.",
}
DEPENDENCY_KEYS = {
    "jars": "spark.jars",
    "files": "spark.files",
    "pyFiles": "spark.submit.pyFiles",
    "archives": "spark.archives",
    "packages": "spark.jars.packages",
    "excludePackages": "spark.jars.excludes",
    "repositories": "spark.jars.repositories",
}
DYNAMIC_KEYS = {
    **{
        f: f"spark.dynamicAllocation.{f}"
        for f in ("enabled", "initialExecutors", "minExecutors", "maxExecutors")
    },
    "shuffleTrackingEnabled": "spark.dynamicAllocation.shuffleTracking.enabled",
    "shuffleTrackingTimeout": "spark.dynamicAllocation.shuffleTracking.timeout",
}


def _role_keys(role: str, **own: str) -> dict[str, str]:
    return own | {
        "cores": f"spark.{role}.cores",
        "coreRequest": f"{K8S}{role}.request.cores",
        "coreLimit": f"{K8S}{role}.limit.cores",
        "memory": f"spark.{role}.memory",
        "memoryOverhead": f"spark.{role}.memoryOverhead",
        "image": f"{K8S}{role}.container.image",
        "javaOptions": f"spark.{role}.extraJavaOptions",
        "serviceAccount": f"{K8S}authenticate.{role}.serviceAccountName",
        "annotations": f"{K8S}{role}.annotation.",
        "labels": f"{K8S}{role}.label.",
    }


ROLE_KEYS = {
    "driver": _role_keys(
        "driver",
        podName=f"{K8S}driver.pod.name",
        kubernetesMaster=f"{K8S}driver.master",
        envVars=f"{K8S}driverEnv.",
        serviceAnnotations=f"{K8S}driver.service.annotation.",
        serviceLabels=f"{K8S}driver.service.label.",
    ),
    "executor": _role_keys(
        "executor",
        instances="spark.executor.instances",
        deleteOnTermination=f"{K8S}executor.deleteOnTermination",
        envVars="spark.executorEnv.",
    ),
}
#: Fields of a role that go into its pod's spec, with their names and shapes. Lists add to the template's.
POD_FIELDS: dict[str, tuple[str, Any]] = {
    "affinity": ("affinity", {}),
    "dnsConfig": ("dnsConfig", {}),
    "hostAliases": ("hostAliases", [{}]),
    "hostNetwork": ("hostNetwork", _ONE),
    "initContainers": ("initContainers", [{"volumeMounts": [{"name": str}]}]),
    "nodeSelector": ("nodeSelector", _MAP),
    "podSecurityContext": ("securityContext", {}),
    "priorityClassName": ("priorityClassName", _ONE),
    "shareProcessNamespace": ("shareProcessNamespace", _ONE),
    "sidecars": ("containers", [{"volumeMounts": [{"name": str}]}]),
    "terminationGracePeriodSeconds": ("terminationGracePeriodSeconds", _ONE),
    "tolerations": ("tolerations", [{}]),
}
#: Those that go into Spark's container under the same name.
CONTAINER_FIELDS: dict[str, Any] = {
    "env": [{}],
    "envFrom": [{}],
    "lifecycle": {},
    "ports": [{}],
    "securityContext": {},
}

_RETRIES = "set retries on the Airflow task."
#: Fields that only steer the Spark Operator, with what takes their place.
STEERING = {
    "restartPolicy": _RETRIES,
    "failureRetries": _RETRIES,
    "retryInterval": _RETRIES,
    "timeToLiveSeconds": "use keep_driver.",
    "sparkUIOptions": "reach the UI through the driver's own Service, on port 4040.",
}
#: Fields that only the Spark Operator can honour, with what to do instead.
REFUSED = {
    "suspend": "remove it, and pause the DAG instead.",
    "sparkConfigMap": "move its settings to sparkConf, and mount its other files with configMaps.",
    "driverIngressOptions": "create the Service and Ingress yourself, selecting a label of the driver.",
    "driverPodDisruptionBudget": "create a PodDisruptionBudget yourself, selecting a label of the driver.",
    "memoryLimit": "raise memoryOverhead; Spark sets the memory limit to the request.",
    "container_resources": "write coreRequest, coreLimit, memory and gpu.",
}
NEEDS = {"container_resources": "SparkKubernetesOperator"}
#: The section ``kubernetes`` of SparkKubernetesOperator's own templates, with where each key goes.
AIRFLOWS_SECTION = {
    **{
        key: f"write it as {field} under spec.driver and spec.executor."
        for key, field in {
            **{key: key for key in ("affinity", "annotations", "labels", "tolerations")},
            **dict.fromkeys(("env_from", "from_env_config_map", "from_env_secret"), "envFrom"),
            "config_map_mounts": "configMaps",
            "env_vars": "env",
            "node_selector": "nodeSelector",
            "volume_mounts": "volumeMounts",
        }.items()
    },
    "volumes": "write it as spec.volumes.",
    "image_pull_secrets": "write it as spec.imagePullSecrets.",
    **{
        key: f"remove it, and give the task {argument}."
        for key, argument in {
            **{key: key for key in ("in_cluster", "cluster_context")},
            "conn_id": "kubernetes_conn_id",
            "kube_config_file": "config_file",
        }.items()
    },
}


def _shapes(keys: dict[str, str]) -> dict[str, Any]:
    return {field: _MAP if key.endswith(".") else _ONE for field, key in keys.items()}


def _closed(**fields: Any) -> dict[str, Any]:
    return fields | {"*": "unknown"}


def _role_shape(role: str) -> dict[str, Any]:
    return _closed(
        **_shapes(ROLE_KEYS[role]),
        **{field: shape for field, (_, shape) in POD_FIELDS.items()},
        **CONTAINER_FIELDS,
        template={},
        memoryLimit=_ONE,
        container_resources=object,
        schedulerName=_ONE,
        gpu=_closed(name=str, quantity=_ONE),
        configMaps=[_closed(name=str, path=str)],
        secrets=[_closed(name=str, path=str, secretType=str)],
        envSecretKeyRefs={"*": _closed(name=str, key=str)},
        volumeMounts=[{"name": str, "mountPath": str}],
    )


SHAPE = _closed(
    apiVersion=str,
    kind=str,
    status=object,
    metadata={"name": str, "generateName": str, "namespace": str, "labels": _MAP},
    spec=_closed(
        **dict.fromkeys([*SETTINGS, "type", "pythonVersion", "hadoopConfigMap", "batchScheduler"], _ONE)
        | _shapes(KEYS)
        | dict.fromkeys([*STEERING, *REFUSED.keys() - {"memoryLimit", *NEEDS}], object)
        | {"arguments": [_ONE], "imagePullSecrets": [_ONE], "restartPolicy": {}},
        sparkConf=_MAP,
        deps=_closed(**{field: [_ONE] for field in DEPENDENCY_KEYS}),
        dynamicAllocation=_closed(**_shapes(DYNAMIC_KEYS)),
        volumes=[{"name": str, "persistentVolumeClaim": {"claimName": _ONE}}],
        driver=_role_shape("driver"),
        executor=_role_shape("executor"),
        batchSchedulerOptions=_closed(queue=str, priorityClassName=str, resources={"*": "quantity"}),
        monitoring=_closed(
            exposeDriverMetrics=_ONE,
            exposeExecutorMetrics=_ONE,
            metricsProperties=str,
            metricsPropertiesFile=str,
            prometheus=_closed(
                jmxExporterJar=str, port=_ONE, portName=str, configFile=str, configuration=str
            ),
        ),
    ),
)
