//! Requests to the API server: bounded in time, with answers sorted into the store's errors.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The API server's own answer, or `Unavailable` if none comes in time.
pub(super) async fn answer<T>(request: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(TIMEOUT, request).await.map_err(|_| {
        Error::unavailable(format!("the Kubernetes API server did not answer within {} s", TIMEOUT.as_secs()))
    })
}

pub(super) async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    answer(request).await?.map_err(Error::from)
}

/// None only if the server says that this very object is missing. A missing CRD is a 404 too, and is no proof that a
/// record is gone.
pub(super) async fn send_for<T>(name: &str, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
    match answer(request).await? {
        Err(kube::Error::Api(status))
            if status.code == 404 && status.details.as_ref().is_some_and(|details| details.name == name) =>
        {
            Ok(None)
        }
        other => Ok(Some(other?)),
    }
}

pub(super) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let reason = match &error {
            kube::Error::Api(status) => match status.code {
                409 => return Error::Conflict,
                413 => return Error::TooLarge,
                code => format!("the Kubernetes API server answered {code}: {}", status.message),
            },
            other => {
                let causes = std::iter::successors(Some(other as &dyn std::error::Error), |error| error.source());
                let root = causes.last().map(ToString::to_string).unwrap_or_default();
                format!("cannot reach the Kubernetes API server: {root}")
            }
        };
        Error::Unavailable { reason, source: Some(Arc::new(error)) }
    }
}

#[cfg(test)]
mod cluster {
    use kube::api::{Api, ApiResource, DynamicObject};
    use kube::core::GroupVersionKind;

    use super::*;

    #[tokio::test]
    async fn a_kind_that_is_not_served_does_not_mean_absent() {
        let client = sutler_tests::cluster::client().await;
        for group in ["sutler.dev", "unserved.sutler.dev"] {
            let unserved = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", "Unserved"));
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), "default", &unserved);
            assert!(matches!(send_for("a", api.get("a")).await, Err(Error::Unavailable { .. })));
        }
    }
}
