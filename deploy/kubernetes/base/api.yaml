apiVersion: apps/v1
kind: Deployment
metadata:
  name: hlo2trt-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: api }
    spec:
      # Otherwise the Service below would set HLO2TRT_PORT to a tcp:// address.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: api }
      containers:
        - name: api
          image: hlo2trt:cpu
          args: [serve]
          envFrom:
            - configMapRef: { name: hlo2trt }
            - secretRef: { name: hlo2trt-farm }
            - secretRef: { name: hlo2trt-keys }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 10
          lifecycle:
            # Lets the Service stop sending requests before the replica starts to refuse them.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 512Mi, ephemeral-storage: 32Gi }
            limits: { cpu: "2", memory: 2Gi, ephemeral-storage: 64Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        # Only uploads on their way to the bucket.
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: hlo2trt
spec:
  selector: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hlo2trt-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: hlo2trt, app.kubernetes.io/component: api }
