{{- if .Values.claims.enabled }}
{{- $name := printf "%s:claims" (include "sutler.globalName" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote $name }}}
rules:
  - {apiGroups: {{ toJson .Values.claims.groups }}, resources: ["*"], verbs: [get, list, watch, update, patch]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- range .Values.claims.namespaces | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ ternary "ClusterRoleBinding" "RoleBinding" (empty .) }}
metadata:
  name: {{ quote $name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $name }}}
{{ include "sutler.subjects" $ }}
{{- end }}
{{- end }}
