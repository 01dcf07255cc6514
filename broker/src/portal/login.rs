//! Getting in and out: by OpenID Connect, or by a link that works once.

use std::{cmp::Reverse, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    cookie::Cookie,
    http::StatusCode,
    web::{Data, Payload},
};
use anyhow::anyhow;
use askama::Template;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sutler_compositions::digest;
use sutler_engine::Caller;

use super::{
    assets, links,
    page::{Answer, Page, redirect},
    seal::{Purpose, Sealed},
    session::{self, Fields, Visitor},
    words,
};
use crate::{
    app::App,
    auth::{Attempt, Fingerprint, Person},
};

/// Browsers drop a larger one without a word.
const LARGEST_COOKIE: usize = 4000;
/// Proxies limit the size of a request's cookies.
const MOST_SIGN_INS: usize = 5;
const STALE_LINK: &str = "this link has expired or has been used";

#[derive(Serialize, Deserialize)]
struct Pending {
    attempt: Attempt,
    next: String,
}

impl Purpose for Pending {
    const NAME: &str = "sutler-login";
    const LIFETIME: Duration = Duration::from_mins(15);
}

/// Each tab of a browser may have begun a sign-in, so each has a cookie of its own.
fn cookie_of_sign_in(mut cookie: Cookie<'static>, state: &str) -> Cookie<'static> {
    cookie.set_name(format!("{}-{}", cookie.name(), &digest::of_bytes(state.as_bytes())[..12]));
    cookie
}

/// Those that this browser has begun, newest first.
fn pending_sign_ins(app: &App, request: &HttpRequest) -> Vec<Pending> {
    let blank = session::blank_cookie::<Pending>(app, request);
    let cookies = request.cookies().map(|cookies| cookies.clone()).unwrap_or_default();
    let own = cookies.iter().filter(|cookie| cookie.name().starts_with(blank.name()));
    let mut all: Vec<_> = own.filter_map(|cookie| Sealed::<Pending>::open(&app.store, cookie.value())).collect();
    all.sort_by_key(|sealed| Reverse(sealed.expires_at));
    all.into_iter().map(|sealed| sealed.value).collect()
}

fn end_of(app: &App, request: &HttpRequest, pending: &Pending) -> Cookie<'static> {
    cookie_of_sign_in(session::blank_cookie::<Pending>(app, request), &pending.attempt.state)
}

/// Tells the browser that has opened a link from others.
#[derive(Serialize, Deserialize)]
struct LinkOpener;

impl Purpose for LinkOpener {
    const NAME: &str = "sutler-link-opener";
    const LIFETIME: Duration = Ticket::LIFETIME;
}

/// Holds the name of the operator who asked for it.
#[derive(Serialize, Deserialize)]
struct Ticket(String);

impl Purpose for Ticket {
    const NAME: &str = "sutler-login-link";
    const LIFETIME: Duration = Duration::from_mins(10);
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LoginLink {
    /// Logs one browser in to the portal as the operator.
    pub url: String,
    pub expires_at: Timestamp,
}

pub async fn mint_link(app: &App, request: &HttpRequest, caller: &Caller) -> sutler_engine::Result<LoginLink> {
    caller.must_be_operator("make a login link")?;
    app.engine.operations.record_access(caller, "make a login link").await;
    let ticket = Sealed::new(Ticket(caller.name.clone()));
    let url = format!("{}/portal/link?ticket={}", links::origin(app, request), ticket.close(&app.store));
    Ok(LoginLink { url, expires_at: ticket.expires_at })
}

#[derive(Default, Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    /// Where logging in by OpenID Connect starts.
    start: Option<String>,
    ticket: Option<&'a str>,
    problem: Option<&'a str>,
    has_left: bool,
}

impl LoginPage<'_> {
    fn new(app: &App, next: &str) -> Self {
        let start = app.auth.oidc.as_ref().map(|_| links::with_query("/portal/login/start", &[("next", next)]));
        Self { start, ..Self::default() }
    }
}

/// `next` is where another try is to lead.
fn refuse_login(app: &App, status: StatusCode, problem: &str, next: &str) -> Answer {
    Page::outside("Sign in").status(status).show(&LoginPage { problem: Some(problem), ..LoginPage::new(app, next) })
}

async fn start_session(app: &App, request: &HttpRequest, session: Sealed<Person>, next: &str) -> Answer {
    let (person, cookie) = (&session.value, session::cookie(app, request, &session));
    if cookie.value().len() > LARGEST_COOKIE {
        let problem = format!(
            "your {} groups do not fit in a session; the operator can narrow --oidc-team-prefix, --oidc-teams or \
             --oidc-owners",
            person.teams.len() + person.platform_owners.len()
        );
        return refuse_login(app, StatusCode::FORBIDDEN, &problem, next);
    }
    app.engine.operations.record_access(&person.caller(), "log in").await;
    let mut response = HttpResponse::SeeOther();
    // A new session would end the forms that this person has open in other tabs.
    if !Visitor::of(request).await.is_ok_and(|visitor| visitor.person() == person) {
        response.cookie(cookie);
    }
    Ok(response.insert_header(("location", links::inside(next))).finish())
}

