# For jobs in the namespace `spark`, from an Airflow whose workers and triggerer run in the namespace `airflow`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkgang, namespace: spark}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""] # the driver's conf, and the quota gate's ledger
    resources: [configmaps]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""] # patch is for spark-submit, which uses server-side apply
    resources: [services, persistentvolumeclaims]
    verbs: [create, get, patch, deletecollection]
  - apiGroups: [""]
    resources: [events, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io] # Spark 4.2 and later
    resources: [networkpolicies]
    verbs: [create, get, patch]
  - apiGroups: [coordination.k8s.io] # early_executors only: a gang's place in the line for nodes
    resources: [leases]
    verbs: [create, list, patch, deletecollection]
  - apiGroups: [scheduling.volcano.sh] # Volcano only
    resources: [podgroups]
    verbs: [create, get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkgang, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkgang}
subjects:
  - {kind: ServiceAccount, name: airflow-worker, namespace: airflow}
---
# The triggerer watches jobs and releases their gangs. It submits none.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: sparkgang-triggerer, namespace: spark}
rules:
  - apiGroups: [""] # create is only for dry runs, which tell why an executor is refused
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
  - apiGroups: [""] # the driver's conf says what to mask in its log
    resources: [pods/log, configmaps]
    verbs: [get]
  - apiGroups: [""] # the line at the quota gate
    resources: [configmaps]
    resourceNames: [sparkgang-ledger]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [deletecollection]
  - apiGroups: [""]
    resources: [events, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io] # early_executors only: a gang's place in the line for nodes
    resources: [leases]
    verbs: [create, list, patch, deletecollection]
  - apiGroups: [scheduling.volcano.sh] # Volcano only; patch is for early_executors
    resources: [podgroups]
    verbs: [get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: sparkgang-triggerer, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sparkgang-triggerer}
subjects:
  - {kind: ServiceAccount, name: airflow-triggerer, namespace: airflow}
