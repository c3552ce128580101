//! The manifests for Istio and Envoy Gateway, as near as a plain Envoy comes to running them.
//!
//! This plays the control plane's part: listeners and clusters arrive by LDS and CDS, Istio's modules
//! by ECDS, and a download becomes a local file. Only the transport differs: files, in place of ADS.

use serde_json::Map;

use crate::support::*;

const HTTP_WASM: &str = "type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm";
const EXTENSION: &str = "envoy.config.core.v3.TypedExtensionConfig";
const IMAGE: &str = "--image oci://registry.example.com/tollgate:1";

/// One proxy, and all that its control plane would give it.
struct Proxy {
    files: Tollgate,
    upstream: Upstream,
    bootstrap: Value,
    filters: Vec<Value>,
    /// What is merged into the HTTP connection manager.
    manager: Value,
    listeners: Vec<Value>,
    clusters: Vec<Value>,
    environment: Vec<(String, String)>,
    /// Whether Envoy itself reads the variables, for which it must be started anew.
    needs_environment: bool,
}

/// Protobuf's Struct, which carries `pluginConfig`, has only doubles.
fn as_struct(value: &Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.iter().map(as_struct).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), as_struct(value)))
            .collect::<Map<_, _>>()
            .into(),
        other => other.clone(),
    }
}

fn policy() -> Value {
    let mut policy = Gate::patient(&limits(json!([{"name": "key", "limit": 60}])));
    policy["name"] = "api".into();
    policy
}

