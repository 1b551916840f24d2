# One for each GPU model. Where a cluster has several, copy this file and add a nodeSelector.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hlo2trt-gpu-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: gpu-worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: gpu-worker }
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Past HLO2TRT_DRAIN_SECONDS, after which a running build goes back to the queue.
      terminationGracePeriodSeconds: 4230
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      containers:
        - name: worker
          image: hlo2trt:gpu
          args: [worker]
          envFrom:
            - configMapRef: { name: hlo2trt }
            - secretRef: { name: hlo2trt-farm }
          env:
            # TensorRT chooses kernels by timing them, so a build needs the GPU to itself.
            - { name: HLO2TRT_WORKERS, value: "1" }
            # Scaling down may pick a busy pod: the longest build, and time to store its files.
            - { name: HLO2TRT_DRAIN_SECONDS, value: "4200" }
            # Leaves room in PostgreSQL's 100 for as many pods again, draining after a rollout.
            - { name: HLO2TRT_DATABASE_CONNECTIONS, value: "2" }
            - { name: HLO2TRT_MAX_BUILD_MEMORY_BYTES, value: 60GiB }
          resources:
            requests: { cpu: "2", memory: 64Gi, ephemeral-storage: 64Gi }
            limits: { cpu: "4", memory: 64Gi, ephemeral-storage: 128Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: hlo2trt-gpu-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: hlo2trt-gpu-worker }
  # Never none: a build for a target that no worker offers is refused, not queued.
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: External
      external:
        metric: { name: hlo2trt_active_classic_builds } # From ../prometheus-adapter.yaml.
        target: { type: AverageValue, averageValue: "1" }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }
