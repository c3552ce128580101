//! Each pair of operations, interleaved at every step, must end as if one had run after the other.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use anyhow::Result;
use tollgate_core::classify::digest;
use tollgate_core::policy::Policy;
use tollgate_operations::RedisDirectory;
use tollgate_operations::changes::Changes;
use tollgate_operations::editor::Editor;
use tollgate_operations::fault::Fault;
use tollgate_operations::import;
use tollgate_operations::redis_link::Link;
use tollgate_operations::rights::Role;
use tollgate_operations::secrets::Consent;
use tollgate_operations::tenants::TenantChanges;
use tollgate_operations::terms::Terms;

use super::turns::{Turns, try_orders};
use super::{actor, cluster_of_one, connect, policy};
use crate::support::*;

const SEED: u64 = 26;
const KEY: (&str, &str) = ("acme", "app");
/// The tenant has room for one more.
const MOST_KEYS: usize = 2;
static TOMORROW: LazyLock<u64> = LazyLock::new(|| (now() / 1000 + 86_400) * 1000);
const CONSENT: Consent = Consent {
    restore: true,
    reassign: true,
};

/// Gives each record that works after its digest, and then whether it is listed.
const WORKING: &str = r"local call, found = redis.call, {}
    local function has(set, entry, member)
      local index = call('KEYS', 'tg1:test:index:*:' .. set)[1]
      return call('SISMEMBER', 'tg1:test:' .. set, member) == 1 and index and call('ZSCORE', index, entry)
    end
    for _, name in ipairs(call('KEYS', 'tg1:test:key:*')) do
      local sha256, text = name:sub(-64), call('GET', name)
      local key = cjson.decode(text)
      if not key.revoked and (key.expires or math.huge) > tonumber(call('TIME')[1]) then
        local is_listed = has('tenants', key.tenant, key.tenant) and has('keys:' .. key.tenant, key.id .. '\0' .. sha256, sha256)
        found[#found + 1] = { sha256, text, is_listed and 1 or 0 }
      end
    end
    return found";

/// At first the key has the secrets `old` and `revoked`, and a cap.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Create,
    Put,
    Import,
    Restore,
    Move,
    Rotate,
    Cap,
    RevokeKey,
    RevokeSecret,
    DeleteKey,
    PutTenant,
    DeleteTenant,
    Grant,
    SupportGrant,
    /// These are the tenant's own.
    Copy,
    CopyAnother,
    OwnRotate,
    OwnCap,
    OwnCapOfTenant,
}

use Operation::*;

const OF_ADMIN: [Operation; 12] = [
    Create,
    Put,
    Import,
    Restore,
    Move,
    Rotate,
    Cap,
    RevokeKey,
    RevokeSecret,
    DeleteKey,
    PutTenant,
    DeleteTenant,
];

/// Support's and a tenant's changes, each with those that could take away what it relies on.
const OF_OTHERS: [(Operation, &[Operation]); 5] = [
    (
        Copy,
        &[
            Copy,
            CopyAnother,
            Create,
            Rotate,
            Cap,
            RevokeKey,
            RevokeSecret,
            DeleteKey,
            DeleteTenant,
        ],
    ),
    (
        OwnRotate,
        &[OwnRotate, Rotate, Cap, RevokeKey, DeleteTenant],
    ),
    (OwnCap, &[Cap, Rotate, DeleteKey]),
    (OwnCapOfTenant, &[PutTenant, DeleteTenant]),
    (SupportGrant, &[Grant, OwnCap, Rotate]),
];

/// The secret that an operation has made or an empty text, or `None` if it was refused.
type Outcome = Option<String>;

/// Which operations succeeded, the records of the secrets that work, and the tenant's record.
type Ending = ([bool; 2], BTreeMap<String, String>, Option<String>);

struct Scene {
    redis: redis::Connection,
    /// Puts back what Redis held at first.
    reset: redis::Pipeline,
    policy: Policy,
    link: Link,
}

impl Operation {
    fn run(self, policy: &Policy, link: &mut Link) -> Outcome {
        match self.apply(policy, link) {
            Err(error) if !error.is::<Fault>() => panic!("{self:?}: {error:#}"),
            outcome => outcome.ok(),
        }
    }

