//! `tollgate deploy`: what `render` writes, fitted to what a cluster has, and applied in a safe order.

mod envoy_gateway;
mod fleet;
mod istio;
mod kubectl;
mod rollout;
mod usage_route;

use anyhow::Result;
use serde_json::{Value, json};

use crate::output::Output;
use crate::render::{self, EnvoyGateway, Istio};
use kubectl::{Kubectl, describe};

const HEADING: &str = "# What `tollgate deploy` would apply, in this order.\n";
/// What runs proxies, and can be rolled out.
const WORKLOADS: &str = "deployments.apps,statefulsets.apps,daemonsets.apps";

#[derive(clap::Subcommand)]
pub enum Deploy {
    /// Limit a sidecar, a gateway or a waypoint. The first time, this restarts its pods
    #[command(mut_arg("workload_patch", |flag| flag.hide(true)), mut_arg("gateway", |flag| flag.hide(true)), after_help = "Example:
  tollgate deploy istio policy.yaml --image oci://registry.example.com/tollgate:0.4.0 \\
    --namespace shop --selector app=api --redis redis://redis.shop.svc.cluster.local")]
    #[group(skip)]
    Istio {
        #[command(flatten)]
        flags: Istio,
        #[command(flatten)]
        cluster: Kubectl,
    },
    /// Limit a Gateway or some of its routes. The first time, this restarts its proxies
    #[command(after_help = "Example:
  tollgate deploy envoy-gateway policy.yaml --image oci://registry.example.com/tollgate:0.4.0 \\
    --gateway public --namespace shop --redis redis://redis.shop.svc.cluster.local")]
    #[group(skip)]
    EnvoyGateway {
        #[command(flatten)]
        flags: EnvoyGateway,
        #[command(flatten)]
        cluster: Kubectl,
    },
}

impl Deploy {
    pub fn run(self, output: Output) -> Result<()> {
        let (objects, cluster) = match self {
            Self::Istio { flags, cluster } => (istio::deploy(flags, &cluster)?, cluster),
            Self::EnvoyGateway { flags, cluster } => {
                (envoy_gateway::deploy(&flags, &cluster)?, cluster)
            }
        };
        if cluster.dry_run {
            return render::print((HEADING, objects), output);
        }
        let applied = json!({"applied": Value::from_iter(objects.iter().map(describe))});
        output.report(&applied, |_| {
            vec!["The policy is applied. `tollgate doctor --admin` shows it at work.".into()]
        })
    }
}

/// Just what names an object, with these fields.
fn excerpt(object: &Value, fields: Value) -> Value {
    let metadata =
        json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
    render::merged(
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata}),
        fields,
    )
}
