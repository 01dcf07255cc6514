//! Sentences that the command line and the portal share.

use jiff::Timestamp;
use sutler_catalog::Retention;
use sutler_engine::BackupStatus;

pub const RESTARTS: &str = "This restarts the service, or takes effect only at its next start.";

/// `1 plan`, `2 plans`.
pub fn count(number: impl std::borrow::Borrow<usize>, noun: &str) -> String {
    format!("{} {noun}{}", number.borrow(), if *number.borrow() == 1 { "" } else { "s" })
}

/// What to tell someone who rotates or removes a binding, given the keys that all bindings share.
pub fn shared_secret(keys: &[String]) -> Option<String> {
    let names: Vec<_> = keys.iter().map(|key| if key == "*" { "their credentials" } else { key }).collect();
    (!keys.is_empty()).then(|| {
        format!(
            "All bindings of this instance share one secret, in {}. It stays valid when a binding is replaced or \
             removed, or expires, so whoever has it keeps access.",
            names.join(", ")
        )
    })
}

/// What to tell someone who deletes an instance whose resources stay for so many seconds.
pub fn kept_for(seconds: u64) -> Option<String> {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length))?;
    let time = format!("{} {unit}{}", seconds / length, if seconds == length { "" } else { "s" });
    (seconds > 0).then(|| format!("Its data is kept for up to {time}, and an undelete brings it back."))
}

pub fn ago(time: &Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(*time).as_secs();
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    match units.into_iter().find(|(length, _)| seconds.abs() >= *length) {
        Some((length, unit)) if seconds > 0 => format!("{} ago", count((seconds / length) as usize, unit)),
        Some((length, unit)) => format!("in {}", count((-seconds / length) as usize, unit)),
        None => "just now".to_owned(),
    }
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

pub fn retention(Retention { last, hourly, daily, weekly, monthly }: &Retention) -> String {
    let rules = [(hourly, "hourly"), (daily, "daily"), (weekly, "weekly"), (monthly, "monthly")];
    let others = rules.into_iter().filter(|(most, _)| **most > 0).map(|(most, period)| format!(", {most} {period}"));
    format!("the last {last}{}", others.collect::<String>())
}

/// Labels, each with its fact.
pub fn backup_facts(status: &BackupStatus) -> Vec<(&'static str, String)> {
    let latest = status.latest.as_ref().map(|it| format!("the last was {}, of {}", ago(&it.at), size(it.bytes)));
    let parts = [
        status.not_backed_up.as_ref().map(|why| format!("not backed up: {why}")),
        status.late.then(|| "late".into()),
        latest.or(status.not_backed_up.is_none().then(|| "none yet".into())),
        status.next_at.map(|at| format!("the next is due at {at:.0}")),
    ];
    let restored = status.latest.as_ref().map(|_| status.restored_at.as_ref().map_or("never".into(), ago));
    let facts = [
        ("Backups", Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))),
        ("Data in doubt", status.doubt.clone()),
        ("Last backup failed", status.failure.clone()),
        ("Last restored", restored),
        ("Last drill failed", status.drill_failure.clone()),
    ];
    facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))).collect()
}
