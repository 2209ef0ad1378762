apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: daily-sales
  namespace: etl
  labels:
    team: sales
spec:
  type: Python
  mode: cluster
  image: acme/spark:4.0.1
  imagePullSecrets: [registry]
  mainApplicationFile: local:///opt/jobs/sales.py
  arguments: [--day, 2026-01-31, 010]
  sparkVersion: 3.1.1
  batchScheduler: volcano
  batchSchedulerOptions:
    queue: etl
    resources: {cpu: 4}
  sparkConf:
    spark.sql.shuffle.partitions: 20
  hadoopConf:
    fs.s3a.path.style.access: true
  deps:
    pyFiles: [local:///opt/jobs/lib.zip]
  volumes:
    - name: spark-local-dir-1
      emptyDir: {}
    - name: logs
      emptyDir: {}
  driver:
    cores: 1
    memory: 2g
    serviceAccount: spark
    labels:
      version: 1.10
    secrets:
      - {name: cloud, path: /mnt/cloud, secretType: GCPServiceAccount}
    configMaps:
      - {name: settings, path: /mnt/settings}
    env:
      - {name: RETRIES, value: 3}
    sidecars:
      - name: shipper
        image: shipper
        resources:
          requests: {cpu: 100m}
        volumeMounts:
          - {name: logs, mountPath: /logs}
  executor:
    instances: 3
    cores: 2
    coreRequest: 1500m
    memory: 4g
    gpu: {name: nvidia.com/gpu, quantity: 1}
    nodeSelector:
      pool: gpu
    tolerations:
      - {key: gpu, operator: Exists}
    envSecretKeyRefs:
      PASSWORD: {name: db, key: password}
    volumeMounts:
      - {name: spark-local-dir-1, mountPath: /scratch}
