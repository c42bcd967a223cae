{{- $v := .Values }}
{{- if not (or $v.insecure (and $v.tls.secret (or $v.apiKeys.secret $v.tls.clientCaSecret))) }}
{{- fail "set tls.secret, and apiKeys.secret or tls.clientCaSecret. If a service mesh does both jobs, set insecure=true" }}
{{- end }}
{{- if and $v.tls.clientCaSecret (not $v.tls.secret) }}
{{- fail "tls.clientCaSecret needs tls.secret" }}
{{- end }}
{{- $secrets := dict "tls" $v.tls.secret "client-ca" $v.tls.clientCaSecret "api-keys" $v.apiKeys.secret }}
{{- $tag := $v.image.tag | default (printf "%s%s" .Chart.AppVersion (ternary "-gpu" "" $v.gpu.enabled)) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "midas.metadata" . | nindent 2 }}
spec:
  {{- if not $v.autoscaling.enabled }}
  replicas: {{ $v.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "midas.selector" . | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "midas.selector" . | nindent 8 }}
      annotations: {{ toJson $v.podAnnotations }}
    spec:
      # After the drain, the server takes up to 10 s to store what is left.
      terminationGracePeriodSeconds: {{ add $v.drain.delaySeconds $v.drain.seconds 15 }}
      automountServiceAccountToken: false
      # A Service named midas would fill the environment with MIDAS_ variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson $v.image.pullSecrets }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      tolerations: {{ toJson $v.tolerations }}
      affinity: {{ toJson $v.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "midas.selector" . | nindent 14 }}
      containers:
        - name: midas
          image: "{{ required "set image.repository to where you pushed the image" $v.image.repository }}:{{ $tag }}"
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args:
            - serve
            - --listen=0.0.0.0:50051
            - --metrics-listen=0.0.0.0:9090
            - --workers={{ $v.workers }}
            - --device={{ ternary "cuda" "cpu" $v.gpu.enabled }}
            - --drain-delay={{ $v.drain.delaySeconds }}
            - --drain-seconds={{ $v.drain.seconds }}
            {{- if $v.tls.secret }}
            - --tls-cert=/etc/midas/tls/tls.crt
            - --tls-key=/etc/midas/tls/tls.key
            {{- end }}
            {{- if $v.tls.clientCaSecret }}
            - --tls-client-ca=/etc/midas/client-ca/ca.crt
            {{- end }}
            {{- if $v.apiKeys.secret }}
            - --api-keys-file=/etc/midas/api-keys/keys
            {{- end }}
            {{- if $v.insecure }}
            - --insecure
            {{- end }}
            {{- range $v.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: MIDAS_REDIS
              valueFrom:
                secretKeyRef:
                  name: {{ required "set redis.secret to a Secret whose key `url` is the Redis URL" $v.redis.secret | quote }}
                  key: url
            # With no CPU limit, the server would size its threads for the whole node.
            - {name: MIDAS_THREADS, value: "1"}
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          # Over HTTP, since the kubelet's gRPC probes can't do TLS. None of them depends on Redis.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson (ternary $v.gpu.resources $v.resources $v.gpu.enabled) }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole Secrets, not subPaths, so that new keys and certificates reach a running pod.
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/midas/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
            {{- range $v.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}, defaultMode: 288}} # 0440
        {{- end }}{{ end }}
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
