"""Someone who follows the docs."""

import json
import re
import subprocess

import yaml
from cluster import PRIVATE_REGISTRY, REGISTRY, ROOT, Cluster, eventually
from kubelet import Kubelet, Pod

REDIS = "--redis redis://redis.shop.svc.cluster.local --redis-password-secret redis"


def steps(page: str, heading: str) -> str:
    """The first block of commands under a heading."""
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1]
    return re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]


class User:
    def __init__(self, cluster: Cluster, kubelet: Kubelet) -> None:
        self.cluster, self.kubelet = cluster, kubelet
        self.shell = cluster.shell
        # The Makefile has run the first of these.
        publish = steps("deployment.md", "The package").removeprefix("make dist\n")
        self.shell(publish)
        self.image = re.search(rf"{REGISTRY}\S+", publish)[0]
        self.private_image = self.image.replace(REGISTRY, PRIVATE_REGISTRY)

    def write_policy(self, name: str, *monthly: dict[str, object], **fields: object) -> None:
        """Each limit is per key and by the month, unless it says otherwise."""
        whole = [{"name": f"l{n}", "per": ["key"], "window": "month"} | limit for n, limit in enumerate(monthly)]
        # The timeout allows for a machine that compiles modules for several proxies at once.
        policy = {"name": name, "store": {"redis": {"timeout": "5s"}}, "limits": whole} | fields
        (self.cluster.folder / "policy.yaml").write_text(yaml.safe_dump(policy))

    def write_policy_by_model(self) -> None:
        tokens = {"limit": 100_000, "cost": "tokens", "header_suffix": "tokens"}
        models = {"a": {"names": ["a-1"]}, "b": {}}
        self.write_policy("models", {"limit": 2, "per": ["key", "model"]}, tokens, llm={"models": models})

    def try_to(self, verb: str, flags: str, image: str | None = None) -> subprocess.CompletedProcess[str]:
        return self.cluster.run(f"tollgate {verb} policy.yaml --image oci://{image or self.image} {flags}")

    def run(self, verb: str, flags: str, image: str | None = None) -> str:
        result = self.try_to(verb, flags, image)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create_pull_secret(self, namespace: str) -> None:
        self.shell(
            f"kubectl --namespace {namespace} create secret docker-registry pull "
            f"--docker-server {PRIVATE_REGISTRY} --docker-username puller --docker-password pull"
        )

    def pod(self, prefix: str) -> Pod:
        return eventually(f"{prefix} is ready", lambda: self.kubelet.ready_pod(prefix))

    def complaints(self, pod: Pod) -> list[str]:
        report = self.cluster.run(f"tollgate doctor --policy policy.yaml --admin {pod.admin} --json").stdout
        findings = json.loads(report)["findings"]
        return [f"{finding['level']} {finding['check']}" for finding in findings if finding["level"] != "ok"]
