//! Who is calling: the attributes of one request.

use std::net::IpAddr;
use std::rc::Rc;

use ipnet::Ipv6Net;

use crate::llm::Call;
use crate::policy::{
    Account, Attribute, AttributeSet, Code, Digest, KeyRecord, KeyVerdict, MAX_LABEL_BYTES, Policy,
    RecordSources, Rejection, Source, TenantRecord, canonical,
};

/// The attributes of one request.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub caller: Caller,
    /// Whether a key counts only once the directory has vouched for it.
    pub checks_keys: bool,
    /// The start of the key's digest, which tells a flood's sender from others.
    pub key_fingerprint: Option<u64>,
    /// The whole address, where the `address` attribute is masked.
    pub ip: Option<IpAddr>,
    /// What a command cannot know, as opposed to what the request lacks. Nothing stands in for these.
    pub unknown: AttributeSet,
    /// What must wait for the request's body, that itself included.
    pub unread: AttributeSet,
    /// What the request asks of a language model. `None` if it has no body.
    pub call: Option<Rc<Call>>,
    /// Attributes whose values no record replaces, since they come from an earlier source or from a command.
    pub outranks_records: AttributeSet,
    /// Attributes whose values have come from a source that is shown.
    pub shown: AttributeSet,
    from_records: Option<Rc<RecordSources>>,
    tenant: NamedTenant,
    values: Vec<(Attribute, Value)>,
    /// Attributes that could not be read, each with the refusal that a limit which uses it gives.
    faults: Vec<(AttributeSet, Code)>,
}

/// What a request's key says of who sent it. The key itself is not kept.
#[derive(Clone, Debug, Default)]
pub enum Caller {
    /// There is no key.
    #[default]
    Anonymous,
    /// No directory has been asked about the key.
    Unverified(Digest),
    /// The directory knows the key.
    Account(Account),
    /// The directory does not take the key.
    Rejected(Rejection),
}

/// The record of a tenant that the request itself names, under `only: tenants`.
#[derive(Clone, Debug, Default)]
enum NamedTenant {
    /// It has none, or the policy has no such directory.
    #[default]
    NoRecord,
    /// The directory has not been asked.
    Unasked,
    Record(Rc<TenantRecord>),
}

/// What a request holds for one attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Single(Vec<u8>),
    /// It was sent several times, with these different values.
    Repeated(Vec<Vec<u8>>),
    /// A claim that is a list. A counter follows the `whole`.
    List {
        whole: Vec<u8>,
        elements: Vec<Vec<u8>>,
    },
}

impl Identity {
    /// A caller of whom nothing is known yet.
    pub fn new(policy: &Policy) -> Self {
        let checks_keys = policy.attributes.checks_keys();
        let has_only_tenants = policy.directory.is_some() && !checks_keys;
        let tenant = if has_only_tenants {
            NamedTenant::Unasked
        } else {
            NamedTenant::NoRecord
        };
        Self {
            checks_keys,
            from_records: policy.attributes.from_records.clone(),
            tenant,
            ..Self::default()
        }
    }

    /// A caller of whom only the tenant's name is known.
    pub fn of_tenant(policy: &Policy, tenant: &str) -> Self {
        let mut caller = Self::new(policy);
        caller.set(Attribute::TENANT, Value::Single(tenant.into()));
        caller
    }

    /// An attribute's value, or the first of several. For `key` that is its record's id.
    pub fn text(&self, attribute: Attribute) -> Option<&[u8]> {
        let recorded_plan = || Some(self.tenant_record()?.plan.as_ref()?.as_bytes());
        match (self.key_record(), attribute) {
            (Some(key), Attribute::KEY) => Some(key.id.as_bytes()),
            (Some(key), Attribute::TENANT) => Some(key.tenant.as_bytes()),
            (key, Attribute::PLAN) if key.is_some() || recorded_plan().is_some() => recorded_plan(),
            _ => match self.value(attribute)? {
                Value::Single(text) | Value::List { whole: text, .. } => Some(text),
                Value::Repeated(texts) => texts.first().map(Vec::as_slice),
            },
        }
    }

    /// What the request itself holds for an attribute.
    pub fn value(&self, attribute: Attribute) -> Option<&Value> {
        self.values
            .iter()
            .find(|(known, _)| *known == attribute)
            .map(|(_, value)| value)
    }

    /// The digest of a key that is taken at its word, because there is no directory to ask.
    pub fn unchecked_key(&self) -> Option<&Digest> {
        match &self.caller {
            Caller::Unverified(digest) if !self.checks_keys => Some(digest),
            _ => None,
        }
    }

    /// The digest of a key that the directory has yet to be asked about.
    pub fn key_to_check(&self) -> Option<&Digest> {
        match &self.caller {
            Caller::Unverified(digest) if self.checks_keys => Some(digest),
            _ => None,
        }
    }

