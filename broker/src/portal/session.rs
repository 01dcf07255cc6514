//! Who is visiting, by their cookie, and whether a form is really theirs.

use std::{collections::HashMap, time::Duration};

use actix_web::{
    FromRequest, HttpRequest, HttpResponse,
    cookie::{self, Cookie, SameSite},
    dev::Payload,
    http::StatusCode,
    web::{self, Data},
};
use futures::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};
use sutler_engine::{Caller, Error};
use url::{Url, form_urlencoded};

use super::{
    links,
    page::Failure,
    seal::{Purpose, Sealed},
};
use crate::{
    app::App,
    auth::{Fingerprint, Person, is_loopback},
    server::{read_bytes, request_identity},
};

const LARGEST_FORM: usize = 1024 * 1024;

impl Purpose for Person {
    const NAME: &str = "sutler-session";
    const LIFETIME: Duration = Duration::from_hours(8);
}

#[derive(Serialize, Deserialize)]
struct Once;

impl Purpose for Once {
    const NAME: &str = "sutler-form";
    const LIFETIME: Duration = Person::LIFETIME;
}

/// An empty cookie for one purpose. The prefix keeps other hosts of the domain from setting it.
pub fn blank_cookie<T: Purpose>(app: &App, request: &HttpRequest) -> Cookie<'static> {
    let is_local =
        Url::parse(&links::origin(app, request)).is_ok_and(|url| url.scheme() == "http" && is_loopback(&url));
    let name = format!("{}{}", if is_local { "" } else { "__Host-" }, T::NAME);
    // Lax, because the identity provider and other platforms' dashboards link here.
    let cookie = Cookie::build(name, "").path("/").http_only(true).same_site(SameSite::Lax).secure(!is_local);
    cookie.max_age(cookie::time::Duration::ZERO).finish()
}

pub fn cookie<T: Purpose>(app: &App, request: &HttpRequest, sealed: &Sealed<T>) -> Cookie<'static> {
    let mut cookie = blank_cookie::<T>(app, request);
    cookie.set_value(sealed.close(&app.store));
    cookie.set_max_age(cookie::time::Duration::try_from(T::LIFETIME).ok());
    cookie
}

pub fn set(response: &mut HttpResponse, cookie: &Cookie) {
    response.add_cookie(cookie).expect("a cookie of ours is a valid header");
}

pub fn from_cookie<T: Purpose>(app: &App, request: &HttpRequest) -> Option<Sealed<T>> {
    Sealed::open(&app.store, request.cookie(blank_cookie::<T>(app, request).name())?.value())
}

/// Someone who is logged in. Anyone else is sent to do so.
pub struct Visitor {
    pub app: Data<App>,
    pub caller: Caller,
    pub session: Sealed<Person>,
}

impl Visitor {
    pub async fn of(request: &HttpRequest) -> Result<Self, Failure> {
        let app = request.app_data::<Data<App>>().expect("the server has an App").clone();
        match from_cookie::<Person>(&app, request) {
            Some(session) if !session.is_spent(&app.store).await? => {
                let caller = Caller { request_id: Some(request_identity(request)), ..session.value.caller() };
                Ok(Self { app, caller, session })
            }
            _ => Err(Failure::new(StatusCode::UNAUTHORIZED, "you are not signed in")),
        }
    }

    pub fn person(&self) -> &Person {
        &self.session.value
    }

    /// Goes in each form. Another site cannot read it.
    pub fn csrf(&self) -> &str {
        &self.session.id
    }

    /// Goes in a form whose request must not be made twice, as `once`.
    pub fn new_form(&self) -> String {
        Sealed::new(Once).close(&self.app.store)
    }

    /// Does what such a form asks for. `None` for a second click, once the first has succeeded.
    pub async fn once<R, E: From<Error>>(
        &self,
        fields: &Fields,
        work: impl Future<Output = Result<R, E>>,
    ) -> Result<Option<R>, E> {
        let too_old = Error::Invalid("this form is too old; reload its page and try again".into());
        Sealed::<Once>::open(&self.app.store, fields.text("once")).ok_or(too_old)?.once(&self.app.store, work).await
    }
}

impl FromRequest for Visitor {
    type Error = Failure;
    type Future = LocalBoxFuture<'static, Result<Self, Failure>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Self::of(&request).await })
    }
}

/// The fields of a form or a query.
#[derive(Default)]
pub struct Fields(HashMap<String, String>);

impl Fields {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).into_owned().collect())
    }

    pub fn of_query(request: &HttpRequest) -> Self {
        Self::parse(request.query_string().as_bytes())
    }

    pub async fn of_body(app: &App, request: &HttpRequest, body: web::Payload) -> Result<Self, Failure> {
        if request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
            return Err(foreign_form());
        }
        let bytes = read_bytes(app, body, LARGEST_FORM).await.map_err(|(status, cause)| Failure::new(status, cause))?;
        Ok(Self::parse(&bytes))
    }

    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Empty if absent.
    pub fn text(&self, name: &str) -> &str {
        self.raw(name).unwrap_or_default()
    }

    /// Trimmed, and absent if empty.
    pub fn given(&self, name: &str) -> Option<String> {
        Some(self.text(name).trim().to_owned()).filter(|text| !text.is_empty())
    }
}

fn foreign_form() -> Failure {
    Failure::new(StatusCode::FORBIDDEN, "this form is not from your current session; reload its page and try again")
}

/// A form that a visitor sent from one of the portal's pages. Every change takes one.
pub struct Submitted(pub Visitor, pub Fields);

impl FromRequest for Submitted {
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let (request, body) = (request.clone(), web::Payload::from_request(request, payload));
        Box::pin(async move {
            let visitor = Visitor::of(&request).await?;
            let fields = Fields::of_body(&visitor.app, &request, body.await?).await?;
            if Fingerprint::of(fields.text("csrf")) != Fingerprint::of(visitor.csrf()) {
                return Err(foreign_form().into());
            }
            Ok(Self(visitor, fields))
        })
    }
}