    fn apply(self, policy: &Policy, link: &mut Link) -> Result<String> {
        if self == Import {
            let (mut directory, sheet) = (
                RedisDirectory::new(policy, link)?,
                "tenant,id,secret\nacme,app,imported",
            );
            import::Import::read(&mut directory, sheet.as_bytes(), CONSENT)?
                .write(&mut directory)?;
            return Ok(String::new());
        }
        let actor = actor(match self {
            Copy | CopyAnother | OwnRotate | OwnCap | OwnCapOfTenant => Role::Owner,
            SupportGrant => Role::Support,
            _ => Role::Admin,
        });
        let ((tenant, id), mut editor) = (KEY, Editor::new(policy, link, &actor)?);
        let own_cap = [("key".into(), "3".parse()?)];
        match self {
            Import => unreachable!(),
            Copy => return Ok(editor.copy_key(tenant, "copy", id, MOST_KEYS)?.secret),
            CopyAnother => return Ok(editor.copy_key(tenant, "another", id, MOST_KEYS)?.secret),
            OwnCap => editor.set_own_caps(tenant, Some(id), &own_cap)?,
            OwnCapOfTenant => {
                editor.set_own_caps(tenant, None, &[("tenant".into(), "3".parse()?)])?
            }
            SupportGrant => drop(editor.adjust_key(
                tenant,
                id,
                &grant("50", Some(*TOMORROW)),
                &Terms::default(),
            )?),
            Grant => drop(editor.adjust_key(tenant, id, &grant("40", None), &Terms::default())?),
            Create => {
                return Ok(editor
                    .create_key(tenant, "new", None, &Terms::default())?
                    .secret);
            }
            Rotate | OwnRotate => return Ok(editor.rotate_key(KEY, 0, None, false)?.secret),
            Put => {
                drop(editor.put_secret(KEY, digest(b"put"), None, &Terms::default(), CONSENT)?)
            }
            Restore => drop(editor.put_secret(
                KEY,
                digest(b"revoked"),
                None,
                &Terms::default(),
                CONSENT,
            )?),
            Move => drop(editor.put_secret(
                ("globex", id),
                digest(b"old"),
                None,
                &Terms::default(),
                CONSENT,
            )?),
            Cap => drop(editor.adjust_key(tenant, id, &cap("1"), &Terms::default())?),
            RevokeKey => drop(editor.revoke_key(tenant, id)?),
            RevokeSecret => drop(editor.revoke_secret(&digest(b"old"))?),
            DeleteKey => drop(editor.delete_key(tenant, id)?),
            DeleteTenant => drop(editor.delete_tenant(tenant)?),
            PutTenant => drop(editor.put_tenant(tenant, &plan("max"))?),
        }
        Ok(String::new())
    }
}

fn cap(amount: &str) -> Changes {
    Changes {
        caps: vec![("key".into(), amount.parse().unwrap())],
        ..Changes::default()
    }
}

fn grant(amount: &str, until: Option<u64>) -> Changes {
    Changes {
        grants: vec![("key".into(), amount.parse().unwrap())],
        until,
        ..Changes::default()
    }
}

fn plan(name: &str) -> TenantChanges {
    TenantChanges {
        plan: Some(name.into()),
        ..TenantChanges::default()
    }
}

impl Scene {
    fn new(redis: &Redis) -> Self {
        let (policy, mut link) = (Policy::from_value(&policy()).unwrap(), connect(redis.url()));
        let admin = actor(Role::Admin);
        let mut editor = Editor::new(&policy, &mut link, &admin).unwrap();
        editor.put_tenant(KEY.0, &plan("pro")).unwrap();
        for secret in ["old", "revoked"] {
            editor
                .put_secret(
                    KEY,
                    digest(secret.as_bytes()),
                    None,
                    &Terms::default(),
                    CONSENT,
                )
                .unwrap();
        }
        editor
            .adjust_key(KEY.0, KEY.1, &cap("5"), &Terms::default())
            .unwrap();
        editor.revoke_secret(&digest(b"revoked")).unwrap();
        let mut reset = redis::pipe();
        reset.cmd("FLUSHALL");
        for name in redis.names() {
            reset
                .cmd("RESTORE")
                .arg((&name, 0, redis.ask::<Vec<u8>>(&format!("DUMP {name}"))));
        }
        Self {
            redis: redis.connect(),
            reset,
            policy,
            link,
        }
    }

    fn reset(&mut self) {
        self.reset.exec(&mut self.redis).unwrap();
    }

    /// The records that a proxy would accept, by their digests. Each must be in the sets and their indexes.
    fn working(&mut self, case: &str) -> BTreeMap<String, String> {
        let records: Vec<(String, String, bool)> = redis::cmd("EVAL")
            .arg((WORKING, 0))
            .query(&mut self.redis)
            .unwrap();
        let are_listed = records.iter().all(|(.., is_listed)| *is_listed);
        assert!(are_listed, "a secret works and is not listed: {case}");
        records
            .into_iter()
            .map(|(sha256, record, _)| (sha256, record))
            .collect()
    }

