# UNTESTED: this has not been applied to a cluster. Its policy is checked by the tests.
# It needs the image of packaging/Dockerfile, and a Secret `redis` with a `password`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keyweir
data:
  policy.ini: |
    [proxy]
    threads = 2
    log-format = json
    observe = yes

    [backend]
    url = redis://redis:6379
    password = ${REDIS_PASSWORD}

    [defaults]
    max-value = 10kb
    max-item = 10kb observe
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keyweir
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: keyweir}
  template:
    metadata:
      labels: {app: keyweir}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9380"}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: keyweir
          image: keyweir
          imagePullPolicy: IfNotPresent
          ports:
            - {name: redis, containerPort: 6380}
            - {name: http, containerPort: 9380}
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          # The whole folder, not a subPath: only then does an edit reach a running pod.
          volumeMounts:
            - {name: policy, mountPath: /etc/keyweir, readOnly: true}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Keep accepting until the Service has stopped sending new clients here.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: policy
          configMap: {name: keyweir}
---
apiVersion: v1
kind: Service
metadata:
  name: keyweir
spec:
  selector: {app: keyweir}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyweir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: keyweir}
