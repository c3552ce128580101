"""docs/envoy-gateway.md, under Envoy Gateway's controller."""

import http.client
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import selling
from cluster import Cluster, eventually
from planes import install_envoy_gateway
from traffic import JWKS, expect_a_limit_by_model, expect_limit, get, limit_at, load, race, status, token
from user import REDIS, User, steps

ORDERS, REPORTS = "127.0.0.1:8001/orders", "127.0.0.1:8001/reports"
PUBLIC = "--gateway public --namespace shop"
PROXY = "envoy-shop-public"
DEPLOY = "deploy envoy-gateway"
POLICIES = "envoyextensionpolicies,envoypatchpolicies"


@pytest.fixture(scope="module")
def gateway(cluster: Cluster) -> Iterator[User]:
    kubelet = install_envoy_gateway(cluster)
    cluster.apply((Path(__file__).parent / "envoy_gateway.yaml").read_text())
    yield User(cluster, kubelet)
    kubelet.stop()


@pytest.fixture
def user(gateway: User) -> User:
    """With no policy in force."""
    gateway.shell(f"kubectl delete {POLICIES},securitypolicies --all --all-namespaces")
    for url in [ORDERS, REPORTS]:
        eventually("the API answers", lambda url=url: (status(url, "x"), limit_at(url)) == (200, None))
    return gateway


def create(user: User, kind: str, name: str, **spec: object) -> None:
    is_standard = kind in ["Gateway", "GatewayClass", "HTTPRoute"]
    version = "gateway.networking.k8s.io/v1" if is_standard else "gateway.envoyproxy.io/v1alpha1"
    metadata = {"name": name, "namespace": "shop"}
    user.cluster.apply(json.dumps({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}))


def create_gateway(user: User, name: str, port: int, class_name: str = "internal", **spec: object) -> None:
    listeners = [{"name": "http", "protocol": "HTTP", "port": port}]
    create(user, "Gateway", name, gatewayClassName=class_name, listeners=listeners, **spec)


def create_route(user: User, name: str, *parents: str, **spec: object) -> None:
    rules = [{"matches": [{"path": {"value": f"/{name}"}}], "backendRefs": [{"name": "web", "port": 80}]}]
    create(user, "HTTPRoute", name, parentRefs=[{"name": parent} for parent in parents], rules=rules, **spec)


def assert_accepted(user: User) -> None:
    for policy in user.cluster.get(f"{POLICIES} --all-namespaces")["items"]:
        conditions = [found for ancestor in policy["status"]["ancestors"] for found in ancestor["conditions"]]
        assert any(condition["type"] == "Accepted" for condition in conditions)
        assert all(condition["status"] == "True" for condition in conditions), conditions


def assert_the_class_s_settings_hold(user: User) -> None:
    service = user.cluster.get("services --all-namespaces -l gateway.envoyproxy.io/owning-gateway-name=public")
    assert service["items"][0]["metadata"]["annotations"]["example.com/load-balancer"] == "internal"
    assert {"name": "TEAM", "value": "shop"} in user.pod(PROXY).manifest["spec"]["containers"][0]["env"]


def test_deploy_refuses_what_would_limit_nothing(user: User) -> None:
    user.write_policy("refused", {"limit": 5})
    for flags, cause in [
        ("--gateway public", "the namespace default has no Gateway"),
        (f"{PUBLIC} --route order", "has no HTTPRoute `order`"),
        (PUBLIC, "has no Secret `redis`"),
    ]:
        assert cause in user.try_to(DEPLOY, f"{flags} {REDIS}").stderr
    assert user.cluster.get("envoyproxies --namespace shop")["items"] == []


def test_a_gateway_has_one_exact_limit_shows_it_and_keeps_its_class_s_settings(user: User) -> None:
    user.write_policy("shop", {"name": "key.read", "limit": 100}, response={"usage_path": "/usage"})
    user.shell(steps("envoy-gateway.md", "Deploy it"))
    expect_limit(ORDERS, 100)
    assert race([ORDERS, REPORTS], 300, "k") == {200: 100, 429: 200}
    assert json.loads(get("127.0.0.1:8001/usage", "k")[1])["limits"][0]["remaining"] == 0
    assert_accepted(user)

    pod = user.pod(PROXY)
    entry = f"id={get(ORDERS, 'k')[0].getheader('x-request-id')} verdict=rate_limited limit=key.read"
    eventually("the log has the verdict", lambda: entry in pod.log())
    assert '"response_code_details"' in pod.log(), "the default log is still written"
    series = 'tollgate_decisions_total{policy="shop",limit="key.read",outcome="refused"}'
    assert series in pod.ask_admin("/stats/prometheus")
    assert user.complaints(pod) == []
    assert_the_class_s_settings_hold(user)
    assert '"stats_flush_interval": "3s"' in pod.ask_admin("/config_dump")


