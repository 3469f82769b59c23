apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: clathra
handler: clathra # the runtime's name in containerd.toml
---
apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  runtimeClassName: clathra
  containers:
    - name: nginx
      image: nginx
      resources:
        limits:
          memory: 256Mi
