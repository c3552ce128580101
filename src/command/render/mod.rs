//! `tollgate render`: configuration around a policy.

mod access_log;
mod bridge;
mod envoy;
mod envoy_gateway;
mod inputs;
mod istio;
mod kubernetes;
mod parts;
mod redis_cluster;
mod reload;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use crate::output::Output;
use crate::replace_file::Replacement;
pub use envoy_gateway::{EnvoyGateway, new_proxy, warn_of_timeouts};
pub use istio::{Istio, STAT_TAGS_ANNOTATION};
pub use kubernetes::{GATEWAY_API, items, manifest};
pub use parts::{holder_name, merged};

#[derive(clap::Args)]
pub struct Render {
    #[command(subcommand)]
    platform: Platform,
    /// Replace this file, in one step and only on success, instead of printing
    #[arg(long, short, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Platform {
    /// A whole Envoy configuration, or the pieces to add to one
    Envoy(envoy::Envoy),
    /// The manifests for an Istio sidecar, gateway or waypoint
    #[command(
        after_help = "`tollgate deploy istio` takes the same flags, and also checks and applies the result.

Examples:
  tollgate render istio policy.yaml --image oci://registry.example.com/tollgate:0.4.0 \\
    --namespace shop --selector app=api --redis redis://redis.shop.svc.cluster.local | kubectl apply -f -
  tollgate render istio policy.yaml --workload-patch --output patch.yaml"
    )]
    Istio(Istio),
    /// The resources for a Gateway or a route of Envoy Gateway
    #[command(
        after_help = "`tollgate deploy envoy-gateway` takes the same flags, fits the result to the cluster, and applies it.

Example:
  tollgate render envoy-gateway policy.yaml --image oci://registry.example.com/tollgate:0.4.0 \\
    --gateway public --namespace shop --redis redis://redis.shop.svc.cluster.local --output tollgate.yaml"
    )]
    EnvoyGateway(EnvoyGateway),
}

impl Render {
    pub fn run(self, output: Output) -> Result<()> {
        // This fails before `--reload-dir` has put the policy in force.
        let file = self.output.as_deref().map(Replacement::of).transpose()?;
        let rendered = match self.platform {
            Platform::Envoy(envoy) => envoy.render()?,
            Platform::Istio(istio) => istio.render()?,
            Platform::EnvoyGateway(gateway) => gateway.render()?,
        };
        match file {
            Some(file) => file.finish(&text_of(rendered, output)?),
            None => print(rendered, output),
        }
    }
}

pub fn print(rendered: parts::Rendered, output: Output) -> Result<()> {
    Ok(std::io::stdout().write_all(text_of(rendered, output)?.as_bytes())?)
}

fn text_of((heading, documents): parts::Rendered, output: Output) -> Result<String> {
    if output.json {
        let whole = match documents.as_slice() {
            [only] => only.clone(),
            several => json!({"apiVersion": "v1", "kind": "List", "items": several}),
        };
        return Ok(format!("{whole:#}\n"));
    }
    let documents = documents
        .iter()
        .map(parts::yaml)
        .collect::<Result<Vec<_>>>()?;
    Ok(format!("{heading}{}", documents.join("---\n")))
}
