//! Platforms, passwords, tokens and TLS.

use std::{fs, sync::Arc};

use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp, jwk::Jwk};
use parking_lot::Mutex;
use rcgen::KeyPair;
use reqwest::Method;
use serde_json::{Value, json};
use sutler_tests::{
    Broker, Store,
    broker::{ADMIN_TOKEN, Osb, Reply, USERNAME},
    wait::eventually,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{assert_has, patient, shapes::checked, vault};

const PLATFORMS: &str = "\u{feff}platforms:\r
  - name: east\r
    services: [vault, drawer]\r
    logins:\r
      - {username: east, passwordFile: east-password}\r
      - {username: east, passwordEnv: EAST_OLD}\r
";

fn names(catalog: &Value) -> Vec<&str> {
    catalog["services"].as_array().unwrap().iter().map(|service| service["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn platforms_have_their_own_logins_services_and_instances() {
    let settings = patient(Store::Sqlite).flag("--platforms=etc/platforms.yaml").env("EAST_OLD", "old");
    let settings = settings.side_file("etc/platforms.yaml", PLATFORMS).side_file("etc/east-password", "new:ü\n");
    let broker =
        settings.env("OSB_SERVICE_IDS", "vault, monument").env("OSB_PREVIOUS_PASSWORD", "before").start().await;
    let login = |username, password| broker.osb().with_login(username, password);
    let east = login("east", "new:ü");
    assert_eq!(names(&east.catalog().await), ["drawer", "vault"]);
    assert_eq!(names(&login("east", "old").catalog().await), ["drawer", "vault"]);
    assert_eq!(names(&login(USERNAME, "before").catalog().await), ["monument", "vault"]);
    for (username, password) in [("east", ""), ("east", "before"), (USERNAME, "old"), ("", "")] {
        checked(login(username, password).request(Method::GET, "/v2/catalog")).await.expect(401);
    }
    let anonymous = || east.bare(Method::GET, "/v2/catalog").header("X-Broker-API-Version", "2.17");
    assert_has(checked(anonymous()).await.expect(401).headers["www-authenticate"].to_str().unwrap(), "Basic");
    checked(anonymous().bearer_auth(ADMIN_TOKEN)).await.expect(401);
    broker.get("/custom/service_instances/db/endpoint").await.expect(401);
    east.instance("m", "monument", "monument-small").provision(json!({})).await.refused(400);

    let (ours, theirs) = (vault(&broker, "db"), east.instance("db", "vault", "small"));
    ours.provision(json!({})).await.succeeded();
    let credentials = ours.bind("app", json!({})).await.credentials();
    let failed = ours.update(json!({"parameters": {"spare": 4}})).await.first;
    theirs.fetch().await.expect(404);
    theirs.poll(failed.operation()).await.expect(404);
    theirs.fetch_binding("app").await.expect(404);
    theirs.start_unbind("app").await.expect(410);
    theirs.start_deprovision().await.expect(410);
    east.instance("child", "drawer", "drawer-small").provision(json!({"parent_reference": "db"})).await.refused(400);
    theirs.start_provision(json!({"color": "blue"})).await.expect(201);
    assert_ne!(theirs.bind("app", json!({})).await.credentials()["admin"], credentials["admin"]);
    theirs.deprovision().await.succeeded();
    assert_eq!(ours.fetch_binding("app").await.body["credentials"], credentials);
}

#[tokio::test]
async fn guessing_is_slowed_without_locking_the_platform_out() {
    let broker = patient(Store::Sqlite).start().await;
    broker.osb().catalog().await;
    let guesser = broker.osb().with_login(USERNAME, "guess");
    let replies = futures::future::join_all((0..250).map(|_| guesser.get("/v2/catalog"))).await;
    assert!(replies.iter().all(|reply| [401, 429].contains(&reply.status)));
    assert!(replies.iter().any(|reply| reply.status == 429));
    broker.osb().catalog().await;
    assert_eq!(broker.metric("sutler_failed_logins_total").await, 250.0);
}

#[tokio::test]
async fn unsafe_or_unclear_settings_stop_the_start() {
    let base = || patient(Store::Sqlite);
    let listing = |entry: &str| base().flag("--platforms=p.yaml").side_file("p.yaml", &format!("platforms: [{entry}]"));
    let login = "logins: [{username: a, passwordEnv: OSB_PASSWORD}]";
    let tokens = |url: &str| base().env("OSB_JWT_KEYS_JWK_URL", url).env("OSB_JWT_AUDIENCE", "sutler");
    for (settings, cause) in [
        (base().env("OSB_USERNAME", "").env("OSB_PASSWORD", "").env("SUTLER_ADMIN_TOKEN", ""), "no login is set"),
        (base().env("OSB_PASSWORD", ""), "set both"),
        (listing(&format!("{{name: sutler, {login}}}")), "reserved"),
        (listing(&format!("{{name: kubernetes, {login}}}")), "reserved"),
        (listing(&format!("{{name: default, {login}}}")), "defined twice"),
        (listing(&format!("{{name: a, {login}}}, {{name: b, {login}}}")), "has the username 'a' too"),
        (listing("{name: a}"), "needs `logins` or `jwt`"),
        (listing("{name: a, logins: [{username: a, passwordEnv: UNSET}]}"), "UNSET is not set"),
        (listing("{name: a, logins: [{username: a, password: pin-0451}]}"), "passwordEnv"),
        (tokens("file:///keys"), "OSB_JWT_ISSUER must be set"),
        (tokens("http://keys.invalid").env("OSB_JWT_ISSUER", "issuer"), "https://"),
        (base().flag("--state=kubernetes"), "needs a cluster"),
        (base().flag("--state=kubernetes").flag("--allow-processes"), "needs --state FILE"),
        (base().flag("--bind-wait=2m"), "under a minute"),
        (base().env("SUTLER_SEALING_KEY", "short"), "SUTLER_SEALING_KEY"),
        (base().file("more.yaml", "kind: Nothing"), "more.yaml"),
    ] {
        let said = settings.refusal().await;
        assert_has(&said, cause);
        assert!(!said.contains("pin-0451"));
    }
}

struct Signer(KeyPair);

impl Signer {
    fn new() -> Self {
        Self(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
    }

    fn key(&self) -> EncodingKey {
        EncodingKey::from_ec_der(&self.0.serialize_der())
    }

    fn jwk(&self) -> Jwk {
        Jwk::from_encoding_key(&self.key(), Algorithm::ES256).unwrap()
    }

    /// `changes` go over valid claims; null removes one.
    fn token(&self, changes: Value) -> String {
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims(changes), &self.key()).unwrap()
    }
}

fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"iss": "issuer", "aud": ["sutler"], "exp": get_current_timestamp() + 900, "client": "robot"});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

async fn status_with(broker: &Broker, token: &str) -> u16 {
    let request = broker.osb().bare(Method::DELETE, "/v2/service_instances/db?service_id=a&plan_id=b");
    checked(request.header("X-Broker-API-Version", "2.17").bearer_auth(token)).await.status
}

const ACCEPTED: u16 = 410;

/// Serves the latest text on loopback.
async fn publish(text: Arc<Mutex<String>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/keys", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.read(&mut [0; 4096]).await;
            let answer = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{}", text.lock());
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    url
}

fn with_tokens(variable: &str, url: &str) -> sutler_tests::broker::Builder {
    let settings = patient(Store::Sqlite).env("OSB_JWT_ISSUER", "issuer").env("OSB_JWT_AUDIENCE", "sutler");
    settings.env(variable, url).env("OSB_USERNAME_CLAIM", "client")
}

#[tokio::test]
async fn tokens_are_checked_against_keys_that_rotate() {
    let (old, new) = (Signer::new(), Signer::new());
    let keys = Arc::new(Mutex::new("down for maintenance".to_owned()));
    let broker = with_tokens("OSB_JWT_KEYS_JWK_URL", &publish(keys.clone()).await).start().await;
    let valid = old.token(json!({}));
    assert_eq!(status_with(&broker, &valid).await, 503);
    *keys.lock() = json!({"keys": [{"kty": "future"}, old.jwk()]}).to_string();
    eventually("the keys are fetched", || async { status_with(&broker, &valid).await == ACCEPTED }).await;

    let now = get_current_timestamp();
    for change in [
        json!({"iss": "other"}),
        json!({"iss": null}),
        json!({"aud": "other"}),
        json!({"aud": null}),
        json!({"exp": now - 600}),
        json!({"exp": null}),
        json!({"nbf": now + 600}),
        json!({"client": null}),
    ] {
        assert_eq!(status_with(&broker, &old.token(change.clone())).await, 401, "{change}");
    }
    let next = new.token(json!({}));
    assert_eq!(status_with(&broker, &next).await, 401);
    *keys.lock() = json!(new.jwk()).to_string();
    eventually("the new key is found", || async { status_with(&broker, &next).await == ACCEPTED }).await;
    assert_eq!(status_with(&broker, &valid).await, 401);
}

#[tokio::test]
async fn pem_keys_work_and_cannot_be_used_as_shared_secrets() {
    let (signers, file) = ([Signer::new(), Signer::new()], tempfile::NamedTempFile::new().unwrap());
    let pems = signers.each_ref().map(|signer| signer.0.public_key_pem());
    fs::write(&file, pems.concat()).unwrap();
    let broker = with_tokens("OSB_JWT_KEYS_PEM_URL", &format!("file://{}", file.path().display())).start().await;
    for signer in &signers {
        assert_eq!(status_with(&broker, &signer.token(json!({}))).await, ACCEPTED);
    }
    for secret in [pems[0].as_bytes(), signers[0].0.public_key_raw()] {
        let key = EncodingKey::from_secret(secret).unwrap();
        let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims(json!({})), &key).unwrap();
        assert_eq!(status_with(&broker, &token).await, 401);
    }
}

