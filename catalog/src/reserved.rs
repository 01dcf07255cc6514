//! Sutler's own parameters. They are no part of a revision, so instances on any revision take them, and an order can
//! bring back what was kept under an earlier catalog.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::{Violation, Window};

pub const KEEP_DELETED: &str = "keep_deleted";
pub const RESTORE_FROM: &str = "restore_from";
pub const RESTORE_BACKUP: &str = "restore_backup";
pub const MAINTENANCE_WINDOW: &str = "maintenance_window";
pub const RESERVED_PARAMETERS: [&str; 4] = [KEEP_DELETED, RESTORE_FROM, RESTORE_BACKUP, MAINTENANCE_WINDOW];

/// A schema that declares the name keeps it for itself.
pub fn is_reserved(schema: &Value, name: &str) -> bool {
    schema["properties"][name].is_null()
}

pub fn parse_duration(value: &Value) -> Option<Duration> {
    humantime::parse_duration(value.as_str()?).ok()
}

/// A malformed schema is left for its own fault.
pub(crate) fn add_to_schema(
    schema: &mut Value,
    keep_deleted: Option<Duration>,
    is_backed_up: bool,
    window: Option<&str>,
) -> Option<()> {
    let source = match (keep_deleted, is_backed_up) {
        (None, false) => None,
        (Some(_), false) => Some("a deleted instance of yours, which this one brings back"),
        (Some(_), true) => {
            Some("an instance of yours. A deleted one is brought back, and any other is copied from a backup")
        }
        (None, true) => Some("an instance of yours, which is copied from a backup"),
    };
    let window = format!(
        "When rollouts may change it, such as Sun 02:00-04:00 Europe/Zurich. By default {}",
        window.unwrap_or("at any time")
    );
    if schema.is_null() {
        *schema = json!({});
    }
    let keep = |longest| {
        format!("How long its data is kept after a delete, such as 2h or 0s. By default and at most {longest}")
    };
    let backup = format!("With {RESTORE_FROM}: the id of the backup to copy, or latest");
    let properties = schema.as_object_mut()?.entry("properties").or_insert(json!({})).as_object_mut()?;
    for (name, description) in [
        (KEEP_DELETED, keep_deleted.map(humantime::format_duration).map(keep)),
        (RESTORE_FROM, source.map(|source| format!("When ordering: the name or id of {source}"))),
        (RESTORE_BACKUP, is_backed_up.then_some(backup)),
        (MAINTENANCE_WINDOW, Some(window)),
    ] {
        if let Some(description) = description {
            properties.entry(name).or_insert(json!({"type": "string", "description": description}));
        }
    }
    Some(())
}

/// Checks those that are new or changed. The others were right under the catalog of their time.
pub fn check_reserved(
    before: &Map<String, Value>,
    after: &Map<String, Value>,
    keep_deleted: Duration,
    is_order: bool,
) -> Result<(), Vec<Violation>> {
    let fault = |name: &str, value: &Value| match (name, parse_duration(value)) {
        (KEEP_DELETED, None) => Some("must be a duration in quotes, such as \"2h\" or \"0s\"".into()),
        (KEEP_DELETED, Some(time)) if time <= keep_deleted => None,
        (KEEP_DELETED, _) => Some(format!("must be at most {}", humantime::format_duration(keep_deleted))),
        (MAINTENANCE_WINDOW, _) => value.as_str().unwrap_or_default().parse::<Window>().err(),
        _ if !is_order => Some("can only be given when ordering".into()),
        (RESTORE_BACKUP, _) if !after.contains_key(RESTORE_FROM) => Some(format!("needs {RESTORE_FROM}")),
        (RESTORE_BACKUP, _) => (!value.is_string()).then(|| "must be the id of a backup, in quotes".into()),
        _ => (!value.is_string()).then(|| "must be the name or id of an instance".into()),
    };
    let changed = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
    let violations: Vec<_> =
        changed.filter_map(|(name, value)| Some(Violation::new(name, fault(name, value)?))).collect();
    if violations.is_empty() { Ok(()) } else { Err(violations) }
}
