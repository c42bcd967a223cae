{{- define "midas.name" -}}
{{ ternary .Release.Name (printf "%s-midas" .Release.Name) (contains "midas" .Release.Name) }}
{{- end }}

{{- define "midas.selector" -}}
app.kubernetes.io/name: midas
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "midas.metadata" -}}
name: {{ include "midas.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "midas.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
