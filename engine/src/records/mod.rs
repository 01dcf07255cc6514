//! The stored types, their migrations and their lifecycle. Their serialized form is the state format. No I/O.

mod action_log;
mod action_run;
mod audit;
mod audit_segment;
mod backup;
mod binding;
mod caller;
mod codec;
mod common;
mod consent;
mod deletion;
mod entries;
mod entry;
mod filter;
mod holder;
mod ids;
mod instance;
mod migration;
mod notification;
mod operation;
mod packed;
mod phase;
mod reservation;
mod rollout;
mod rotation;
mod spare;
mod status;
mod succession;
mod sweep;
mod term;
mod usage;

pub use self::{
    action_log::DRILL_PLATFORM,
    audit::{About, AuditAction, AuditEntry, AuditOutcome},
    backup::BackupReason,
    caller::{Caller, NATIVE_PLATFORM, Role},
    consent::BINDING_PREFIX,
    filter::{ClaimState, InstanceFilter},
    ids::{BindingRef, InstanceRef, Named, Owner, Remark, Subject},
    instance::{CLAIM_PLATFORM, Claimant},
    operation::{OperationKind, OperationState, Removal},
    phase::PhaseName,
    rollout::{Rollout, RolloutRoute, RolloutState},
    spare::SPARE_PLATFORM,
};
pub(crate) use self::{
    action_log::{ActionLog, NO_BACKUP},
    action_run::{ActionKind, ActionRun, StartedJob, Step, Trigger, action_timeout},
    audit::{AuditBatch, Begun, Mark, allowing},
    audit_segment::{AuditBatches, AuditSegment, SegmentIndex},
    backup::{Backup, BackupList, BackupSource, DataInDoubt, LATEST, expired, retention_span, short_id},
    binding::Binding,
    codec::{Migration, Stored, Versioned, decode, encode, encode_into},
    common::{Common, EventKind, Managed, Milestone, Origin, TimelineEntry},
    consent::{CHILD_PREFIX, CREDENTIALS, Consent},
    deletion::Deletion,
    entries::{Entries, remember_secrets},
    entry::{Entry, Login, LoginSource, Placed, Provenance, secrets_of},
    filter::matches,
    holder::Holder,
    ids::key_of,
    instance::{Control, Dependant, Dependants, Instance, Spec},
    migration::{binding_to_2, instance_to_2},
    notification::{Notice, Notification, Outgoing},
    operation::{Audited, Failure, Operation, Outcome, Stage, Task, Token, Update},
    packed::Packed,
    phase::{Phase, Request},
    reservation::{Places, Reservation, Reservations},
    rollout::{History, Run, Start},
    rotation::{Changeover, PASSWORD, Rotation},
    status::{Condition, Status},
    succession::{Identity, Predecessor, Successor},
    sweep::Sweep,
    term::Term,
    usage::{Period, Periods},
};
