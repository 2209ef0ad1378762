# The service account with which a driver creates its executors: service_account="spark".
apiVersion: v1
kind: ServiceAccount
metadata: {name: spark, namespace: spark}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: spark-driver, namespace: spark}
rules:
  - apiGroups: [""]
    resources: [pods, configmaps, services, persistentvolumeclaims]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: spark-driver, namespace: spark}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spark-driver}
subjects:
  - {kind: ServiceAccount, name: spark, namespace: spark}
