//! The `tollgate` command. It shares the filter's loader and its state machine.

mod backup;
mod calls;
mod cases;
mod check;
mod counters;
mod credit;
mod deploy;
mod deployment;
mod described_request;
mod directory;
mod doctor;
mod expiry;
mod explain;
mod feed_flags;
mod notices;
mod open_streams;
mod output;
mod policy_file;
mod prices;
mod redis_flags;
mod remedies;
mod render;
mod replace_file;
mod replay;
mod reservation;
mod schema;
mod serve;
mod statement;
mod waits;
mod warnings;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use serde_json::json;

use output::Output;
use policy_file::{Located, Mistakes};

/// Check, deploy and operate Tollgate rate-limit policies.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  tollgate check policy.yaml
  tollgate render envoy policy.yaml --upstream 127.0.0.1:8080 --redis redis://127.0.0.1 --output envoy.yaml
  export TOLLGATE_POLICY=policy.yaml TOLLGATE_REDIS=redis://127.0.0.1
  tollgate keys create --tenant acme --key crm-sync
  tollgate usage --tenant acme"
)]
struct Arguments {
    #[command(subcommand)]
    command: Task,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Validate a policy, and name every mistake in it
    Check(check::Check),
    /// Show which limits apply to a request, and why the others do not
    Explain(explain::Explain),
    /// Run timed requests through a policy, and compare the verdicts with those expected
    Test(cases::Test),
    /// Write the Envoy, Istio or Envoy Gateway configuration for a policy
    Render(render::Render),
    /// Put a policy into a Kubernetes cluster, under Istio or Envoy Gateway
    #[command(subcommand)]
    Deploy(deploy::Deploy),
    /// Check a Redis and a running Envoy against the policy, and say what to change
    Doctor(doctor::Doctor),
    /// Turn a public price list into a policy's llm section
    Prices(prices::Prices),
    /// Print the policy's JSON Schema, for editors
    #[command(after_help = "Example:\n  tollgate schema > tollgate.schema.json")]
    Schema,
    /// Manage the keys in the Redis directory
    #[command(subcommand)]
    Keys(directory::Keys),
    /// Manage the tenants in the Redis directory
    #[command(subcommand)]
    Tenants(directory::Tenants),
    /// Refuse an address range, a tenant or a key with 403, or list those that are
    Block(directory::BlockFlags),
    /// Lift a block
    Unblock(directory::Unblock),
    /// Show who has used most of each limit now
    Top(counters::Top),
    /// Show what a tenant or a key has used, or export the history
    Usage(counters::Usage),
    /// Show one billing period of a tenant: its use, and what became of its credit
    Statement(statement::StatementFlags),
    /// List a tenant's latest calls and refusals, or find one by its id
    Calls(calls::Calls),
    /// Clear a key's or a tenant's counters
    Reset(counters::Reset),
    /// Book payments and refunds, and show a tenant's balance
    #[command(subcommand)]
    Credit(credit::CreditTask),
    /// Print the notices that limits' `notify` has made
    Notices(notices::Notices),
    /// Save all that a policy has stored which cannot be made again
    Backup(backup::Backup),
    /// Add a backup to a Redis that is new, or has come back empty
    Restore(backup::Restore),
    /// Offer the management commands over HTTP, and deliver notices to a webhook
    Serve(serve::Serve),
    /// Run an access log through a policy, and report who would have been refused
    Replay(replay::Replay),
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(tollgate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let Arguments { command, json } =
        Arguments::try_parse().unwrap_or_else(|error| without_stray_value(error).exit());
    let output = Output { json };
    output::show_diagnostics();
    let Err(error) = run(command, output) else {
        return ExitCode::SUCCESS;
    };
    // A reader such as `head` has seen enough.
    if error
        .downcast_ref::<std::io::Error>()
        .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
    {
        report(&remedies::with_remedy(error), output);
    }
    ExitCode::FAILURE
}

fn report(error: &anyhow::Error, output: Output) {
    let Some(Mistakes(first, total)) = error.downcast_ref() else {
        let located = error.downcast_ref::<Located>();
        let details =
            located.map_or_else(|| json!({"message": format!("{error:#}")}), |at| json!(at));
        return output.error(error, json!({"error": details}));
    };
    output.error(
        error,
        json!({"error": first.first(), "errors": first, "errorCount": total}),
    );
    for mistake in first.iter().skip(1) {
        output::complain(&mistake.to_string());
    }
    if *total > first.len() {
        output::complain(&format!(
            "and {}",
            output::count(total - first.len(), "more mistake")
        ));
    }
}

/// A word that no flag takes may be a secret, or a URL with a password.
fn without_stray_value(mut error: clap::Error) -> clap::Error {
    let is_value = matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'));
    if error.kind() == clap::error::ErrorKind::UnknownArgument && is_value {
        error.insert(ContextKind::InvalidArg, ContextValue::String("…".into()));
    }
    error
}

fn run(command: Task, output: Output) -> Result<()> {
    match command {
        Task::Check(command) => command.run(output),
        Task::Explain(command) => command.run(output),
        Task::Test(command) => command.run(output),
        Task::Prices(command) => command.run(output),
        Task::Doctor(command) => command.run(output),
        Task::Block(command) => command.run(output),
        Task::Unblock(command) => command.run(output),
        Task::Top(command) => command.run(output),
        Task::Render(command) => command.run(output),
        Task::Deploy(command) => command.run(output),
        Task::Schema => schema::print(),
        Task::Keys(command) => command.run(output),
        Task::Tenants(command) => command.run(output),
        Task::Usage(command) => command.run(output),
        Task::Statement(command) => command.run(output),
        Task::Calls(command) => command.run(output),
        Task::Reset(command) => command.run(output),
        Task::Credit(command) => command.run(output),
        Task::Notices(command) => command.run(output),
        Task::Backup(command) => command.run(output),
        Task::Restore(command) => command.run(output),
        Task::Serve(command) => command.run(),
        Task::Replay(command) => command.run(output),
        Task::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tollgate", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    }
}
