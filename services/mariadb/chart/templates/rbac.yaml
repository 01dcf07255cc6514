# The nodes move the label that the clients' Service selects.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mariadb
  labels: {{- include "mariadb.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mariadb
  labels: {{- include "mariadb.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    resourceNames: [mariadb-0, mariadb-1, mariadb-2]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mariadb
  labels: {{- include "mariadb.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mariadb}
subjects:
  - {kind: ServiceAccount, name: mariadb, namespace: {{ .Release.Namespace | quote }}}