    /// The tenant that the directory has yet to be asked about. A record's name is text.
    pub fn tenant_to_check(&self) -> Option<&str> {
        let tenant = self
            .text(Attribute::TENANT)
            .filter(|_| matches!(self.tenant, NamedTenant::Unasked))?;
        str::from_utf8(tenant)
            .ok()
            .filter(|tenant| tenant.len() <= MAX_LABEL_BYTES)
    }

    /// Whether the directory may yet change what is known of the caller.
    pub fn awaits_directory(&self) -> bool {
        self.key_to_check().is_some() || self.tenant_to_check().is_some()
    }

    /// Takes the directory's answer about the tenant that the request names.
    pub fn set_tenant_record(&mut self, record: Option<Rc<TenantRecord>>) {
        self.tenant = record.map_or(NamedTenant::NoRecord, NamedTenant::Record);
        self.read_records();
    }

    pub fn key_record(&self) -> Option<&KeyRecord> {
        if let Caller::Account(account) = &self.caller {
            Some(&account.key)
        } else {
            None
        }
    }

    pub fn tenant_record(&self) -> Option<&TenantRecord> {
        match (&self.caller, &self.tenant) {
            (Caller::Account(account), _) => account.tenant.as_deref(),
            (_, NamedTenant::Record(record)) => Some(record),
            _ => None,
        }
    }

    /// Takes the directory's answer.
    pub fn set_account(&mut self, verdict: KeyVerdict) {
        self.caller = verdict.map_or_else(Caller::Rejected, Caller::Account);
        self.read_records();
    }

    /// Goes on as if the request had come with no key.
    pub fn forget_account(&mut self) {
        self.caller = Caller::Anonymous;
        let from_records = self.from_records.as_deref().map(RecordSources::attributes);
        let recorded = from_records
            .unwrap_or_default()
            .without(self.outranks_records);
        self.values
            .retain(|(attribute, _)| !recorded.contains(*attribute));
    }

    /// Whether the attribute's value stands in a counter's name as it is.
    pub fn is_readable(&self, attribute: Attribute) -> bool {
        attribute.is_built_in()
            || self
                .from_records
                .as_ref()
                .is_some_and(|it| it.alone.contains(attribute))
    }

    /// Sets the attributes that the caller's records carry.
    fn read_records(&mut self) {
        let Some(from_records) = self.from_records.clone() else {
            return;
        };
        for (attribute, sources) in &from_records.by_attribute {
            if !self.outranks_records.contains(*attribute)
                && let Some(value) = sources.iter().find_map(|source| self.recorded(source))
            {
                self.set(*attribute, Value::Single(value.into()));
                self.shown = self.shown.union((*attribute).into());
            }
        }
    }

    fn recorded(&self, source: &Source) -> Option<String> {
        let name = source.record()?;
        let of_key = self.key_record().and_then(|key| key.attributes.get(name));
        let value = of_key.or_else(|| self.tenant_record()?.attributes.get(name))?;
        Some(if source.lowercase {
            value.to_lowercase()
        } else {
            value.clone()
        })
    }

    /// Whether it calls a model that may be named in a log. A name that `llm.models` does not have is the client's own text.
    pub fn has_listed_model(&self) -> bool {
        self.call.is_some() && self.fault_in(Attribute::MODEL.into()).is_none()
    }

    /// Whether a directory of keys has not vouched for the caller.
    pub fn is_stranger(&self) -> bool {
        self.checks_keys && self.key_record().is_none()
    }

    pub fn set(&mut self, attribute: Attribute, value: Value) {
        self.values.retain(|(known, _)| *known != attribute);
        self.values.push((attribute, value));
    }

    /// Sets `ip`, and `address` to as much of it as the policy tells apart.
    pub fn set_address(&mut self, policy: &Policy, ip: IpAddr) {
        self.ip = Some(canonical(ip));
        self.set(
            Attribute::ADDRESS,
            Value::Single(Self::masked(policy, ip).to_string().into_bytes()),
        );
    }

    /// The address that stands for all that the policy counts as one with `ip`.
    pub fn masked(policy: &Policy, ip: IpAddr) -> IpAddr {
        match canonical(ip) {
            IpAddr::V6(v6) => {
                Ipv6Net::new(v6, policy.ipv6_prefix).map_or(ip, |network| network.network().into())
            }
            v4 => v4,
        }
    }

    /// Why one of these attributes could not be read, if that is so.
    pub fn fault_in(&self, attributes: AttributeSet) -> Option<Code> {
        self.faults
            .iter()
            .find(|(faulty, _)| faulty.overlaps(attributes))
            .map(|(_, code)| *code)
    }

    pub(super) fn add_fault(&mut self, attributes: AttributeSet, code: Code) {
        self.faults.push((attributes, code));
    }
}
