//! The habits of Okta and Entra, played by a stub. A login's code is its nonce.

use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};
use sutler_tests::stub::{Asked, Stub};

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// One way to authenticate a client at a time, and groups only in userinfo.
    Okta,
    /// Too many groups for a token.
    Entra,
    EntraWithoutPermission,
    SecretInBody,
    /// With overage, so that Graph would list that one's groups.
    UserinfoOfAnother,
    SilentTokenEndpoint,
}

fn answer(habit: Habit, key: &EncodingKey, asked: &Asked) -> (u16, Value) {
    let url = &asked.url;
    let is_entra = matches!(habit, Habit::Entra | Habit::EntraWithoutPermission | Habit::UserinfoOfAnother);
    let method = if habit == Habit::SecretInBody { "client_secret_post" } else { "client_secret_basic" };
    let tokens = |audience: &str| {
        let mut claims = json!({"iss": url, "aud": audience, "sub": "ada", "exp": get_current_timestamp() + 600});
        claims["nonce"] = json!(asked.field("code"));
        claims["_claim_names"] = if is_entra { json!({"groups": "src1"}) } else { json!({}) };
        let id_token = jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, key).unwrap();
        (200, json!({"id_token": id_token, "access_token": "access"}))
    };
    let basic = format!("Basic {}", BASE64_STANDARD.encode("portal:secret"));
    let client = [asked.field("client_id"), asked.field("client_secret")].map(Option::unwrap_or_default);
    match (asked.line.as_str(), asked.authorization.as_str()) {
        ("GET /.well-known/openid-configuration", _) => {
            let metadata = json!({"issuer": url, "jwks_uri": format!("{url}/keys"), "token_endpoint": format!("{url}/token"),
                "authorization_endpoint": format!("{url}/authorize"), "userinfo_endpoint": format!("{url}/oidc/userinfo"),
                "device_authorization_endpoint": format!("{url}/device"), "token_endpoint_auth_methods_supported": [method]});
            (200, metadata)
        }
        ("GET /keys", _) => (200, json!({"keys": [Jwk::from_encoding_key(key, Algorithm::ES256).unwrap()]})),
        ("POST /device", _) => (
            200,
            json!({"device_code": "d", "user_code": "u", "verification_uri": url, "expires_in": 60, "interval": 1}),
        ),
        ("POST /token", _) if habit == Habit::SilentTokenEndpoint => (204, Value::Null),
        ("POST /token", "") if client == ["cli", ""] => tokens("cli"),
        ("POST /token", "") if habit == Habit::SecretInBody && client == ["portal", "secret"] => tokens("portal"),
        ("POST /token", given) if habit != Habit::SecretInBody && given == basic && client == ["", ""] => {
            tokens("portal")
        }
        ("POST /token", _) => (400, json!({"error_description": "Cannot supply multiple client credentials"})),
        ("GET /oidc/userinfo", "Bearer access") => {
            let sub = if habit == Habit::UserinfoOfAnother { "bob" } else { "ada" };
            (200, json!({"sub": sub, "groups": (!is_entra).then_some(["id-7"])}))
        }
        ("POST /v1.0/me/getMemberObjects", "Bearer access") if habit != Habit::EntraWithoutPermission => {
            (200, json!({"value": Vec::from_iter((0..900).map(|number| format!("id-{number}")))}))
        }
        _ => (403, json!({})),
    }
}

/// Signs in to the portal, and gives the callback's answer.
async fn sign_in(habit: Habit) -> (Broker, Stub, Reply) {
    let key = EncodingKey::from_ec_der(&KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap().serialize_der());
    let provider = Stub::start(move |asked| answer(habit, &key, asked)).await;
    let broker = own_catalog()
        .env("SUTLER_OIDC_ISSUER", &provider.url)
        .env("SUTLER_OIDC_CLIENT_ID", "portal")
        .env("SUTLER_OIDC_CLIENT_SECRET", "secret")
        .env("SUTLER_OIDC_CLI_CLIENT_ID", "cli")
        .env("SUTLER_OIDC_TEAMS", "id-7=search, id-1000=billing");
    let broker = broker.start().await;
    let begun =
        Reply::of(http().get(format!("{}/portal/login/start?next=/portal/usage", broker.url))).await.expect(303);
    let location = reqwest::Url::parse(begun.headers["location"].to_str().unwrap()).unwrap();
    let given = |name: &str| location.query_pairs().find(|(key, _)| key == name).unwrap().1;
    let callback =
        http().get(format!("{}/portal/callback", broker.url)).header("cookie", cookie(&begun, "sutler-login"));
    let reply = Reply::of(callback.query(&[("state", given("state")), ("code", given("nonce"))])).await;
    (broker, provider, reply)
}

fn cookie<'a>(reply: &'a Reply, name: &str) -> &'a str {
    let mut cookies = reply.headers.get_all("set-cookie").iter().map(|cookie| cookie.to_str().unwrap());
    cookies.find(|cookie| cookie.starts_with(name)).unwrap().split(';').next().unwrap()
}

#[tokio::test]
async fn groups_that_the_id_token_lacks_are_found_for_the_portal_and_the_cli() {
    for habit in [Habit::Okta, Habit::Entra, Habit::SecretInBody] {
        let (broker, _provider, reply) = sign_in(habit).await;
        let session = Session { cookie: cookie(&reply.expect(303), "sutler-session").into(), csrf: String::new() };
        let page = session.get(&format!("{}/portal/services/worker", broker.url)).await.expect(200).text;
        assert!(page.contains("Order steady"), "{page}");

        let token = broker.cli(["login"]).await.ok();
        let order = json!({"service": "worker", "plan": "steady"});
        Reply::of(api(&broker, token.trim(), Method::POST, "/instances").json(&order)).await.expect(202);
        let listed = Reply::of(api(&broker, token.trim(), Method::GET, "/instances")).await.expect(200).text;
        assert!(listed.contains("search"), "{listed}");
    }
}

#[tokio::test]
async fn groups_that_cannot_be_had_fail_the_login_with_the_cause() {
    for (habit, cause) in [(Habit::EntraWithoutPermission, "User.Read"), (Habit::UserinfoOfAnother, "of someone else")]
    {
        let (broker, _provider, reply) = sign_in(habit).await;
        assert!(reply.expect(403).text.contains(cause));
        let token = broker.cli(["login"]).await.ok();
        assert!(
            Reply::of(api(&broker, token.trim(), Method::GET, "/instances")).await.expect(503).text.contains(cause)
        );
    }
}

#[tokio::test]
async fn a_token_endpoint_that_fails_is_told_in_plain_words_and_a_retry_keeps_the_page() {
    let page = sign_in(Habit::SilentTokenEndpoint).await.2.expect(403).text;
    assert!(page.contains("The identity provider gave no token") && !page.contains("decoding"), "{page}");
    assert!(page.contains("/portal/login/start?next=%2Fportal%2Fusage"), "{page}");
}
