//! Errors, in the REST API's terms.

use std::fmt;

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use sutler_engine::Error;

use super::wire::{FieldProblem, Problem};
use crate::auth::Denied;

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    pub problem: Problem,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl fmt::Display) -> Self {
        let code = match status {
            StatusCode::BAD_REQUEST => "Invalid".to_owned(),
            _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        Self { status, problem: Problem { code, message: message.to_string(), fields: Vec::new() } }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, code) = match error {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "Invalid"),
            Error::Parameters(_) => (StatusCode::BAD_REQUEST, "InvalidParameters"),
            Error::Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "NotFound"),
            Error::Conflict(_) => (StatusCode::CONFLICT, "Conflict"),
            Error::Busy(_) => (StatusCode::CONFLICT, "Busy"),
            Error::VersionConflict(_) => (StatusCode::CONFLICT, "Stale"),
            Error::InUse(_) => (StatusCode::CONFLICT, "InUse"),
            Error::Unsupported(_) => (StatusCode::UNPROCESSABLE_ENTITY, "Refused"),
            Error::NotBindable(_) => (StatusCode::UNPROCESSABLE_ENTITY, "NotBindable"),
            Error::QuotaExceeded(_) => (StatusCode::UNPROCESSABLE_ENTITY, "QuotaExceeded"),
            Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
            Error::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "InternalServerError"),
        };
        let message = error.to_string();
        let violations = if let Error::Parameters(violations) = error { violations } else { Vec::new() };
        let fields = violations.into_iter().map(|it| FieldProblem { field: it.field, message: it.message }).collect();
        Self { status, problem: Problem { code: code.to_owned(), message, fields } }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::new(denied.status(), denied)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.problem.message)
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(&self.problem)
    }
}
