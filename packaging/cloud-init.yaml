#cloud-config
# For an image that has the package. Every command is safe to repeat.
write_files:
  - path: /etc/viplane/viplane.toml.d/50-node.toml
    content: |
      iface = "ens*"
      metrics = "0.0.0.0:9469"
runcmd:
  - [viplane, check, /etc/viplane/viplane.toml]
  - [systemctl, enable, --now, --no-block, viplane.service]
  - [viplane, status, --wait, 60s]
