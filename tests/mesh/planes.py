"""Installs each control plane from its own Helm chart."""

import os
import shutil
from pathlib import Path

from cluster import ROOT, Cluster
from kubelet import Image, Kubelet

SERVE = {"serve": Image(ROOT / "dist" / "tollgate", {})}


def given(variable: str) -> Path:
    path = Path(os.environ.get(variable) or "/nowhere")
    assert path.exists(), f"set ${variable}; docs/development.md says to what"
    return path.resolve()


def envoy() -> Path:
    return Path(shutil.which(os.environ.get("ENVOY") or "envoy")).resolve()


def install_istio(cluster: Cluster, settings: str = "") -> Kubelet:
    source = given("ISTIO_SOURCE")
    # A waypoint would ask for an extension that only Istio's own build of Envoy has.
    bootstrap = cluster.folder / "bootstrap.json"
    template = (source / "tools/packaging/common/envoy_bootstrap.json").read_text()
    bootstrap.write_text(template.replace(".metadata_discovery", "false"))
    proxy_files = {"/envoy": envoy(), "/var/lib/istio/envoy/envoy_bootstrap_tmpl.json": bootstrap}
    images = {"discovery": Image(given("ISTIOD"), {}), "istio-proxy": Image(given("PILOT_AGENT"), proxy_files)}
    kubelet = Kubelet(cluster, images | SERVE)
    charts = source / "manifests/charts"
    # What is switched off needs filters that only Istio's own build of Envoy has.
    cluster.shell(f"""
        helm install base {charts}/base --namespace istio-system --create-namespace
        helm install istiod {charts}/istio-control/istio-discovery --namespace istio-system \
            --set telemetry.enabled=false --set autoscaleEnabled=false {settings} \
            --set-string env.PILOT_ENABLE_METADATA_EXCHANGE=false --set-string env.PILOT_ENABLE_ALPN_FILTER=false \
            --set meshConfig.defaultConfig.binaryPath=/envoy \
            --set meshConfig.defaultConfig.proxyStatsMatcher.inclusionRegexps[0]=.*upstream_rq_total \
            --set meshConfig.extensionProviders[0].name=guard \
            --set meshConfig.extensionProviders[0].envoyExtAuthzHttp.service=web.shop.svc.cluster.local \
            --set meshConfig.extensionProviders[0].envoyExtAuthzHttp.port=80
        kubectl --namespace istio-system rollout status deployment istiod --timeout 120s
    """)
    return kubelet


def install_envoy_gateway(cluster: Cluster) -> Kubelet:
    controller = Image(given("ENVOY_GATEWAY"), {})
    images = {"envoy-gateway": controller, "envoy-gateway-certgen": controller, "envoy": Image(envoy(), {})}
    kubelet = Kubelet(cluster, images | SERVE)
    # In the source, the chart's values are a template. The controller's own ports would be the proxies' too.
    cluster.shell(f"""
        cp -r {given("ENVOY_GATEWAY_SOURCE")}/charts/gateway-helm chart
        sed 's/${{GatewayImagePullPolicy}}/Never/; s/${{GatewayImage}}/example.com\\/envoy\\/gateway:test/' \
            chart/values.tmpl.yaml > chart/values.yaml
        helm install envoy-gateway chart --namespace envoy-gateway-system --create-namespace \
            --set config.envoyGateway.extensionApis.enableEnvoyPatchPolicy=true \
            --set config.envoyGateway.admin.address.port=19100 \
            --set config.envoyGateway.telemetry.metrics.prometheus.disable=true
        kubectl --namespace envoy-gateway-system rollout status deployment envoy-gateway --timeout 120s
    """)
    return kubelet