def test_a_policy_comes_and_changes_under_load_with_no_failure_and_no_lost_count(user: User) -> None:
    pod = user.pod(PROXY)
    with load(ORDERS, "early") as first:
        user.write_policy("updates", {"limit": 1_000_000})
        user.run(DEPLOY, f"{PUBLIC} {REDIS}")
        expect_limit(ORDERS, 1_000_000)
    assert set(first) == {200}
    with load(ORDERS, "k") as outcomes, ThreadPoolExecutor() as pool:
        short, long = (pool.submit(get, f"{ORDERS}/stream/{seconds}", "k") for seconds in (6, 60))
        for limit in range(1_000_001, 1_000_004):
            user.write_policy("updates", {"limit": limit})
            user.run(DEPLOY, f"{PUBLIC} {REDIS}")
            expect_limit(ORDERS, limit)
        assert short.result()[1] == b"." * 6
        assert isinstance(long.exception(), http.client.IncompleteRead), "the drain cuts it, as the page says"
    assert set(outcomes) == {200} and user.pod(PROXY) is pod
    assert int(get(ORDERS, "k")[0].getheader("x-ratelimit-remaining")) == limit - len(outcomes) - 3


def test_a_gateway_limits_by_model(user: User) -> None:
    user.write_policy_by_model()
    user.run(DEPLOY, f"{PUBLIC} {REDIS}")
    expect_a_limit_by_model(ORDERS, "k")
    assert_accepted(user)
    assert [found for found in user.complaints(user.pod(PROXY)) if found.startswith("problem")] == []


def test_calls_wait_are_billed_and_show_in_the_portal(user: User) -> None:
    selling.write_policy(user)
    user.run(DEPLOY, f"{PUBLIC} {REDIS}")
    backend = selling.Backend(user, "Envoy Gateway")
    call_id = selling.expect_calls_to_wait_and_be_billed(backend, ORDERS)
    selling.expect_the_portal_to_show(backend, "127.0.0.1:8001", call_id)
    assert "tollgate_wait_milliseconds_bucket{" in user.pod(PROXY).ask_admin("/stats/prometheus")
    user.shell("kubectl --namespace shop delete httproute portal")


def test_a_route_on_redis_stays_exact_beside_routes_that_share_local_counters(user: User) -> None:
    create_route(user, "files", "public", hostnames=["127.0.0.1.example.com"])
    user.write_policy("orders", {"limit": 20}, response={"usage_path": "/quota"})
    user.run(DEPLOY, f"{PUBLIC} --route orders {REDIS}")
    expect_limit(ORDERS, 20)
    assert (limit_at(REPORTS), status("127.0.0.1:8001/quota", "k")) == (None, 200)
    assert user.complaints(user.pod(PROXY)) == []
    user.write_policy("rest", {"limit": 10}, store={"local": {}})
    user.run(DEPLOY, f"{PUBLIC} --route reports,files")
    expect_limit(REPORTS, 10)
    assert race([ORDERS], 50, "k") == {200: 20, 429: 30}
    assert race([REPORTS], 10, "k") == {200: 10}
    assert status("127.0.0.1:8001/files", "k", host="127.0.0.1.example.com") == 429
    assert_accepted(user)


