//! What is known of an instance's backups, and which of them stay.

use std::{collections::HashSet, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sutler_catalog::{Backups, Retention};
use sutler_compositions::job::Snapshot;

use crate::support::{Error, Result, later};

/// As restic shows an id.
const SHORT_ID: usize = 8;
pub(crate) const LATEST: &str = "latest";
/// Of the backups from before restores. They are counted apart, so that trying several backups loses none.
const MOST_BEFORE_RESTORES: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct BackupList {
    /// Of its repository. Kept here, so that it outlasts a change of the passphrase.
    pub key: Option<String>,
    /// The store that `all` is true of. Absent after anything that may have left the repository otherwise.
    pub listed_at: Option<String>,
    /// How many have been made since the repository was listed.
    pub since_listing: u32,
    /// Oldest first.
    pub all: Vec<Backup>,
    /// A digest of the place that a load would write to.
    pub target: Option<String>,
    /// The backups from before restores that have not succeeded, oldest first. They stay until one does.
    pub held: Vec<String>,
    pub doubt: Option<DataInDoubt>,
    /// When and why the last backup failed, if it did.
    pub failure: Option<(Timestamp, String)>,
    /// When one of them was last restored, by a drill or in place.
    pub restored_at: Option<Timestamp>,
    /// Why the last drill failed, if it did.
    pub drill_failure: Option<String>,
}

/// The instance's data may not be what its owner wants, and so neither may later backups. A restore ends that, and so
/// does asking for a backup.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DataInDoubt {
    pub cause: String,
    /// The latest backup from before. It stays.
    pub trusted: Option<String>,
    /// The operator has not accepted it, so the instance is degraded.
    pub is_fault: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backup {
    pub id: String,
    pub at: Timestamp,
    pub bytes: u64,
    pub reason: BackupReason,
    /// Of the revision that it was taken under. Empty if that had none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub data_version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum BackupReason {
    Scheduled,
    Requested,
    #[strum(to_string = "before a restore")]
    BeforeRestore,
    /// Before a destructive update, repair or action.
    #[strum(to_string = "before a change")]
    BeforeChange,
    /// Before the instance was deleted.
    Final,
    /// Someone else has put it in the repository.
    Found,
}

/// One backup, with all that it takes to read it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct BackupSource {
    /// Of the instance that it was taken of.
    pub slug: String,
    pub key: String,
    pub backup: String,
    /// That instance's `BackupList::target`.
    pub target: Option<String>,
    #[serde(default)]
    pub data_version: String,
}

impl BackupReason {
    /// It is kept with the backup, since the repository may outlast Sutler's state.
    pub(crate) fn tag(self, data_version: &str) -> String {
        format!("{}:{data_version}", json!(self).as_str().unwrap_or_default()).trim_end_matches(':').into()
    }
}

impl DataInDoubt {
    pub fn message(&self) -> String {
        let way_back = self.trusted.as_deref().map_or("ID", short_id);
        format!(
            "{}; `sutler restore --backup {way_back}` goes back, and `sutler backup` accepts the data as it is",
            self.cause
        )
    }
}

pub(crate) fn short_id(id: &str) -> &str {
    id.get(..SHORT_ID).unwrap_or(id)
}

impl BackupList {
    /// By the start of its id. `latest` passes over those from before a restore, which hold what was not wanted.
    pub fn find(&self, text: &str) -> Result<&Backup> {
        let newest_first = self.all.iter().rev();
        let mut found = newest_first.clone().filter(|it| match text {
            LATEST => it.reason != BackupReason::BeforeRestore,
            start => start.len() >= SHORT_ID && it.id.starts_with(start),
        });
        found.next().ok_or_else(|| {
            let known: Vec<_> =
                newest_first.take(10).map(|it| format!("{} ({:.0})", short_id(&it.id), it.at)).collect();
            Error::Invalid(match known.is_empty() {
                true => "it has no backup".into(),
                false => format!("it has no backup '{text}'; there is {}", known.join(", ")),
            })
        })
    }

