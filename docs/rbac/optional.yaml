# Jobs run without any of this. Each rule turns on a check that is otherwise reported as skipped.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkgang-checks, namespace: spark}
rules:
  - apiGroups: [authorization.k8s.io] # may the driver create executors?
    resources: [localsubjectaccessreviews]
    verbs: [create]
  - apiGroups: [""] # do the job's Secrets exist? A job with a keytab or driver credentials needs create and patch
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [sparkoperator.k8s.io] # has a SparkApplication that the sensor waits for failed without a driver?
    resources: [sparkapplications]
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
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh] # is the queue a leaf and large enough, and who holds it?
    resources: [queues, podgroups]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sparkgang-checks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sparkgang-checks}
subjects:
  - {kind: ServiceAccount, name: airflow-worker, namespace: airflow}
  - {kind: ServiceAccount, name: airflow-triggerer, namespace: airflow}
