# shellcheck shell=bash
# The default StorageClass, and its provisioner.

# Prints one line for each change to an object of a kind, for ever.
watch_objects() { while sleep 1; do kubectl get "$1" -A --watch -o "jsonpath=$2{'\n'}" || true; done; }

# Gives each claim a "local" volume: unlike hostPath, those honour fsGroup.
provision_volumes() {
  local phase class uid namespace claim size mode
  kubectl create -f - <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: testcluster/local
END
  watch_objects pvc "{.status.phase} {.spec.storageClassName} {.metadata['uid','namespace','name']} \
      {.spec.resources.requests.storage} {.spec.accessModes[0]}" |
    while read -r phase class uid namespace claim size mode; do
      [[ $phase == Pending && $class == local && ! -d /var/lib/volumes/pvc-$uid ]] || continue
      mkdir -p "/var/lib/volumes/pvc-$uid"
      # After a late event for a deleted claim, the folder may have been reclaimed already.
      kubectl create -f - <<END || rm -rf "/var/lib/volumes/pvc-$uid"
apiVersion: v1
kind: PersistentVolume
metadata: {name: pvc-$uid, annotations: {pv.kubernetes.io/provisioned-by: testcluster/local}}
spec:
  storageClassName: local
  persistentVolumeReclaimPolicy: Delete
  capacity: {storage: "$size"}
  accessModes: [$mode]
  claimRef: {namespace: "$namespace", name: "$claim", uid: "$uid"}
  local: {path: /var/lib/volumes/pvc-$uid}
  nodeAffinity:
    required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}
END
    done
}

reclaim_volumes() {
  local phase policy volume
  watch_objects pv '{.status.phase} {.spec.persistentVolumeReclaimPolicy} {.metadata.name}' |
    while read -r phase policy volume; do
      [[ $phase == Released && $policy == Delete && -d /var/lib/volumes/$volume ]] || continue
      rm -rf "/var/lib/volumes/$volume"
      kubectl delete pv "$volume" --wait=false || true
    done
}