pub async fn welcome(app: Data<App>, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    Page::outside("Sign in")
        .show(&LoginPage { has_left: query.raw("left").is_some(), ..LoginPage::new(&app, query.text("next")) })
}

pub async fn start(app: Data<App>, request: HttpRequest) -> Answer {
    let Some(oidc) = &app.auth.oidc else { return Ok(redirect("/portal/login")) };
    let next = links::inside(Fields::of_query(&request).text("next")).to_owned();
    let (url, attempt) = match oidc.begin(format!("{}/portal/callback", links::origin(&app, &request))).await {
        Ok(begun) => begun,
        Err(error) => {
            tracing::warn!("{error:#}");
            return refuse_login(&app, StatusCode::BAD_GATEWAY, &format!("{error}; Sutler's log says why"), &next);
        }
    };
    let (pending, mut response) = (Sealed::new(Pending { attempt, next }), HttpResponse::SeeOther());
    response.cookie(cookie_of_sign_in(session::cookie(&app, &request, &pending), &pending.value.attempt.state));
    for old in pending_sign_ins(&app, &request).iter().skip(MOST_SIGN_INS - 1) {
        response.cookie(end_of(&app, &request, old));
    }
    Ok(response.insert_header(("location", url.as_str())).finish())
}

pub async fn callback(app: Data<App>, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    let is_answered = |it: &Pending| Fingerprint::of(&it.attempt.state) == Fingerprint::of(query.text("state"));
    let pending = pending_sign_ins(&app, &request).into_iter().find(is_answered);
    let Some((oidc, pending)) = app.auth.oidc.as_ref().zip(pending) else {
        let problem = "this sign-in took too long, or began in another browser";
        return refuse_login(&app, StatusCode::BAD_REQUEST, problem, "");
    };
    let person = match query.given("error_description").or(query.given("error")) {
        Some(cause) => Err(anyhow!("the identity provider refused: {cause}")),
        None => oidc.finish(&pending.attempt, query.text("code")).await,
    };
    let mut response = match person {
        Ok(person) => start_session(&app, &request, Sealed::new(person), &pending.next).await?,
        Err(error) => {
            tracing::warn!(cause = format!("{error:#}"), "a login failed");
            refuse_login(&app, StatusCode::FORBIDDEN, &error.to_string(), &pending.next)?
        }
    };
    session::set(&mut response, &end_of(&app, &request, &pending));
    Ok(response)
}

/// Only shows a button, because chat programs and browsers fetch links that nobody has clicked.
pub async fn open_link(app: Data<App>, request: HttpRequest) -> Answer {
    let query = Fields::of_query(&request);
    match Sealed::<Ticket>::open(&app.store, query.text("ticket")) {
        Some(ticket) if !ticket.is_spent(&app.store).await? => {
            let page = LoginPage { ticket: query.raw("ticket"), ..LoginPage::default() };
            let mut response = Page::outside("Sign in").show(&page)?;
            session::set(&mut response, &session::cookie(&app, &request, &opener(&app, &request)));
            Ok(response)
        }
        _ => refuse_login(&app, StatusCode::FORBIDDEN, STALE_LINK, ""),
    }
}

fn opener(app: &App, request: &HttpRequest) -> Sealed<LinkOpener> {
    session::from_cookie(app, request).unwrap_or_else(|| Sealed::new(LinkOpener))
}

/// A browser drops the answer to the first click of two. So it may ask again, and gets the very same session.
pub async fn use_link(app: Data<App>, request: HttpRequest, body: Payload) -> Answer {
    let fields = Fields::of_body(&app, &request, body).await?;
    match Sealed::<Ticket>::open(&app.store, fields.text("ticket")) {
        Some(ticket) if ticket.spend_for(&app.store, &opener(&app, &request).id).await? => {
            let value = Person { name: ticket.value.0, is_operator: true, ..Person::default() };
            let expires_at = ticket.expires_at - Ticket::LIFETIME + Person::LIFETIME;
            start_session(&app, &request, Sealed { value, id: ticket.id, expires_at }, links::HOME).await
        }
        _ => refuse_login(&app, StatusCode::FORBIDDEN, STALE_LINK, ""),
    }
}

/// It takes the form of any session, since a tab may be older than the present one. Other sites cannot send it.
pub async fn logout(app: Data<App>, request: HttpRequest, body: Payload) -> Answer {
    Fields::of_body(&app, &request, body).await?;
    let mut response = redirect("/portal/login?left");
    if let Some(session) = session::from_cookie::<Person>(&app, &request) {
        if session.spend(&app.store).await? {
            app.engine.operations.record_access(&session.value.caller(), "log out").await;
        }
        session::set(&mut response, &session::blank_cookie::<Person>(&app, &request));
    }
    Ok(response)
}
