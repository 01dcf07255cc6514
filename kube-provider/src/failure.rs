//! What a failed request means.

use kube::core::Status;
use sutler_compositions::provider::Error;

pub enum Failure {
    /// The API server answered.
    Refused(Box<Status>),
    Other(Error),
}

/// Refusals that pass by themselves, though their code says otherwise.
const PASSING: [&str; 4] =
    ["is being terminated", "status unknown for quota", "error looking up service account", "not yet ready to handle"];

const IMMUTABLE: [&str; 5] =
    ["immutable", "updates to statefulset spec", "may not change", "cannot change roleRef", "updates may not"];

impl Failure {
    pub fn code(&self) -> u16 {
        match self {
            Self::Refused(status) => status.code,
            Self::Other(_) => 0,
        }
    }

    /// The fields whose values do not fit the schema of a custom resource.
    pub fn invalid_fields(&self) -> Vec<&str> {
        let Self::Refused(status) = self else { return Vec::new() };
        status.details.iter().flat_map(|details| &details.causes).map(|cause| cause.field.as_str()).collect()
    }

    /// The fields, if this refuses a change to fields that are fixed at creation.
    pub fn immutable_fields(&self) -> Option<String> {
        let Self::Refused(status) = self else { return None };
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let fixed = causes.filter(|cause| IMMUTABLE.iter().any(|words| cause.message.contains(words)));
        let mut fields: Vec<&str> = fixed.map(|cause| cause.field.as_str()).collect();
        fields.dedup();
        (status.code == 422 && !fields.is_empty()).then(|| fields.join(", "))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Refused(status) => status,
            Failure::Other(error) => return error,
        };
        // Server-side apply reports a field that does not fit the schema as an internal error.
        let malformed = status.message.contains("failed to create typed patch object");
        let lasting = matches!(status.code, 400 | 403 | 404 | 405 | 413 | 415 | 422)
            && !PASSING.iter().any(|words| status.message.contains(words));
        Self::new(&status.message, malformed || lasting).with_source(status)
    }
}
