apiVersion: v1
kind: Service
metadata:
  name: qd
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: qd
  ports:
    - {name: qd, port: 7733, targetPort: qd}
    - {name: http, port: 7780, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qd
spec:
  serviceName: qd
  # A second replica would be a second, unrelated log. For standbys, see docs/high-availability.md.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: qd
  template:
    metadata:
      labels:
        app.kubernetes.io/name: qd
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: qd
          # Build deploy/Dockerfile, push it to your registry, and name it here.
          image: qd:local
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: QD_HTTP_HOST
              value: qd,qd.$(NAMESPACE),qd.$(NAMESPACE).svc,qd.$(NAMESPACE).svc.cluster.local
            - name: QD_TOKEN_FILE
              value: /etc/qd/tokens.toml
          ports:
            - {name: qd, containerPort: 7733}
            - {name: http, containerPort: 7780}
          # /health takes up to 3 seconds to report a commit that hangs.
          startupProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          # Patient, since a restart does not mend a slow disk.
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          # See "Memory" in docs/operations.md. A CPU limit would stall every client at once.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/qd}
            - {name: tokens, mountPath: /etc/qd, readOnly: true}
            # For the temporary files of `qd export`, `import` and `backup`.
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: tokens
          secret: {secretName: qd-tokens}
        - name: scratch
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
