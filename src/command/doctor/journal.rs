//! Whether a server has the memory for the journal.

use redis::InfoDict;
use tollgate_core::journal::FULL_AT_PERCENT;

use super::finding::Finding;

/// Says so if proxies drop this server's entries, or if nothing would make them.
pub fn room(info: &InfoDict) -> Finding {
    let figure = |name| info.get::<u64>(name).filter(|bytes| *bytes > 0);
    let Some((used, most)) = figure("used_memory").zip(figure("maxmemory")) else {
        return Finding::warning(
            "journal",
            "Redis tells of no maxmemory, so the journal cannot give way when memory runs short",
            "Set maxmemory to what Redis may use, with maxmemory-policy noeviction.",
        );
    };
    let found = format!("Redis uses {} % of its maxmemory", used * 100 / most);
    if used * 100 > most * FULL_AT_PERCENT {
        return Finding::warning(
            "journal",
            format!("{found}, and above {FULL_AT_PERCENT} % the journal gives way"),
            "Give Redis more memory, or lower the journal's per_tenant or keep.",
        );
    }
    Finding::ok("journal", format!("{found}, so there is room for calls"))
}