#[tokio::test]
async fn https_is_served_with_a_certificate_that_is_renewed() {
    let [first, second] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let settings = patient(Store::Sqlite).flag("--tls-cert=tls.crt").flag("--tls-key=tls.key");
    let settings = settings.side_file("tls.crt", &first.cert.pem());
    assert_has(settings.clone().side_file("tls.key", &second.signing_key.serialize_pem()).refusal().await, "its key");
    let broker = settings.side_file("tls.key", &first.signing_key.serialize_pem()).start().await;
    let trusting = |pem: String| {
        let root = reqwest::Certificate::from_pem(pem.as_bytes()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        Osb::new(&broker.url.replace("http:", "https:")).with_client(client)
    };
    trusting(first.cert.pem()).instance("db", "vault", "small").provision(json!({})).await.succeeded();
    fs::write(broker.dir().join("tls.crt"), second.cert.pem()).unwrap();
    fs::write(broker.dir().join("tls.key"), second.signing_key.serialize_pem()).unwrap();
    let renewed = trusting(second.cert.pem());
    eventually("the new one is served", || Reply::try_of(renewed.request(Method::GET, "/v2/catalog")))
        .await
        .expect(200);
}

#[tokio::test]
async fn vshn_names_choose_the_address_and_port_zero_is_logged() {
    let settings = patient(Store::Sqlite).env("SUTLER_LISTEN", "").env("OSB_HTTP_LISTEN_ADDR", "127.0.0.1:0");
    let broker = settings.env("OSB_HTTP_READ_TIMEOUT", "1m30s").env("OSB_PLAN_UPDATE_SIZE_RULES", "a>b").start().await;
    let log = broker.log();
    let line: Value = serde_json::from_str(log.lines().find(|line| line.contains("listening")).unwrap()).unwrap();
    Osb::new(line["url"].as_str().unwrap()).catalog().await;
    assert_has(log, "OSB_PLAN_UPDATE_SIZE_RULES has no effect");
}
