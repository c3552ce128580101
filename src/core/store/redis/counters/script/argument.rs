//! Writes one call of the script. Numbers are little-endian, of the byte width in brackets, and a *place* is one in KEYS.
//!
//! ```text
//! KEYS     any mark; the companions; the counters, strings first; any stream of notices; any index, and its histories
//! ARGV[1]  deadline[6] first counter's place[2] last string's place[2] groups[2], then the groups, then the runs
//! a group  algorithm[1] companion[1] figures[1] last counter's place[2] window[6] limit[6] capacity[6] figure[6]…
//!          for a calendar, whose window is 0, the edges of three windows: edge[6] × 4
//!          with a companion: how many places before its counter it is[2] lease[6]
//!          then its counters, where `room` is the load below which all the requests fit:
//!   windows and buckets  how many counters are alike[2] demand[6] room[6] debts[2] prepayments[2], then for each
//!                        debt: kind[1] cost[6] paid[6] charged_at[6] since[6] leased_at[6]
//!                        prepayment: run[2] amount[6] withheld_for[6]
//!   concurrency          the same, with slots for prepayments; debt: renews[1] id[8]; slot: run[2] id[8]
//!   balances             after their lease[6] and the day's start[6] and end[6]: room[6] spent[6] releases[2] holds[2]
//!                        release: field[7] cost[6]; hold: run[2] field[7] amount[6]
//! a run    requests[2] charges[2], and for each: place[2] action[1] need[1] cost[6] capacity[6]
//! ARGV[2]  only with a mark: serial[6] floor[6] how long the mark is kept, or 0 for ever[6] index's place[2]
//!          for each history: debt[2] its counter's place[2] kept[6] amount[6], and as text hour\0 amount\0
//! ```
//!
//! `journal.rs` has what follows for a settlement with entries.

use std::ops::Range;

use super::super::settlement::{MARK_KEPT_FOR, Owed};
use super::journal::Lists;
use super::roster::{Companion, Entry, Listed, Roster, Terms};
use super::{Options, Script, ScriptCall, Settlement, is_repetition};
use crate::bridge::resp;
use crate::charge::{Action, Change, Charge, LeaseId};
use crate::keyspace;
use crate::limit::{Algorithm, HOUR, MAX_AMOUNT, Millis, Window, write_u48};
use crate::store::interface::Charges;

/// Two names in different hash slots. With them a cluster refuses the very first unsharded call,
/// and not only one that happens to mix tenants.
const CLUSTER_TRIPWIRE: [&str; 2] = ["tg1:{a}", "tg1:{b}"];

