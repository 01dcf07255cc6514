{{- define "pod" -}}
terminationGracePeriodSeconds: 0
containers:
  - name: main
    image: {{ .image }}
    imagePullPolicy: Never
    command: [sh, -c, {{ .script | quote }}]
{{- end }}
