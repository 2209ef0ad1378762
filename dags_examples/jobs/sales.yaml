apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: daily-sales
  namespace: spark
spec:
  type: Python
  mode: cluster
  image: acme/spark:4.0.1
  sparkVersion: 4.0.1
  mainApplicationFile: local:///opt/jobs/sales.py
  arguments: [--run, "{{ run_id }}"]
  batchScheduler: volcano
  batchSchedulerOptions:
    queue: etl
  driver:
    cores: 1
    memory: 1g
    serviceAccount: spark
  executor:
    instances: 3
    cores: 2
    memory: 2g