fn rendered(line: &str) -> Vec<Value> {
    Tollgate::with_policy(&policy())
        .run(&format!("render {line}"))
        .ok()
        .split("\n---\n")
        .map(yaml)
        .collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn local_module() -> Value {
    json!({"local": {"filename": module()}})
}

fn http_filter(name: &str, policy: &Value) -> Value {
    let configuration = json!({"@type": "type.googleapis.com/google.protobuf.StringValue", "value": as_struct(policy).to_string()});
    let vm = json!({"runtime": "envoy.wasm.runtime.v8", "code": local_module()});
    json!({"name": name, "typed_config": {"@type": HTTP_WASM, "config": {"name": name, "configuration": configuration, "vm_config": vm}}})
}

impl Proxy {
    fn new() -> Self {
        Self {
            files: Tollgate::with_policy(&policy()),
            upstream: Upstream::start(),
            bootstrap: json!({}),
            filters: Vec::new(),
            manager: json!({"access_log": []}),
            listeners: Vec::new(),
            clusters: Vec::new(),
            environment: Vec::new(),
            needs_environment: false,
        }
    }

    /// What Istio's bootstrap makes of the workload patch.
    fn of_istio(patch: &Value) -> Self {
        let annotations = &patch["spec"]["template"]["metadata"]["annotations"];
        let tags = annotations["sidecar.istio.io/extraStatTags"]
            .as_str()
            .unwrap();
        let tag = |tag: &str| json!({"tag_name": tag, "regex": format!(r"({tag}=\.=(.*?);\.;)")});
        // Istio's own matcher lets these through, and so every stat of a module.
        let prefixes = ["wasm", "cluster_manager", "listener_manager"];
        let included = json!({"patterns": prefixes.map(|prefix| json!({"prefix": prefix}))});
        let bootstrap = json!({
            "bootstrap_extensions": [typed("bootstrap.internal_listener.v3.InternalListener", json!({"buffer_size_kb": 64}))],
            "stats_config": {
                "use_all_default_tags": false,
                "stats_tags": tags.split(',').map(tag).collect::<Vec<_>>(),
                "stats_matcher": {"inclusion_list": included},
            },
        });
        Self {
            bootstrap,
            ..Self::new()
        }
    }

    /// As the kubelet sets a container's variables. `secret` is the Secret's value, if it exists.
    fn set_variables(&mut self, variables: &Value, secret: Option<&str>) {
        for variable in list(variables) {
            let Some(mut value) = variable["value"].as_str().or(secret).map(String::from) else {
                assert_eq!(
                    variable["valueFrom"]["secretKeyRef"]["optional"], true,
                    "the pod would not start"
                );
                continue;
            };
            for (name, earlier) in &self.environment {
                value = value.replace(&format!("$({name})"), earlier);
            }
            self.environment
                .push((variable["name"].as_str().unwrap().into(), value));
        }
    }

    /// With each variable's value in place of its name, so that a running Envoy can take it.
    fn with_values(&self, resource: &Value) -> Value {
        let mut text = resource.to_string();
        for (name, value) in &self.environment {
            for (by_name, by_value) in [
                (
                    json!({"environment_variable": name}),
                    json!({"inline_string": value}),
                ),
                (
                    json!({"host_env_keys": [name]}),
                    json!({"key_values": {name: value}}),
                ),
            ] {
                text = text.replace(&by_name.to_string(), &by_value.to_string());
            }
        }
        serde_json::from_str(&text).unwrap()
    }

    /// Serves an extension by ECDS, and returns its source.
    fn serve(&self, extension: Value) -> Value {
        let path = self
            .files
            .folder
            .path()
            .join(format!("{}.json", extension["name"].as_str().unwrap()));
        publish(&path, EXTENSION, &[extension]);
        from_file(&path)
    }

    /// `context` is `GATEWAY` or `SIDECAR_INBOUND`.
    fn apply_istio(&mut self, manifests: &[Value], context: &str) {
        let mut sources = Map::new();
        self.manager["use_remote_address"] = (context == "GATEWAY").into();
        for patch in list(&manifests[0]["spec"]["configPatches"]) {
            let mut value = self.with_values(&patch["patch"]["value"]);
            let wanted = patch["match"]["proxy"]["metadata"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            let has = |(name, value): (&String, &Value)| {
                self.environment
                    .iter()
                    .any(|ours| ours.0 == format!("ISTIO_META_{name}") && *value == ours.1)
            };
            let applies = [context, "ANY"]
                .iter()
                .any(|ours| patch["match"]["context"] == *ours)
                && wanted.iter().all(has);
            let discover = |filter: &mut Value| {
                if let Some(source) = sources.get(filter["name"].as_str().unwrap()) {
                    let discovery = &mut filter["config_discovery"];
                    assert_eq!(discovery["config_source"]["ads"], json!({}));
                    // What Istio's agent sends when a pull fails.
                    assert!(
                        discovery["type_urls"][1]
                            .as_str()
                            .unwrap()
                            .ends_with(".RBAC")
                    );
                    discovery["config_source"] = source.clone();
                }
            };
            match patch["applyTo"].as_str().unwrap() {
                "EXTENSION_CONFIG" => {
                    let code = &mut value["typed_config"]["config"]["vm_config"]["code"];
                    assert_eq!(
                        code["remote"]["http_uri"]["uri"],
                        manifests[1]["spec"]["url"]
                    );
                    *code = local_module();
                    sources.insert(value["name"].as_str().unwrap().into(), self.serve(value));
                }
                _ if !applies => {}
                "CLUSTER" => self.clusters.push(value),
                "LISTENER" => {
                    discover(&mut value["filter_chains"][0]["filters"][0]);
                    self.listeners.push(value);
                }
                "HTTP_FILTER" => {
                    discover(&mut value);
                    self.filters.insert(0, value);
                }
                _ => self.manager["access_log"] = value["typed_config"]["access_log"].take(),
            }
        }
        let plugin = &manifests[1]["spec"];
        // A gateway's listeners are outbound ones.
        if context == "GATEWAY" && plugin["match"][0]["mode"] == "SERVER" {
            return;
        }
        let name = format!(
            "plugin.{}",
            manifests[1]["metadata"]["name"].as_str().unwrap()
        );
        let source = self.serve(http_filter(&name, &plugin["pluginConfig"]));
        self.filters.push(json!({"name": name, "config_discovery": {"config_source": source, "type_urls": [HTTP_WASM]}}));
    }

    fn start(mut self) -> (Envoy, Self) {
        let mut own = render(&limits(json!([{"limit": 1}])), self.upstream.port, "");
        filters(&mut own).splice(..1, self.filters.clone());
        for (name, value) in self.manager.as_object().unwrap() {
            manager(&mut own)[name] = value.clone();
        }
        let listener = own["static_resources"]["listeners"][0].take();
        let port = listener["address"]["socket_address"]["port_value"]
            .as_u64()
            .unwrap() as u16;
        self.listeners.insert(0, listener);
        self.clusters
            .push(own["static_resources"]["clusters"][0].take());
        if !self.needs_environment {
            let mut config = self.bootstrap.clone();
            config["static_resources"] =
                json!({"listeners": self.listeners, "clusters": self.clusters});
            // A shared Envoy gets these by LDS and CDS too.
            return (Envoy::start(config), self);
        }
        let [lds, cds] = ["lds.json", "cds.json"].map(|name| self.files.folder.path().join(name));
        publish(&lds, "envoy.config.listener.v3.Listener", &self.listeners);
        publish(&cds, "envoy.config.cluster.v3.Cluster", &self.clusters);
        self.bootstrap["dynamic_resources"] =
            json!({"lds_config": from_file(&lds), "cds_config": from_file(&cds)});
        let arguments = ["--disable-hot-restart", "--concurrency", "2"];
        (
            Envoy::spawn_with(self.bootstrap.clone(), port, &arguments, &self.environment).ready(),
            self,
        )
    }

    fn assert_exact(self) {
        let (envoy, proxy) = self.start();
        race(&[envoy.port], 80, |_| get("/").key("k"));
        assert_eq!(proxy.upstream.hits(), 60);
        envoy.expect_metric(
            &[r#"tollgate_decisions_total{policy="api",limit="key",outcome="refused"}"#],
            20,
        );
        envoy.expect_log("verdict=rate_limited limit=key");
        proxy
            .files
            .run(&format!("doctor --admin 127.0.0.1:{}", envoy.admin))
            .ok();
    }
}

fn with_password(redis: &Redis) -> String {
    redis.run("CONFIG SET requirepass right");
    format!("{} --redis-password-secret redis", redis.flag())
}

#[test]
fn istio_s_patches_run_on_a_gateway_with_or_without_its_flag_and_on_a_sidecar_that_two_selectors_pick()
 {
    for (selectors, context) in [
        (&["a=1 --gateway"][..], "GATEWAY"),
        (&["a=1"], "GATEWAY"),
        (&["a=1", "b=2"], "SIDECAR_INBOUND"),
    ] {
        let (redis, mut proxy) = (
            Redis::start(),
            Proxy::of_istio(&yaml(&read("envoy/istio/workload-patch.yaml"))),
        );
        for selector in selectors {
            proxy.apply_istio(
                &rendered(&format!(
                    "istio policy.json {IMAGE} {} --selector {selector}",
                    redis.flag()
                )),
                context,
            );
        }
        proxy.assert_exact();
    }
}

#[test]
fn a_password_from_a_secret_works_and_whatever_is_wrong_with_it_gives_503_and_its_cause() {
    let redis = Redis::start();
    let flags = with_password(&redis);
    let patch = rendered(&format!("istio policy.json --workload-patch {flags}")).remove(0);
    for (is_patched, secret, cause) in [
        (true, Some("right"), None),
        (
            true,
            None,
            Some("its Secret, or that Secret's key, was missing"),
        ),
        (true, Some("right\n"), Some("it ends with a line end")),
        (false, None, Some("[no_bridge]")),
    ] {
        let mut proxy = Proxy::of_istio(&patch);
        if is_patched {
            proxy.set_variables(
                &patch["spec"]["template"]["spec"]["containers"][0]["env"],
                secret,
            );
        }
        proxy.apply_istio(
            &rendered(&format!("istio policy.json {IMAGE} {flags} --selector a=1")),
            "SIDECAR_INBOUND",
        );
        let Some(cause) = cause else {
            proxy.assert_exact();
            continue;
        };
        let (envoy, _proxy) = proxy.start();
        envoy
            .send(&get("/").key("k"))
            .refusal(503, "rate_limit_unavailable");
        envoy.expect_log(cause);
    }
}

#[test]
fn envoy_gateway_s_bootstrap_patches_and_policy_run_in_envoy() {
    let redis = Redis::start();
    let manifests = rendered(&format!(
        "envoy-gateway policy.json {IMAGE} --gateway public {}",
        with_password(&redis)
    ));
    let [settings, patches, extension] = [0, 1, 2].map(|position| &manifests[position]["spec"]);
    let mut proxy = Proxy {
        bootstrap: yaml(settings["bootstrap"]["value"].as_str().unwrap()),
        needs_environment: true,
        ..Proxy::new()
    };
    let log = list(&settings["telemetry"]["accessLog"]["settings"])
        .last()
        .unwrap();
    let format = json!({"log_format": {"json_format": log["format"]["json"]}});
    proxy.manager["access_log"] =
        json!([typed("access_loggers.stream.v3.StdoutAccessLog", format)]);
    let container = &settings["provider"]["kubernetes"]["envoyDeployment"]["container"];
    proxy.set_variables(&container["env"], Some("right"));
    let mounted = format!(
        "{}/plugin.wasm",
        container["volumeMounts"][0]["mountPath"].as_str().unwrap()
    );
    for patch in list(&patches["jsonPatches"]) {
        let value = serde_json::from_str(
            &patch["operation"]["value"]
                .to_string()
                .replace(&mounted, &module()),
        )
        .unwrap();
        let is_listener = patch["type"] == "type.googleapis.com/envoy.config.listener.v3.Listener";
        if is_listener {
            &mut proxy.listeners
        } else {
            &mut proxy.clusters
        }
        .push(value);
    }
    proxy
        .filters
        .push(http_filter("tollgate", &extension["wasm"][0]["config"]));
    proxy.assert_exact();
}

#[test]
fn a_sidecar_s_caller_cannot_choose_its_address_unless_it_is_named() {
    let policy = limits(json!([{"limit": 2, "per": ["address"], "window": "month"}]));
    for (flag, passes) in [("", 2), ("--forwarded-by anyone", 4)] {
        let line = format!("render istio policy.json {IMAGE} --selector a=1 {flag}");
        let manifests = Tollgate::with_policy(&policy).json(&line);
        let mut proxy = Proxy::of_istio(&yaml(&read("envoy/istio/workload-patch.yaml")));
        proxy.apply_istio(list(&manifests["items"]), "SIDECAR_INBOUND");
        let (envoy, proxy) = proxy.start();
        for host in 1..=4 {
            envoy.send(&get("/").header("x-forwarded-for", format!("192.0.2.{host}")));
        }
        assert_eq!(proxy.upstream.hits(), passes);
    }
}
