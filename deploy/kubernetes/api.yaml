# The HTTP API. These pods execute runs too; set STEPWELL_MAX_RUNNING=0 to leave them all to the workers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepwell-api
spec:
  replicas: 2
  selector:
    matchLabels: {app: stepwell-api}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: stepwell-api}
    spec:
      # The pause below, STEPWELL_DRAIN_SECONDS (25), and time to hand the runs on.
      terminationGracePeriodSeconds: 45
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
            matchLabels: {app: stepwell-api}
      containers:
        - name: stepwell
          image: stepwell
          args: [serve, --host=0.0.0.0, --port=2024]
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
          lifecycle:
            preStop:
              # Time for the Service to stop sending requests here.
              exec: {command: [sleep, "5"]}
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
  name: stepwell-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: stepwell-api}
---
apiVersion: v1
kind: Service
metadata:
  name: stepwell
spec:
  selector: {app: stepwell-api}
  ports:
    - {name: http, port: 80, targetPort: http}
