apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "midas.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "midas.selector" . | nindent 6 }}
