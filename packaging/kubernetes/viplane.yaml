apiVersion: v1
kind: ConfigMap
metadata:
  name: viplane
  namespace: kube-system
data:
  # After a change: kubectl exec POD -- viplane reload, or a rolling restart.
  viplane.toml: |
    iface = "ens*"
    metrics = "0.0.0.0:9469"

    [history]
    enabled = true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: viplane
  namespace: kube-system
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: viplane }
  template:
    metadata:
      labels: { app.kubernetes.io/name: viplane }
    spec:
      hostNetwork: true
      # For finding the pods' sockets.
      hostPID: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        # A pod that ends restores its node. To keep shaping through a rollout, run
        # `viplane stop --for-upgrade` as a preStop hook, and `viplane detach` when you uninstall.
        - name: viplane
          image: viplane:0.2.0 # build it with the Containerfile, and push it to your registry
          args: [run]
          readinessProbe:
            exec: { command: [/usr/bin/viplane, status] }
            timeoutSeconds: 6
          livenessProbe:
            exec: { command: [/usr/bin/viplane, status] }
            timeoutSeconds: 6
            initialDelaySeconds: 30
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            appArmorProfile: { type: Unconfined }
            seccompProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, BPF, PERFMON, SYS_NICE, SYS_PTRACE, DAC_READ_SEARCH]
          volumeMounts:
            - { name: config, mountPath: /etc/viplane, readOnly: true }
            - { name: bpf, mountPath: /sys/fs/bpf }
            - { name: run, mountPath: /run/viplane }
            - { name: state, mountPath: /var/lib/viplane }
      volumes:
        - { name: config, configMap: { name: viplane } }
        - { name: bpf, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: run, hostPath: { path: /run/viplane, type: DirectoryOrCreate } }
        - { name: state, hostPath: { path: /var/lib/viplane, type: DirectoryOrCreate } }
