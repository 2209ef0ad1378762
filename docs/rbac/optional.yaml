# Most jobs run without any of this. Each rule turns on a check or a measurement that is otherwise reported as missing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkgang-checks, namespace: spark}
rules:
  - apiGroups: [authorization.k8s.io] # may the driver create executors?
    resources: [localsubjectaccessreviews]
    verbs: [create]
  # Do the job's Secrets and their keys exist? A keytab or driver credentials need create and patch, and secret_env create and delete.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [sparkoperator.k8s.io] # has a SparkApplication that the sensor waits for failed without a driver?
    resources: [sparkapplications]
    verbs: [get]
  - apiGroups: [""] # peak memory, busy time and progress, from the driver's REST API. It opens every pod's ports to GET
    resources: [pods/proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkgang-checks, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkgang-checks}
subjects:
  - {kind: ServiceAccount, name: airflow-worker, namespace: airflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sparkgang-checks}
rules:
  - apiGroups: [""] # does each pod fit a node?
    resources: [nodes]
    verbs: [list]
  - apiGroups: [storage.k8s.io] # does a claim's storage class exist?
    resources: [storageclasses]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io] # where in Volcano's line are other people's gangs?
    resources: [priorityclasses]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh] # is the queue a leaf and large enough, and who holds it?
    resources: [queues, podgroups]
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io] # with early_executors, does a gang in another namespace wait for nodes?
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkgang-checks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkgang-checks}
subjects:
  - {kind: ServiceAccount, name: airflow-worker, namespace: airflow}
---
# The triggerer gets the rules above that serve a job's wait. It runs no preflight check, and gets no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkgang-checks-triggerer, namespace: spark}
rules:
  - apiGroups: [sparkoperator.k8s.io]
    resources: [sparkapplications]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkgang-checks-triggerer, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkgang-checks-triggerer}
subjects:
  - {kind: ServiceAccount, name: airflow-triggerer, namespace: airflow}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sparkgang-checks-triggerer}
rules:
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkgang-checks-triggerer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkgang-checks-triggerer}
subjects:
  - {kind: ServiceAccount, name: airflow-triggerer, namespace: airflow}