    fn ending(&mut self, outcomes: &[Outcome; 2], case: &str) -> Ending {
        let made = outcomes.iter().zip(["the first's", "the second's"]);
        let made = made.filter_map(|(secret, name)| Some((sha256(secret.as_ref()?), name)));
        let brought = ["old", "revoked", "put", "imported"].map(|secret| (sha256(secret), secret));
        let names: BTreeMap<_, _> = made.chain(brought).collect();
        let describe =
            |(sha256, record)| (names.get(&sha256).unwrap_or(&"untold").to_string(), record);
        let working = self.working(case).into_iter().map(describe).collect();
        let plan = redis::cmd("GET")
            .arg("tg1:test:tenant:acme")
            .query(&mut self.redis)
            .unwrap();
        (outcomes.each_ref().map(Option::is_some), working, plan)
    }

    /// How it ends if they run one after the other. An import may also give up.
    fn serial_endings(&mut self, pair: [Operation; 2]) -> Vec<Ending> {
        let mut orders = vec![vec![0, 1], vec![1, 0]];
        orders.extend(
            (0..2)
                .filter(|side| pair[*side] == Import)
                .map(|side| vec![1 - side]),
        );
        let ending = |order: Vec<usize>| {
            self.reset();
            let mut outcomes = [None, None];
            for side in order {
                outcomes[side] = pair[side].run(&self.policy, &mut self.link);
            }
            self.ending(&outcomes, "in turn")
        };
        orders.into_iter().map(ending).collect()
    }
}

fn all_pairs() -> Vec<[Operation; 2]> {
    let mut pairs = Vec::new();
    for first in OF_ADMIN {
        pairs.extend(OF_ADMIN.map(|second| [first, second]));
    }
    pairs
}

fn pairs_with_other_roles() -> Vec<[Operation; 2]> {
    let mut pairs = Vec::new();
    for (one, others) in OF_OTHERS {
        pairs.extend(
            others
                .iter()
                .flat_map(|other| [[one, *other], [*other, one]]),
        );
    }
    pairs
}

/// Each of an admin's operations comes first once, against another that the seed draws.
fn some_pairs() -> Vec<[Operation; 2]> {
    let mut seconds = OF_ADMIN;
    fastrand::Rng::with_seed(SEED).shuffle(&mut seconds);
    OF_ADMIN.into_iter().zip(seconds).map(Into::into).collect()
}

fn interleave(redis: &Redis, pairs: Vec<[Operation; 2]>) {
    let (mut scene, turns, mut random) = (
        Scene::new(redis),
        Turns::before(redis),
        fastrand::Rng::with_seed(SEED),
    );
    let document = policy();
    let [mut one, mut other] = [0, 1].map(|side| connect(turns.url(side)));
    for pair in pairs {
        let allowed = scene.serial_endings(pair);
        try_orders(&mut random, |order, is_first_stopped| {
            let case = format!("{pair:?} in the order {order:?}");
            scene.reset();
            let second = || {
                let outcome = pair[1].run(&scene.policy, &mut other);
                // Should the first never go on, the second's promise must hold all the same.
                if is_first_stopped {
                    let working = scene.working(&case);
                    let is_confirmed = outcome.is_some()
                        && matches!(pair[1], RevokeKey | RevokeSecret | DeleteKey | DeleteTenant);
                    let old = working
                        .get(&sha256("old"))
                        .filter(|key| key.contains(KEY.0));
                    assert!(
                        !is_confirmed || old.is_none(),
                        "a revoked secret works: {case}"
                    );
                }
                outcome
            };
            // A policy cannot be shared between threads.
            let first = || pair[0].run(&Policy::from_value(&document).unwrap(), &mut one);
            let (outcomes, steps) = turns.run(order, first, second);
            let ending = scene.ending(&outcomes, &case);
            assert!(
                allowed.contains(&ending),
                "{case} ended as {ending:#?}, and not as one of {allowed:#?}"
            );
            steps
        });
    }
}

#[test]
fn some_pairs_on_one_redis() {
    let of_others = [[Copy, RevokeKey], [OwnCap, Cap], [SupportGrant, Grant]];
    interleave(&Redis::start(), [some_pairs(), of_others.into()].concat());
}

#[test]
fn some_pairs_on_a_cluster() {
    let likeliest = [
        [Rotate, Rotate],
        [Rotate, RevokeKey],
        [Create, DeleteTenant],
        [Copy, CopyAnother],
    ];
    interleave(&cluster_of_one(), [some_pairs(), likeliest.into()].concat());
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_on_one_redis() {
    interleave(&Redis::start(), all_pairs());
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_on_a_cluster() {
    interleave(&cluster_of_one(), all_pairs());
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_with_other_roles_on_one_redis() {
    interleave(&Redis::start(), pairs_with_other_roles());
}

#[test]
#[ignore = "it takes a while, so `make test-races` runs it"]
fn all_pairs_with_other_roles_on_a_cluster() {
    interleave(&cluster_of_one(), pairs_with_other_roles());
}