/// A counter in its place, with its entries.
type Placed<'a> = (&'a Listed<'a>, &'a [(u16, Entry<'a>)]);

impl ScriptCall {
    /// Appends the command that applies the settlement, and then decides the requests in order.
    pub fn write(
        requests: Vec<Charges>,
        settlement: Option<&Settlement>,
        options: &Options,
        out: &mut Vec<u8>,
    ) -> Self {
        let mut runs: Vec<(Charges, usize)> = Vec::with_capacity(requests.len());
        for charges in requests {
            match runs.last_mut() {
                Some((previous, count)) if is_repetition(previous, &charges) => *count += 1,
                _ => runs.push((charges, 1)),
            }
        }
        let debts = settlement.map_or([].as_slice(), |settlement| &settlement.debts);
        let charge_count = runs.iter().map(|(charges, _)| charges.len()).sum::<usize>();
        let mut roster = Roster::with_capacity(charge_count + debts.len());
        // These are the counters' numbers until their order is known.
        let mut places = Vec::with_capacity(charge_count + debts.len());
        for (run, (charges, count)) in (1..).zip(&runs) {
            let add = |charge| roster.add_charge(charge, *count as u64, run);
            places.extend(charges.iter().map(add));
        }
        places.extend(debts.iter().map(|owed| match owed.debt.change {
            Change::Record => u16::MAX,
            _ => roster.add_debt(owed),
        }));
        roster
            .entries
            .sort_by_key(|(number, entry)| (*number, matches!(entry, Entry::Taken(..))));

        // Slots need no mark, since to renew or release one twice does no harm.
        let is_slot = |owed: &Owed| owed.debt.rate.algorithm == Algorithm::Concurrency;
        let lists = settlement.and_then(|it| it.entries.as_ref()).map(Lists::of);
        let marked = settlement.filter(|_| lists.is_some() || !debts.iter().all(is_slot));
        let has_companion = |listed: &&Listed| listed.terms.companion != Companion::None;
        let first_companion = 1 + usize::from(marked.is_some());
        let first_place = first_companion + roster.counters.iter().filter(has_companion).count();
        let (mut place_by_number, mut placed) = (vec![0; roster.counters.len()], Vec::new());
        placed.reserve(roster.counters.len());
        for (place, number) in (first_place as u16..).zip(roster.in_order()) {
            let at = usize::from(number);
            if let Some((listed, its_place)) =
                roster.counters.get(at).zip(place_by_number.get_mut(at))
            {
                *its_place = place;
                placed.push((listed, entries_of(&roster.entries, number)));
            }
        }
        for place in &mut places {
            *place = place_by_number
                .get(usize::from(*place))
                .copied()
                .unwrap_or(0);
        }
        let (of_charges, of_debts) = places.split_at(charge_count);

        let mut argument = Vec::with_capacity(64 + 40 * charge_count + 56 * debts.len());
        write_u48(&mut argument, options.deadline);
        write_groups(
            &mut argument,
            &placed,
            first_companion..first_place,
            options,
        );
        write_runs(&mut argument, &runs, of_charges);

        let hash_slot = |name| {
            if options.sharded {
                keyspace::hash_slot(name)
            } else {
                0
            }
        };
        let notifying = placed
            .iter()
            .find(|(listed, _)| !listed.terms.figures.is_empty());
        let mut last_names = Vec::from_iter(
            notifying.map(|(listed, _)| keyspace::notices(options.policy, hash_slot(listed.name))),
        );
        let ledger = marked.map(|settlement| {
            let index_place = first_place + placed.len() + last_names.len();
            let recorded = debts.iter().filter(|owed| owed.debt.recorded() > 0);
            for (count, owed) in recorded.enumerate() {
                let counter = &owed.debt.counter;
                let index = || keyspace::histories(options.policy, hash_slot(counter));
                last_names.extend((count == 0).then(index));
                last_names.push(keyspace::history(counter));
            }
            ledger_argument(settlement, of_debts, index_place)
        });
        if !options.sharded && matches!(options.script, Script::Text(_)) {
            last_names.extend(CLUSTER_TRIPWIRE.map(String::from));
        }

        let first_list = first_place + placed.len() + last_names.len();
        let key_count = first_list - 1 + lists.as_ref().map_or(0, Lists::name_count);
        let more_arguments =
            usize::from(ledger.is_some()) + lists.as_ref().map_or(0, Lists::argument_count);
        let (command, script) = match options.script {
            Script::Text(text) => ("EVAL", text),
            Script::Digest(digest) => ("EVALSHA", digest),
        };
        resp::write_array(out, 4 + key_count + more_arguments);
        for word in [command, script, itoa::Buffer::new().format(key_count)] {
            resp::write_bulk(out, word.as_bytes());
        }
        if let Some(settlement) = marked {
            resp::write_bulk(out, settlement.mark.name.as_bytes());
        }
        write_names(out, &placed);
        for name in &last_names {
            resp::write_bulk(out, name.as_bytes());
        }
        if let Some(lists) = &lists {
            lists.write_names(out);
        }
        for argument in [&argument].into_iter().chain(&ledger) {
            resp::write_bulk(out, argument);
        }
        if let Some(lists) = &lists {
            lists.write_arguments(first_list, out);
        }
        let rates = placed.iter().map(|(listed, _)| listed.terms.rate).collect();
        Self {
            runs,
            first_place: first_place as u16,
            places,
            rates,
        }
    }
}

/// `entries` is sorted by the counters' numbers.
fn entries_of<'a>(entries: &'a [(u16, Entry<'a>)], number: u16) -> &'a [(u16, Entry<'a>)] {
    let (_, later) = entries.split_at(entries.partition_point(|(other, _)| *other < number));
    let count = later
        .iter()
        .take_while(|(other, _)| *other == number)
        .count();
    later.split_at(count).0
}

/// The companions' names, and then the counters'.
fn write_names(out: &mut Vec<u8>, placed: &[Placed]) {
    for (listed, _) in placed {
        let ending = match listed.terms.companion {
            Companion::None => continue,
            Companion::Leases => keyspace::LEASES,
            _ => keyspace::GENERATION,
        };
        resp::write_joined_bulk(out, listed.name.as_bytes(), ending.as_bytes());
    }
    for (listed, _) in placed {
        resp::write_bulk(out, listed.name.as_bytes());
    }
}

/// `companions` are the places before the first counter's.
fn write_groups(
    out: &mut Vec<u8>,
    placed: &[Placed],
    mut companions: Range<usize>,
    options: &Options,
) {
    let groups: Vec<_> = placed
        .chunk_by(|(one, _), (other, _)| one.terms == other.terms)
        .collect();
    let mut place = companions.end;
    let strings = placed.partition_point(|(listed, _)| listed.terms.is_string());
    for number in [place, place + strings - 1, groups.len()] {
        write_u16(out, number);
    }
    for group in groups {
        let Some((Listed { terms, .. }, _)) = group.first() else {
            continue;
        };
        write_terms(out, terms, place + group.len() - 1, options.expected_time);
        if terms.companion != Companion::None {
            write_u16(out, place - companions.start);
            write_u48(out, terms.lease);
            companions.start += group.len();
        }
        place += group.len();
        match terms.rate.algorithm {
            Algorithm::Balance => {
                let day = terms.billing_zone.day_around(options.expected_time);
                for number in [terms.lease, day.start, day.end] {
                    write_u48(out, number);
                }
                group.iter().for_each(|balance| write_balance(out, balance));
            }
            _ => group
                .chunk_by(are_alike)
                .for_each(|alike| write_counters(out, alike)),
        }
    }
}

fn write_terms(out: &mut Vec<u8>, terms: &Terms, last_place: usize, expected_time: Millis) {
    let Terms { rate, figures, .. } = terms;
    let length = match rate.window {
        Window::Every(length) => length.get(),
        _ => 0,
    };
    out.extend([
        rate.algorithm as u8,
        terms.companion as u8,
        figures.len() as u8,
    ]);
    write_u16(out, last_place);
    for number in [length, rate.limit, rate.capacity].iter().chain(*figures) {
        write_u48(out, *number);
    }
    if length == 0 {
        let Range { start, end } = rate.window.around(expected_time);
        let previous_start = rate.window.around(start.saturating_sub(1)).start;
        for edge in [previous_start, start, end, rate.window.around(end).end] {
            write_u48(out, edge);
        }
    }
}

fn are_alike((one, its_entries): &Placed, (other, entries): &Placed) -> bool {
    (one.demand, one.room, counts(its_entries)) == (other.demand, other.room, counts(entries))
}

fn write_counters(out: &mut Vec<u8>, alike: &[Placed]) {
    let Some((listed, entries)) = alike.first() else {
        return;
    };
    write_u16(out, alike.len());
    write_u48(out, listed.demand);
    write_u48(out, listed.room);
    for count in counts(entries) {
        write_u16(out, count);
    }
    for (_, entry) in alike.iter().flat_map(|(_, entries)| *entries) {
        match entry {
            _ if listed.terms.rate.algorithm == Algorithm::Concurrency => write_slot(out, entry),
            Entry::Debt(owed) => write_debt(out, owed),
            Entry::Taken(charge, run) => {
                write_u16(out, (*run).into());
                write_u48(out, charge.cost);
                match charge.action {
                    Action::Prepay { withheld_for } => write_u48(out, withheld_for),
                    _ => write_u48(out, 0),
                }
            }
        }
    }
}

/// How many of them are debts, and how many are not.
fn counts(entries: &[(u16, Entry)]) -> [usize; 2] {
    let debts = entries.partition_point(|(_, entry)| matches!(entry, Entry::Debt(_)));
    [debts, entries.len() - debts]
}

fn write_debt(out: &mut Vec<u8>, owed: &Owed) {
    let (kind, [paid, charged_at, since]) = match owed.debt.change {
        Change::Settle(paid) => (1, [paid.amount, paid.charged_at, paid.since]),
        Change::EndPrepayment(paid) => (2, [paid.amount, paid.charged_at, paid.since]),
        Change::Undo(paid) => (3, [paid.amount, paid.charged_at, paid.since]),
        Change::RenewReservation(paid) => (5, [paid.amount, paid.charged_at, owed.arose_at]),
        _ => (4, [0; 3]),
    };
    out.push(kind);
    for number in [owed.debt.cost, paid, charged_at, since, owed.leased_at] {
        write_u48(out, number);
    }
}

fn write_slot(out: &mut Vec<u8>, entry: &Entry) {
    match entry {
        Entry::Debt(owed) => out.push(owed.debt.change.is_renewal().into()),
        Entry::Taken(_, run) => write_u16(out, (*run).into()),
    }
    out.extend(lease_of(entry).unwrap_or(0).to_le_bytes());
}

/// A renewal is a release with the largest cost, and a hold with the run 0.
fn write_balance(out: &mut Vec<u8>, (listed, entries): &Placed) {
    let entries = entries.iter().map(|(_, entry)| entry);
    let debts = entries.clone().filter_map(|entry| match entry {
        Entry::Debt(owed) => Some(&owed.debt),
        Entry::Taken(..) => None,
    });
    let costs = debts.clone().filter(|debt| !debt.change.is_renewal());
    let releases = debts.filter_map(|debt| {
        let cost = if debt.change.is_renewal() {
            u64::MAX
        } else {
            debt.cost
        };
        Some((debt.change.lease()?, cost))
    });
    let holds = entries.filter_map(|entry| match entry {
        Entry::Debt(Owed { debt, .. }) if !debt.change.is_renewal() => None,
        Entry::Debt(Owed { debt, .. }) => Some((0, lease_of(entry)?, debt.cost)),
        Entry::Taken(charge, run) => Some((*run, lease_of(entry)?, charge.cost)),
    });
    let write_field = |out: &mut Vec<u8>, lease| {
        out.push(b':');
        write_u48(out, lease);
    };
    write_u48(out, listed.room);
    write_u48(
        out,
        costs.map(|debt| debt.cost).sum::<u64>().min(MAX_AMOUNT),
    );
    write_u16(out, releases.clone().count());
    write_u16(out, holds.clone().count());
    for (lease, cost) in releases {
        write_field(out, lease);
        write_u48(out, cost);
    }
    for (run, lease, amount) in holds {
        write_u16(out, run.into());
        write_field(out, lease);
        write_u48(out, amount);
    }
}

fn lease_of(entry: &Entry) -> Option<LeaseId> {
    match entry {
        Entry::Debt(owed) => owed.debt.change.lease(),
        Entry::Taken(charge, _) => match charge.action {
            Action::TakeSlot(lease) | Action::Hold(lease) => Some(lease),
            _ => None,
        },
    }
}

fn write_runs(out: &mut Vec<u8>, runs: &[(Charges, usize)], places: &[u16]) {
    let mut places = places.iter();
    for (charges, count) in runs {
        write_u16(out, *count);
        write_u16(out, charges.len());
        for (charge, place) in charges.iter().zip(&mut places) {
            write_charge(out, charge, *place);
        }
    }
}

fn write_charge(out: &mut Vec<u8>, charge: &Charge, place: u16) {
    let action = match charge.action {
        Action::Take | Action::TakeSlot(_) | Action::Hold(_) => 1,
        Action::Prepay { .. } => 2,
        Action::Check | Action::Peek => 3,
        Action::Read | Action::ReadRecent | Action::Unlimited => 4,
    };
    // 1 lets the request pass if the counter cannot be read, and 2 also if it has no room.
    let need = match charge.may_fail() {
        true if charge.can_refuse() => 1,
        true => 2,
        false => 0,
    };
    out.extend(place.to_le_bytes());
    // 4 more says that the request waits if there is no room.
    let may_wait = charge.may_wait() && charge.action != Action::Check;
    out.extend([action, need + 4 * u8::from(may_wait)]);
    write_u48(out, charge.cost);
    write_u48(out, charge.rate.capacity);
}

/// `places` are those of the debts' counters.
fn ledger_argument(settlement: &Settlement, places: &[u16], index_place: usize) -> Vec<u8> {
    let Settlement { debts, mark, .. } = settlement;
    let mut out = Vec::with_capacity(20 + 32 * debts.len());
    let kept_for = if mark.is_swept { 0 } else { MARK_KEPT_FOR };
    for number in [mark.serial, mark.floor, kept_for] {
        write_u48(&mut out, number);
    }
    write_u16(&mut out, index_place);
    for (number, (owed, place)) in debts.iter().zip(places).enumerate() {
        let amount = owed.debt.recorded();
        if amount == 0 {
            continue;
        }
        write_u16(&mut out, number);
        out.extend(place.to_le_bytes());
        write_u48(&mut out, owed.debt.limit.history.unwrap_or(0));
        write_u48(&mut out, amount);
        let hour = owed.hour();
        let fraction = match hour % HOUR / (HOUR / 4) {
            0 => "\0",
            1 => ".25\0",
            2 => ".5\0",
            _ => ".75\0",
        };
        for (number, ending) in [(hour / HOUR, fraction), (amount, "\0")] {
            out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            out.extend_from_slice(ending.as_bytes());
        }
    }
    out
}

/// A batch is far too small to overflow this.
fn write_u16(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u16).to_le_bytes());
}