    /// The one that is meant when none is named.
    pub fn default_choice(&self) -> Result<&Backup> {
        let latest = self.find(LATEST)?;
        match self.doubt.as_ref().filter(|doubt| doubt.trusted.as_ref() != Some(&latest.id)) {
            None => Ok(latest),
            Some(DataInDoubt { cause, trusted, .. }) => {
                let before = trusted.iter().map(|id| format!(", or {} from before", short_id(id))).collect::<String>();
                Err(Error::Invalid(format!("{cause}, and it was backed up since; name a backup: {LATEST}{before}")))
            }
        }
    }

    pub fn source(&self, slug: &str, text: Option<&str>) -> Result<BackupSource> {
        let backup = text.map_or_else(|| self.default_choice(), |text| self.find(text))?;
        Ok(BackupSource {
            slug: slug.to_owned(),
            key: self.key.clone().unwrap_or_default(),
            data_version: backup.data_version.clone(),
            backup: backup.id.clone(),
            target: self.target.clone(),
        })
    }

    pub fn cast_doubt(&mut self, cause: String, is_fault: bool) {
        let latest = self.find(LATEST).ok().map(|it| it.id.clone());
        self.doubt = Some(DataInDoubt { cause, is_fault, trusted: self.doubt.take().map_or(latest, |it| it.trusted) });
    }

    /// The first is the one that matters most.
    pub fn hold(&mut self, id: &str) {
        self.held.extend((!self.held.iter().any(|it| it == id)).then(|| id.to_owned()));
        if self.held.len() > MOST_BEFORE_RESTORES {
            self.held.remove(1);
        }
    }

    /// Those that go once another has been made at `now`, for this reason.
    pub fn expiring(&self, settings: &Backups, reason: BackupReason, now: Timestamp) -> Vec<String> {
        let (before_restores, others): (Vec<_>, Vec<_>) =
            self.all.iter().partition(|it| it.reason == BackupReason::BeforeRestore);
        let new = (reason != BackupReason::BeforeRestore).then_some(now);
        let times: Vec<_> = others.iter().map(|it| it.at).chain(new).collect();
        let (span, excess) =
            (retention_span(settings, now), before_restores.len().saturating_sub(MOST_BEFORE_RESTORES));
        let old =
            before_restores.into_iter().enumerate().filter(|(place, it)| *place < excess || later(it.at, span) < now);
        let gone = expired(&times, &settings.keep).into_iter().map(|place| others[place]).chain(old.map(|(_, it)| it));
        let trusted = self.doubt.as_ref().and_then(|doubt| doubt.trusted.as_ref());
        gone.map(|it| &it.id).filter(|id| !self.held.contains(id) && trusted != Some(id)).cloned().collect()
    }

    /// The repository has these, and no others.
    pub fn relist(&mut self, snapshots: &[Snapshot]) {
        (self.since_listing, self.all) = (0, snapshots.iter().map(Backup::from).collect());
    }
}

impl From<&Snapshot> for Backup {
    fn from(Snapshot { id, at, bytes, tag }: &Snapshot) -> Self {
        let (reason, data_version) = tag.split_once(':').unwrap_or((tag, ""));
        Self {
            id: id.clone(),
            at: *at,
            bytes: *bytes,
            data_version: data_version.into(),
            reason: serde_json::from_value(json!(reason)).unwrap_or(BackupReason::Found),
        }
    }
}

/// The places of those that no rule keeps. `times` has the oldest first, and its last always stays.
pub(crate) fn expired(times: &[Timestamp], keep: &Retention) -> Vec<usize> {
    let newest_first = || times.iter().enumerate().rev();
    let mut kept: HashSet<_> = newest_first().take(keep.last.max(1).into()).map(|(place, _)| place).collect();
    for (most, period) in [(keep.hourly, "%F %H"), (keep.daily, "%F"), (keep.weekly, "%G %V"), (keep.monthly, "%Y %m")]
    {
        let mut seen = HashSet::new();
        let firsts =
            newest_first().filter(|(_, at)| seen.insert(at.to_zoned(TimeZone::UTC).strftime(period).to_string()));
        kept.extend(firsts.take(most.into()).map(|(place, _)| place));
    }
    (0..times.len()).filter(|place| !kept.contains(place)).collect()
}

