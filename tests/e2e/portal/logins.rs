//! Getting in and out, and what guards a session.

use futures::future::join_all;
use serde_json::json;

use super::*;

async fn ticket(broker: &Broker) -> String {
    broker.cli(["login-link"]).await.ok().trim().split_once("ticket=").unwrap().1.to_owned()
}

async fn redeem(broker: &Broker, ticket: &str) -> Reply {
    Reply::of(http().post(format!("{}/portal/link", broker.url)).form(&[("ticket", ticket)])).await
}

fn session_cookie(reply: &Reply) -> &str {
    let mut cookies = reply.headers.get_all("set-cookie").iter().map(|cookie| cookie.to_str().unwrap());
    cookies.find(|cookie| cookie.contains("sutler-session=")).unwrap()
}

#[tokio::test]
async fn a_link_works_once_and_a_session_until_its_end() {
    let (mut broker, browser) = tokio::join!(own_catalog().start(), Browser::start(true));
    browser.open(&broker.url).await;
    browser.see("sutler login-link").await;
    browser.review("sign-in-without-oidc").await;
    let link = broker.cli(["login-link"]).await.ok().trim().to_owned();
    Reply::of(http().get(&link)).await.expect(200);
    browser.open(&link).await;
    browser.review("link").await;
    browser.click("Continue as operator").await;
    browser.see("Pick a service").await;
    let cookie = browser.cookie("sutler-session").await;
    assert!(cookie["httpOnly"] == true && cookie["sameSite"] == "Lax" && cookie["expiry"].is_number(), "{cookie}");
    let session = Session::of(&browser).await;

    broker.restart().await;
    let fleet = format!("{}/portal/fleet", broker.url);
    let headers = session.get(&fleet).await.expect(200).headers;
    let policy = headers["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    assert_eq!(headers["cache-control"], "no-store");
    browser.open(&link).await;
    browser.see("has expired or has been used").await;
    browser.review("link-used").await;
    let raced = ticket(&broker).await;
    let replies = join_all((0..8).map(|_| redeem(&broker, &raced))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 303).count(), 1);

    let (order, plan) = (format!("{}/portal/services/worker/order", broker.url), [("plan", "steady")]);
    Session { cookie: session.cookie.clone(), csrf: String::new() }.post(&order, &plan).await.expect(403);
    Reply::of(session.form(&order, &plan).header("sec-fetch-site", "same-site")).await.expect(403);
    Reply::of(http().get(format!("{}/api/v1/instances", broker.url)).header("cookie", &session.cookie))
        .await
        .expect(401);
    let twice = [plan[0], ("id", "6c2f0a54-0c5c-4c61-9d53-0d5c1a7f8f11")];
    for reply in join_all([session.post(&order, &twice), session.post(&order, &twice)]).await {
        reply.expect(303);
    }
    assert_eq!(as_operator(&broker, Method::GET, "/instances", json!({})).await.body["total"], 1);

    browser.open(&fleet).await;
    browser.click("Sign out").await;
    browser.see("You are signed out").await;
    assert_eq!(session.get(&fleet).await.expect(303).headers["location"], "/portal/login?next=%2Fportal%2Ffleet");
}

#[tokio::test]
async fn the_provider_must_answer_the_login_that_this_browser_began() {
    let (sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(true));
    let begun = Reply::of(http().get(sso.url("/portal/login/start"))).await.expect(303);
    let elsewhere = begun.headers["location"].to_str().unwrap();
    assert!(["code_challenge_method=S256", "nonce=", "state="].iter().all(|part| elsewhere.contains(part)));
    browser.open(&sso.url("/portal")).await;
    sso.log_in(&browser, "").await;
    browser.see("The identity provider refused: access_denied").await;
    browser.open(elsewhere).await;
    browser.fill("Login", "newcomer").await;
    browser.click("Log in").await;
    browser.see("began in another browser").await;

    browser.click("Sign in with single sign-on").await;
    browser.click("Worker").await;
    assert!(!browser.see("You are in no team").await.contains("Order steady"));
    browser.review("no-team").await;
}

