# A cluster as large as the replicas of caravan-worker. It needs the image and the Secret of docs/operating.md.

apiVersion: v1
kind: ConfigMap
metadata:
  name: caravan
data:
  cluster.yaml: |
    model: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    context: 4096
    listen: 0.0.0.0:8080
    cluster_listen: 0.0.0.0:7400
    nodes:
      - name: caravan-worker-*
        launch: external
---
# The API.
apiVersion: v1
kind: Service
metadata:
  name: caravan
spec:
  selector: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: coordinator}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Where workers join. The coordinator is not ready until they have.
apiVersion: v1
kind: Service
metadata:
  name: caravan-coordinator
spec:
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: coordinator}
  ports:
    - {name: cluster, port: 7400, targetPort: cluster}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: caravan-coordinator
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: coordinator}
    spec:
      terminationGracePeriodSeconds: 60  # more than shutdown_timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: caravan:0.1.0
          args:
            - coordinator
            - /etc/caravan/cluster.yaml
            - --credentials=/run/secrets/caravan
            - --api-key-file=/run/secrets/caravan/api.key
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: caravan, key: hf.token, optional: true}
          ports:
            - {name: http, containerPort: 8080}
            - {name: cluster, containerPort: 7400}
          livenessProbe:
            tcpSocket: {port: http}
            failureThreshold: 6
          # It stays in the Service through a minute's recovery, during which requests wait instead of failing.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 12
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/caravan}
            - {name: secrets, mountPath: /run/secrets/caravan}
            - {name: cache, mountPath: /var/cache/caravan}
      volumes:
        - name: config
          configMap: {name: caravan}
        - name: secrets
          secret: {secretName: caravan, defaultMode: 0440}
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: caravan-worker
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: worker}
---
# A StatefulSet, so that a replica comes back under its name, to the share that it has downloaded.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: caravan-worker
spec:
  replicas: 2
  serviceName: caravan-worker
  podManagementPolicy: Parallel
  minReadySeconds: 30  # a worker is ready for a moment between joining and loading
  selector:
    matchLabels: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: worker}
    spec:
      terminationGracePeriodSeconds: 90  # more than --leave-timeout
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: caravan:0.1.0
          args:
            - worker
            - --join=caravan-coordinator:7400
            - --node=$(POD_NAME)
            - --credentials=/run/secrets/caravan
            - --health-file=/run/caravan/health
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: caravan, key: hf.token, optional: true}
          livenessProbe:
            exec:
              command: [sh, -c, "find /run/caravan/health -mmin -1 | grep -q ."]
            timeoutSeconds: 10
          readinessProbe:
            exec:
              command: [grep, -qxE, joined|serving, /run/caravan/health]
            periodSeconds: 5
            timeoutSeconds: 10
          # The worker is planned for its limits.
          resources:
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: secrets, mountPath: /run/secrets/caravan}
            - {name: run, mountPath: /run/caravan}
            - {name: cache, mountPath: /var/cache/caravan}
      volumes:
        - name: secrets
          secret:
            secretName: caravan
            defaultMode: 0440
            items: [{key: cluster.secret, path: cluster.secret}]
        - name: run
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - metadata: {name: cache}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: caravan-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: caravan, app.kubernetes.io/component: worker}
