"""docs/istio.md, under istiod and pilot-agent."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import selling
from cluster import Cluster, eventually
from planes import given, install_istio
from traffic import JWKS, expect_a_limit_by_model, expect_limit, get, limit_at, load, race, status, token
from user import REDIS, User, steps

GATEWAY = "127.0.0.1:8001"
API = "--namespace shop --selector app=api"
INGRESS = "--namespace istio-system --selector istio=ingress"
LISTENERS = "/config_dump?resource=dynamic_listeners&mask=active_state"
SECURITY = "requestauthentications,authorizationpolicies"


@pytest.fixture(scope="module")
def mesh(cluster: Cluster) -> Iterator[User]:
    kubelet = install_istio(cluster)
    cluster.apply((Path(__file__).parent / "istio.yaml").read_text())
    cluster.shell(f"""
        helm install ingress {given("ISTIO_SOURCE")}/manifests/charts/gateway --namespace istio-system \
            --set autoscaling.enabled=false --set service.type=ClusterIP --skip-schema-validation
        kubectl --namespace istio-system create secret generic redis --from-literal=password="$PASSWORD"
    """)
    yield User(cluster, kubelet)
    kubelet.stop()


@pytest.fixture
def user(mesh: User) -> User:
    """With no policy in force."""
    mesh.shell(f"kubectl delete wasmplugins,envoyfilters,{SECURITY} --all --all-namespaces")
    for pod in map(mesh.pod, ["api", "ingress"]):
        eventually("no filter is left", lambda pod=pod: "tollgate" not in pod.ask_admin(LISTENERS))
    eventually("the API answers", lambda: (status(f"{GATEWAY}/api", "x"), limit_at(f"{GATEWAY}/api")) == (200, None))
    return mesh


def sidecar(user: User, port: int = 8000) -> str:
    return f"{user.pod('api').address}:{port}"


def render_and_apply(user: User, flags: str, image: str | None = None) -> None:
    user.shell("kubectl apply -f -", user.run("render istio", flags, image))


def secure(user: User, kind: str, **spec: object) -> None:
    metadata, spec["selector"] = {"name": "api", "namespace": "shop"}, {"matchLabels": {"app": "api"}}
    user.cluster.apply(
        json.dumps({"apiVersion": "security.istio.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    )


def test_without_the_patch_a_secret_is_missed_with_503_and_the_metrics_with_a_problem(user: User) -> None:
    user.write_policy("unpatched", {"limit": 5})
    render_and_apply(user, f"{API} {REDIS}")
    eventually("it fails closed", lambda: status(sidecar(user), "k") == 503)
    assert {"problem bridge", "problem metrics"} <= set(user.complaints(user.pod("api")))


def test_deploy_refuses_what_would_limit_nothing(user: User) -> None:
    user.write_policy("refused", {"limit": 5})
    for flags, cause in [
        ("--selector app=api", "no pod in the namespace default"),
        ("--namespace shop --selector app=web", "has no Istio proxy"),
        (API, "has no Secret `redis`"),
    ]:
        assert cause in user.try_to("deploy istio", f"{flags} {REDIS}").stderr
    assert user.cluster.get("envoyfilters --all-namespaces")["items"] == []


def test_a_sidecar_and_a_gateway_share_one_exact_limit_and_show_it(user: User) -> None:
    user.write_policy("shop", {"name": "key.read", "limit": 100})
    user.shell(steps("istio.md", "Deploy it"))
    user.run("deploy istio", f"{INGRESS} {REDIS}")
    urls = [sidecar(user), GATEWAY]
    for url in urls:
        expect_limit(url, 100)
    assert race(urls, 300, "k") == {200: 100, 429: 200}

    for pod, url in zip(map(user.pod, ["api", "ingress"]), urls, strict=True):
        entry = f"id={get(url, 'k')[0].getheader('x-request-id')} verdict=rate_limited limit=key.read"
        eventually("the log has the verdict", lambda entry=entry, pod=pod: entry in pod.log())
        metrics = pod.ask_admin("/stats/prometheus")
        assert 'tollgate_decisions_total{policy="shop",limit="key.read",outcome="refused"}' in metrics
        assert "upstream_rq_total" in metrics, "the mesh's own matcher still holds"
        assert user.complaints(pod) == []
    injected = user.pod("api").manifest
    containers = injected["spec"]["initContainers"] + injected["spec"]["containers"]
    (proxy,) = (container for container in containers if container["name"] == "istio-proxy")
    assert "proxyv2" in proxy["image"] and injected["metadata"]["annotations"]["proxy.istio.io/config"]


def test_a_policy_comes_and_changes_under_load_with_no_failure_and_no_lost_count(user: User) -> None:
    pod, url = user.pod("api"), sidecar(user)
    with load(url, "early") as first:
        user.write_policy("updates", {"limit": 1_000_000})
        user.run("deploy istio", f"{API} {REDIS}")
        expect_limit(url, 1_000_000)
    assert set(first) == {200}
    with load(url, "k") as outcomes, ThreadPoolExecutor() as pool:
        stream = pool.submit(get, f"{url}/stream/10", "k")
        for limit in range(1_000_001, 1_000_004):
            user.write_policy("updates", {"limit": limit})
            user.run("deploy istio", f"{API} {REDIS}")
            expect_limit(url, limit)
        assert stream.result()[1] == b"." * 10
    assert set(outcomes) == {200} and user.pod("api") is pod
    assert int(get(url, "k")[0].getheader("x-ratelimit-remaining")) == limit - len(outcomes) - 2


def test_a_sidecar_and_a_gateway_limit_by_model(user: User) -> None:
    user.write_policy_by_model()
    for flags, name, url in [(API, "api", sidecar(user)), (f"{INGRESS} --before-authentication", "ingress", GATEWAY)]:
        user.run("deploy istio", f"{flags} {REDIS}")
        expect_a_limit_by_model(url, name)
        assert [found for found in user.complaints(user.pod(name)) if found.startswith("problem")] == []


def test_calls_wait_are_billed_and_show_in_the_portal(user: User) -> None:
    selling.write_policy(user)
    user.run("deploy istio", f"{INGRESS} {REDIS}")
    backend = selling.Backend(user, "Istio")
    call_id = selling.expect_calls_to_wait_and_be_billed(backend, GATEWAY)
    selling.expect_the_portal_to_show(backend, GATEWAY, call_id)
    assert "tollgate_wait_milliseconds_bucket{" in user.pod("ingress").ask_admin("/stats/prometheus")


def test_the_steps_from_git_limit_the_sidecar(user: User) -> None:
    user.write_policy("git", {"limit": 7})
    user.shell(steps("istio.md", "From Git"))
    expect_limit(sidecar(user), 7)


def test_a_failed_pull_fails_closed_until_the_image_is_right(user: User) -> None:
    user.write_policy("pulls", {"limit": 9})
    for flags, pod in [(API, user.pod("api")), (INGRESS, user.pod("ingress"))]:
        url = GATEWAY if flags == INGRESS else sidecar(user)
        user.run("deploy istio", f"{flags} {REDIS}", user.private_image)
        eventually("it fails closed", lambda url=url: status(url, "k") == 403)
        assert "problem filter" in user.complaints(pod) and "rejected: Error: filter config" not in pod.log()
        user.create_pull_secret(flags.split()[1])
        user.run("deploy istio", f"{flags} {REDIS} --image-pull-secret pull", user.private_image)
        expect_limit(GATEWAY if flags == INGRESS else sidecar(user), 9)


def test_a_gateway_is_limited_without_its_flag_and_the_root_namespace_reaches_no_other(user: User) -> None:
    user.write_policy("forgotten", {"limit": 11})
    render_and_apply(user, f"--namespace istio-system --selector app=api {REDIS}")
    # With another root, this is an ordinary namespace, where a plugin is used.
    for more in ["", "--gateway"]:
        user.write_policy("forgotten", {"limit": 12 + len(more)})
        render_and_apply(user, f"{INGRESS} {REDIS} --root-namespace other {more}")
        expect_limit(GATEWAY, 12 + len(more))
    assert "tollgate" not in user.pod("api").ask_admin(LISTENERS)


def test_a_port_can_be_left_out_and_only_a_gateway_chooses_the_address(user: User) -> None:
    user.write_policy("addresses", {"limit": 3, "per": ["address"]})
    user.run("deploy istio", f"{API} {REDIS} --except-port 9090")
    eventually("the filter runs", lambda: limit_at(sidecar(user)))
    assert race([sidecar(user, 9090)], 10, "k") == {200: 10}
    assert [status(sidecar(user), x_forwarded_for=f"192.0.2.{n}") for n in range(4)][2:] == [429, 429]
    assert status(f"{GATEWAY}/api") == 200, "the gateway's client has a counter of its own"
    assert user.complaints(user.pod("api")) == []
    user.run("deploy istio", f"{API} {REDIS} --forwarded-by anyone")
    eventually("the header is believed", lambda: status(sidecar(user), x_forwarded_for="192.0.2.99") == 200)


def test_claims_are_read_and_an_authorization_s_refusals_are_counted(user: User) -> None:
    secure(user, "RequestAuthentication", jwtRules=[{"issuer": "shop", "jwks": JWKS}])
    secure(user, "AuthorizationPolicy", action="DENY", rules=[{"to": [{"operation": {"paths": ["/admin"]}}]}])
    identity = {"tenant": [{"metadata": ["envoy.filters.http.jwt_authn", "payload", "org"]}]}
    failures = {"limit": 2, "per": ["tenant"], "counts": {"status": [403]}, "hidden": True}
    user.write_policy("claims", {"limit": 5, "per": ["tenant"]}, failures, identity=identity)
    user.run("deploy istio", f"{API} {REDIS}")
    url = sidecar(user)
    eventually("the filter runs", lambda: status(url, "forged") == 401 and limit_at(url, token(org="probe")))
    assert [status(url, token(org="acme", sub=str(n))) for n in range(6)] == [200] * 5 + [429]
    assert [status(f"{url}/admin", token(org="globex")) for _ in range(3)] == [403, 403, 429]
    assert user.complaints(user.pod("api")) == []


@pytest.mark.parametrize("path", ["/", "/unauthorized"])
def test_before_authentication_it_counts_bad_tokens_and_a_custom_action_s_refusals(user: User, path: str) -> None:
    if path == "/":
        secure(user, "RequestAuthentication", jwtRules=[{"issuer": "shop", "jwks": JWKS}])
    else:
        rules = [{"to": [{"operation": {"paths": [path]}}]}]
        secure(user, "AuthorizationPolicy", action="CUSTOM", provider={"name": "guard"}, rules=rules)
    url, pod = f"{sidecar(user)}{path}", user.pod("api")
    needed = "jwt_authn" if path == "/" else "ext_authz"
    eventually("it is in force", lambda: f'http.{needed}"' in pod.ask_admin(LISTENERS))
    user.write_policy(f"logins{len(path)}", {"limit": 2, "per": ["address"], "counts": {"status": [401]}})
    user.run("deploy istio", f"{API} {REDIS} --before-authentication")
    eventually("the failures are counted", lambda: status(url, "forged") == 429)


def test_a_redis_behind_strict_mutual_tls_is_reached_by_its_identity(user: User) -> None:
    user.cluster.apply((Path(__file__).parent / "meshed_redis.yaml").read_text())
    redis = f"--redis redis://{user.pod('redis').address}:6380 --redis-password-secret redis"
    user.write_policy("strict", {"limit": 13})
    for identity, works in [("", False), ("--redis-identity data/redis", True), ("--redis-identity data/other", False)]:
        user.run("deploy istio", f"{API} {redis} {identity}")
        eventually(f"{identity} works: {works}", lambda works=works: status(sidecar(user)) == (200 if works else 503))