def test_a_route_with_two_parents_has_a_bridge_at_each_and_a_gateway_s_own_proxy_is_kept(user: User) -> None:
    patches = [{"op": "add", "path": "/stats_flush_interval", "value": "4s"}]
    provider = {"type": "Kubernetes", "kubernetes": {"envoyService": {"type": "ClusterIP"}}}
    bootstrap = {"type": "JSONPatch", "jsonPatches": patches}
    create(user, "EnvoyProxy", "own", concurrency=1, bootstrap=bootstrap, provider=provider)
    reference = {"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": "own"}
    create_gateway(user, "partner", 8002, infrastructure={"parametersRef": reference})
    create_route(user, "both", "public", "partner")
    user.pod("envoy-shop-partner")
    user.write_policy("both", {"limit": 30})
    user.run(DEPLOY, f"{PUBLIC} --route both {REDIS}")
    urls = ["127.0.0.1:8001/both", "127.0.0.1:8002/both"]
    for url in urls:
        expect_limit(url, 30)
    assert race(urls, 80, "k") == {200: 30, 429: 50}
    service = user.cluster.get("services --all-namespaces -l gateway.envoyproxy.io/owning-gateway-name=partner")
    assert service["items"][0]["spec"]["type"] == "ClusterIP"
    assert '"stats_flush_interval": "4s"' in user.pod("envoy-shop-partner").ask_admin("/config_dump")
    assert user.complaints(user.pod("envoy-shop-partner")) == []
    user.shell("kubectl --namespace shop delete httproute/both gateway/partner")


def test_merged_gateways_get_the_bridge_through_their_class(user: User) -> None:
    create(user, "EnvoyProxy", "merged", mergeGateways=True, concurrency=1)
    reference = {"group": "gateway.envoyproxy.io", "kind": "EnvoyProxy", "name": "merged", "namespace": "shop"}
    controller = "gateway.envoyproxy.io/gatewayclass-controller"
    create(user, "GatewayClass", "merged", controllerName=controller, parametersRef=reference)
    create_gateway(user, "one", 8003, "merged")
    create_route(user, "merged", "one")
    user.pod("envoy-merged")
    user.write_policy("merged", {"limit": 15})
    user.run(DEPLOY, f"--gateway one --namespace shop {REDIS}")
    expect_limit("127.0.0.1:8003/merged", 15)
    assert race(["127.0.0.1:8003/merged"], 20, "k") == {200: 15, 429: 5}
    assert_accepted(user)


def test_a_failed_pull_is_reported_and_fails_closed(user: User) -> None:
    user.write_policy("pulls", {"limit": 9}, store={"local": {}})
    assert "Envoy Gateway refuses" in user.try_to(DEPLOY, PUBLIC, user.private_image).stderr
    eventually("it fails closed", lambda: status(ORDERS, "k") == 500)
    user.create_pull_secret("shop")
    user.run(DEPLOY, f"{PUBLIC} --image-pull-secret pull", user.private_image)
    expect_limit(ORDERS, 9)


def test_a_security_policy_s_claims_are_read_or_its_401s_counted(user: User) -> None:
    target = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "public"}
    provider = {"name": "login", "issuer": "shop", "localJWKS": {"type": "Inline", "inline": JWKS}}
    create(user, "SecurityPolicy", "jwt", targetRefs=[target], jwt={"providers": [provider]})
    eventually("tokens are checked", lambda: status(ORDERS, "forged") == 401)
    for holder, limit in [("payload", 4), ("login", 5)]:
        identity = {"tenant": [{"metadata": ["envoy.filters.http.jwt_authn", holder, "org"]}]}
        user.write_policy("claims", {"limit": limit, "per": ["tenant"]}, identity=identity)
        user.run(DEPLOY, f"{PUBLIC} {REDIS}")
        expect_limit(ORDERS, limit, token(org="probe"))
        assert ("problem claims" in user.complaints(user.pod(PROXY))) == (holder == "payload")
    assert [status(ORDERS, token(org="acme", sub=str(n))) for n in range(6)] == [200] * 5 + [429]

    user.write_policy("logins", {"limit": 2, "per": ["address"], "counts": {"status": [401]}})
    user.run(DEPLOY, f"{PUBLIC} {REDIS} --before-authentication")
    eventually("the failures are counted", lambda: status(ORDERS, "forged") == 429)


def test_what_render_writes_is_accepted_and_keeps_the_load_balancer_internal(user: User) -> None:
    user.write_policy("rendered", {"limit": 17})
    user.shell("kubectl --namespace shop delete envoyproxy tollgate-public")
    user.shell("kubectl apply -f -", user.run("render envoy-gateway", f"{PUBLIC} {REDIS}"))
    eventually("the proxy is new", lambda: "stats_flush_interval" not in user.pod(PROXY).ask_admin("/config_dump"))
    expect_limit(ORDERS, 17)
    assert_accepted(user)
    assert_the_class_s_settings_hold(user)
