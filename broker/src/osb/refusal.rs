//! Errors, in OSB's terms.

use std::fmt;

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use serde_json::json;
use sutler_engine::Error;

use super::{shortened, without_nulls};
use crate::auth::Denied;

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    code: Option<&'static str>,
    description: String,
    instance_usable: Option<bool>,
}

impl Refusal {
    pub fn new(status: StatusCode, description: impl fmt::Display) -> Self {
        Self { status, code: None, description: shortened(description.to_string()), instance_usable: None }
    }

    pub fn invalid(description: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, description)
    }

    pub fn async_required() -> Self {
        let description = "this needs a platform that can poll: add accepts_incomplete=true";
        Self { code: Some("AsyncRequired"), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, description) }
    }

    pub fn by_safeguard(description: &str, instance_usable: bool) -> Self {
        Self { instance_usable: Some(instance_usable), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, description) }
    }

    /// For a provision or a bind. There, Cloud Controller answers a 422 that it does not know by deleting what it
    /// asked for, and Korifi repeats for ever anything but a 400, 409 or 422.
    pub fn of_creation(error: Error) -> Self {
        let is_known = matches!(error, Error::Busy(_) | Error::VersionConflict(_));
        match Self::from(error) {
            refusal if refusal.status == StatusCode::UNPROCESSABLE_ENTITY && !is_known => {
                Self { status: StatusCode::BAD_REQUEST, ..refusal }
            }
            refusal => refusal,
        }
    }

    /// For a deprovision or an unbind.
    pub fn of_removal(error: Error) -> Self {
        match error {
            Error::NotFound(_) => Self::new(StatusCode::GONE, error),
            error => error.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let unprocessable = |code| (StatusCode::UNPROCESSABLE_ENTITY, code);
        let (status, code) = match error {
            Error::Invalid(_) | Error::Parameters(_) => (StatusCode::BAD_REQUEST, None),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, None),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, None),
            Error::Conflict(_) => (StatusCode::CONFLICT, None),
            Error::Busy(_) => unprocessable(Some("ConcurrencyError")),
            Error::VersionConflict(_) => unprocessable(Some("MaintenanceInfoConflict")),
            Error::Unsupported(_) => unprocessable(None),
            Error::NotBindable(_) => unprocessable(Some("BindingNotSupported")),
            Error::QuotaExceeded(_) => unprocessable(Some("QuotaExceeded")),
            Error::InUse(_) => unprocessable(Some("InUseError")),
            Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
            Error::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, None),
        };
        Self { code, ..Self::new(status, error) }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::new(denied.status(), denied)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.description)
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        match self.status {
            StatusCode::UNAUTHORIZED => response.insert_header((header::WWW_AUTHENTICATE, r#"Basic realm="sutler""#)),
            StatusCode::TOO_MANY_REQUESTS => response.insert_header((header::RETRY_AFTER, "1")),
            StatusCode::GONE => return response.json(json!({})),
            _ => &mut response,
        };
        let Self { code, description, instance_usable, .. } = self;
        response
            .json(without_nulls(json!({"error": code, "description": description, "instance_usable": instance_usable})))
    }
}
