# Processes that take queued runs, crons and webhooks. Their port answers only /ok and /metrics.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: stepwell-worker}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: stepwell-worker}
    spec:
      # STEPWELL_DRAIN_SECONDS (25), and time to hand the runs on.
      terminationGracePeriodSeconds: 40
      # A Service named stepwell would otherwise set STEPWELL_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: stepwell-worker}
      containers:
        - name: stepwell
          image: stepwell
          args: [worker, --host=0.0.0.0, --port=2024]
          envFrom:
            - secretRef: {name: stepwell}
          ports:
            - {name: http, containerPort: 2024}
          startupProbe:
            httpGet: {path: /ok, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: "/ok?check_db=1", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Without the database, so that an outage restarts nothing. It fails if the event loop is stuck for a minute.
          livenessProbe:
            httpGet: {path: /ok, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # Events wait here when a node streams faster than the database stores.
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stepwell-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: stepwell-worker}