/// How long backups outlive their instance: as far back as the retention reaches.
pub(crate) fn retention_span(Backups { keep, schedule, .. }: &Backups, now: Timestamp) -> Duration {
    let hours = [(keep.hourly, 1), (keep.daily, 24), (keep.weekly, 7 * 24), (keep.monthly, 31 * 24)];
    let spans = hours.map(|(count, each)| Duration::from_hours(u64::from(count) * each));
    spans.into_iter().fold(schedule.period(now).saturating_mul(keep.last.into()), Duration::max)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use sutler_catalog::Schedule;

    use super::*;

    fn every(hours: i64, count: i64) -> Vec<Timestamp> {
        // A Monday.
        let start: Timestamp = "2027-01-04T01:00:00Z".parse().unwrap();
        (0..count).map(|number| start + SignedDuration::from_hours(number * hours)).collect()
    }

    fn kept(times: &[Timestamp], keep: Retention) -> Vec<usize> {
        let gone = expired(times, &keep);
        (0..times.len()).filter(|place| !gone.contains(place)).collect()
    }

    #[test]
    fn the_latest_of_each_day_and_week_stays() {
        let keep = Retention { last: 1, daily: 3, ..Retention::default() };
        assert_eq!(kept(&every(24, 31), keep), [13, 20, 27, 28, 29, 30]);
        assert_eq!(kept(&every(6, 10), Retention { weekly: 0, ..keep }), [3, 7, 9]);
    }

    #[test]
    fn a_burst_pushes_out_only_its_own_day() {
        let mut times = every(24, 7);
        times.extend(std::iter::repeat_n(times[6], 100));
        assert_eq!(kept(&times, Retention::default()), [0, 1, 2, 3, 4, 5, 102, 103, 104, 105, 106]);
    }

    fn keeping_the_last() -> Backups {
        let (daily, timeout) = (Schedule::Every(86_400), Duration::ZERO);
        let (repository, secret, image) = Default::default();
        let keep = Retention { last: 1, hourly: 0, daily: 0, weekly: 0, monthly: 0 };
        Backups { repository, secret, schedule: daily.clone(), keep, drill: None, state: daily, timeout, image }
    }

    /// An hour apart, and named by their places.
    fn list(reasons: &[BackupReason]) -> BackupList {
        let timed = reasons.iter().zip(every(1, reasons.len() as i64)).enumerate();
        let all = timed.map(|(place, (&reason, at))| Backup {
            id: place.to_string(),
            at,
            bytes: 1,
            data_version: String::new(),
            reason,
        });
        BackupList { all: all.collect(), ..BackupList::default() }
    }

    #[test]
    fn the_last_stays_however_old_it_is_and_restores_do_not_push_it_out() {
        use BackupReason::{BeforeRestore, Scheduled};
        let (mut list, settings) = (list(&[Scheduled, Scheduled, BeforeRestore, BeforeRestore]), keeping_the_last());
        let (soon, much_later) = (every(1, 6)[5], every(24 * 400, 2)[1]);
        assert_eq!(list.expiring(&settings, BeforeRestore, soon), ["0"]);
        assert_eq!(list.expiring(&settings, Scheduled, soon), ["0", "1"]);
        list.hold("2");
        assert_eq!(list.expiring(&settings, BeforeRestore, much_later), ["0", "3"]);
    }

    #[test]
    fn after_a_doubt_the_earlier_backup_stays_and_a_later_one_is_never_taken_unasked() {
        let (mut list, mut later) = (list(&[BackupReason::Scheduled]), list(&[BackupReason::Scheduled; 2]));
        list.cast_doubt("it was made anew".into(), false);
        assert_eq!(list.default_choice().unwrap().id, "0");
        list.all.extend(later.all.pop());
        list.cast_doubt("a restore has failed".into(), true);
        let refusal = list.default_choice().err().unwrap().to_string();
        assert_eq!(
            refusal,
            "a restore has failed, and it was backed up since; name a backup: latest, or 0 from before"
        );
        assert_eq!(list.expiring(&keeping_the_last(), BackupReason::Scheduled, every(1, 3)[2]), ["1"]);
    }
}
