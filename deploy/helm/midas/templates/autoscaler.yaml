{{- if .Values.autoscaling.enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "midas.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "midas.name" . }}}
  minReplicas: {{ .Values.replicas }}
  maxReplicas: {{ max .Values.replicas .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
    {{- range .Values.autoscaling.extraMetrics }}
    - {{ toJson . }}
    {{- end }}
  behavior:
    # A pod that goes hands its calls to the others, so only a few go at a time.
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
        - {type: Percent, value: 10, periodSeconds: 60}
{{- end }}
