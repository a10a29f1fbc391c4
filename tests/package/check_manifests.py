"""Checks that the configs and commands in the Kubernetes and cloud-init examples are viplane's."""

import subprocess
import sys
from pathlib import Path

import yaml  # type: ignore[import-untyped]


def main() -> None:
    viplane, packaging = sys.argv[1], Path("packaging")
    config_map, daemon_set = yaml.safe_load_all((packaging / "kubernetes/viplane.yaml").read_text())
    cloud = yaml.safe_load((packaging / "cloud-init.yaml").read_text())
    for config in (config_map["data"]["viplane.toml"], cloud["write_files"][0]["content"]):
        subprocess.run([viplane, "check", "/dev/stdin"], input=config.encode(), check=True)

    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    commands = [container["args"], container["readinessProbe"]["exec"]["command"][1:]]
    for command in commands + [line[1:] for line in cloud["runcmd"] if line[0] == "viplane"]:
        subprocess.run([viplane, *command, "--help"], check=True, stdout=subprocess.DEVNULL)
    version = subprocess.check_output([viplane, "--version"], text=True).split()[1]
    assert container["image"] == f"viplane:{version}", container["image"]


if __name__ == "__main__":
    main()
