apiVersion: v1
kind: Service
metadata:
  {{- include "midas.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "midas.selector" . | nindent 4 }}
  # Metrics need no key, so they are on the pods only.
  ports:
    - name: grpc
      port: {{ .Values.service.port }}
      targetPort: grpc
      appProtocol: {{ if .Values.tls.secret }}tls{{ else }}grpc{{ end }}