#[tokio::test]
async fn cookies_are_secure_anywhere_but_on_loopback_http() {
    for url in ["https://127.0.0.1", "http://sutler.example"] {
        let broker = own_catalog().env("SUTLER_PUBLIC_URL", url).start().await;
        let reply = redeem(&broker, &ticket(&broker).await).await;
        let cookie = session_cookie(&reply);
        assert!(cookie.starts_with("__Host-") && cookie.contains("; Secure"), "{cookie}");
    }
}

#[tokio::test]
async fn a_second_click_on_a_link_gives_the_same_session_to_that_browser_only() {
    let (broker, browser) = tokio::join!(own_catalog().start(), Browser::start(true));
    let ticket = ticket(&broker).await;
    browser.open(&format!("{}/portal/link?ticket={ticket}", broker.url)).await;
    let opener = browser.cookie("sutler-link-opener").await;
    let again = async || {
        let request = http().post(format!("{}/portal/link", broker.url)).form(&[("ticket", &ticket)]);
        let cookie = format!("sutler-link-opener={}", opener["value"].as_str().unwrap());
        let reply = Reply::of(request.header("cookie", cookie)).await.expect(303);
        Session { cookie: session_cookie(&reply).split(';').next().unwrap().into(), csrf: String::new() }
    };
    again().await;
    browser.click("Continue as operator").await;
    browser.see("Pick a service").await;
    redeem(&broker, &ticket).await.expect(403);
    browser.click("Sign out").await;
    browser.see("You are signed out").await;
    again().await.get(&format!("{}/portal/fleet", broker.url)).await.expect(303);
    assert!(broker.cli(["audit"]).await.ok().contains("log out"));
}

#[tokio::test]
async fn tabs_sign_in_and_out_side_by_side() {
    let (sso, browser) = tokio::join!(SsoBroker::start(own_catalog()), Browser::start(true));
    browser.open(&sso.url("/portal/services/worker")).await;
    browser.click("Sign in with single sign-on").await;
    browser.see("Login").await;
    let first = browser.new_tab().await;
    browser.open(&sso.url("/portal/usage")).await;
    sso.log_in(&browser, "").await;
    browser.see("The identity provider refused").await;
    sso.log_in(&browser, "developer red").await;
    browser.see("Nothing has run in this month").await;
    let session = Session::of(&browser).await;
    let second = browser.new_tab().await;

    browser.switch_to(&first).await;
    browser.fill("Login", "developer red").await;
    browser.click("Log in").await;
    browser.see("Order steady").await;
    session.post(&sso.url("/portal/services/worker/order"), &[("plan", "steady")]).await.expect(303);
    log_in_by_link(&sso.broker, &browser).await;

    browser.switch_to(&second).await;
    browser.click("Sign out").await;
    browser.see("You are signed out").await;
    browser.switch_to(&first).await;
    browser.click("Sign out").await;
    browser.see("You are signed out").await;
    browser.open(&sso.url("/portal/fleet")).await;
    browser.see("Sign in to Sutler").await;
}

#[tokio::test]
async fn over_https_a_browser_keeps_a_secure_cookie() {
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let builder = own_catalog().flag("--tls-cert=tls.crt").flag("--tls-key=tls.key");
    let builder = builder.side_file("tls.crt", &certificate.cert.pem());
    let builder = builder.side_file("tls.key", &certificate.signing_key.serialize_pem());
    let (broker, browser) = tokio::join!(builder.start(), Browser::start(true));
    let root = reqwest::Certificate::from_pem(certificate.cert.pem().as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let mint = client.post(format!("{}/api/v1/login-link", broker.url.replace("http:", "https:")));
    let link = Reply::of(mint.bearer_auth(ADMIN_TOKEN).json(&json!({}))).await.expect(200).body;

    browser.open(link["url"].as_str().unwrap()).await;
    browser.click("Continue as operator").await;
    browser.click("Cache").await;
    browser.click("Order small").await;
    browser.see_in("#summary .badge", "Ready").await;
    browser.click("New binding").await;
    browser.click("Create binding").await;
    browser.click("Reveal credentials").await;
    browser.see("redis://").await;
    let cookie = browser.cookie("__Host-sutler-session").await;
    assert!(cookie["secure"] == true && cookie["httpOnly"] == true, "{cookie}");
    browser.click("Sign out").await;
    browser.see("You are signed out").await;
    assert!(browser.url().await.starts_with("https://"));
}
