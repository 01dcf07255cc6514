//! The portal, in Chromium, with an OpenID Connect provider on loopback. tests/tools/browser.sh installs both.

mod browser;
mod cluster;
mod day_two;
mod developers;
mod forms;
mod identity_providers;
mod logins;
mod operators;
mod platforms;

use std::{
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use browser::Browser;
use redis::AsyncTypedCommands;
use reqwest::{Method, RequestBuilder};
use sutler_tests::{
    Broker, Store,
    broker::{ADMIN_TOKEN, Builder, Reply},
    connect_redis, free_port, repo_root,
    wait::eventually,
};
use tokio::io::{AsyncBufReadExt, BufReader};

const CATALOG: &str = include_str!("catalog.yaml");
const MARKUP: &str = r#"<i class="injected">'x'</i>"#;

fn http() -> reqwest::Client {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

fn own_catalog() -> Builder {
    Broker::on(Store::Sqlite).file("catalog.yaml", CATALOG).flag("--allow-processes")
}

async fn log_in_by_link(broker: &Broker, browser: &Browser) {
    browser.open(broker.cli(["login-link"]).await.ok().trim()).await;
    browser.click("Continue as operator").await;
    browser.see("Pick a service").await;
}

async fn ping(uri: &str) -> redis::RedisResult<String> {
    connect_redis(uri).await?.ping().await
}

fn api(broker: &Broker, token: &str, method: Method, path: &str) -> RequestBuilder {
    http().request(method, format!("{}/api/v1{path}", broker.url)).bearer_auth(token)
}

async fn as_operator(broker: &Broker, method: Method, path: &str, body: serde_json::Value) -> Reply {
    Reply::of(api(broker, ADMIN_TOKEN, method, path).json(&body)).await
}

/// A broker and its identity provider.
struct SsoBroker {
    broker: Broker,
    provider: Child,
}

impl SsoBroker {
    async fn start(builder: Builder) -> Self {
        let port = free_port();
        let issuer = format!("http://localhost:{port}");
        let builder = builder
            .env("SUTLER_OIDC_ISSUER", &issuer)
            .env("SUTLER_OIDC_CLIENT_ID", "portal")
            .env("SUTLER_OIDC_CLIENT_SECRET", "portal secret+:%")
            .env("SUTLER_OIDC_CLI_CLIENT_ID", "cli")
            .env("SUTLER_OIDC_OPERATOR_GROUP", "platform");
        let mut broker = builder.prepare().await;
        broker.settings.variables.insert("SUTLER_PUBLIC_URL".into(), broker.url.clone().into());
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
        let installed = cache.join("sutler/oidc");
        assert!(installed.is_dir(), "oidc-provider is missing: run tests/tools/browser.sh");
        let mut provider = Command::new("node");
        provider.arg(repo_root().join("tests/e2e/portal/provider.mjs")).arg(installed);
        provider.args([port.to_string(), format!("{}/portal/callback", broker.url)]);
        let provider = provider.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut sso = Self { broker, provider };
        sso.broker.restart().await;
        eventually("the provider answers", || http().get(format!("{issuer}/jwks")).send()).await;
        sso
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.broker.url)
    }

    /// From the portal's sign-in page. A login is a name and groups, with spaces between them.
    async fn log_in(&self, browser: &Browser, login: &str) {
        browser.click("Sign in with single sign-on").await;
        browser.fill("Login", login).await;
        browser.click("Log in").await;
    }

    /// What `sutler login` prints for whoever the browser is logged in as.
    async fn token(&self, browser: &Browser) -> String {
        let mut command = self.broker.cli_command();
        command.arg("login").env_remove("SUTLER_TOKEN").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut login = command.kill_on_drop(true).spawn().unwrap();
        let mut told = BufReader::new(login.stderr.take().unwrap()).lines();
        let line = told.next_line().await.unwrap().unwrap();
        browser.open(line.split(' ').find(|word| word.starts_with("http")).expect(&line)).await;
        browser.click("Continue").await;
        browser.see("The device is signed in").await;
        String::from_utf8(login.wait_with_output().await.unwrap().stdout).unwrap().trim().to_owned()
    }
}

impl Drop for SsoBroker {
    fn drop(&mut self) {
        let _ = self.provider.kill();
        let _ = self.provider.wait();
    }
}

/// A browser's login, for requests that none of its pages would send.
struct Session {
    cookie: String,
    csrf: String,
}

impl Session {
    async fn of(browser: &Browser) -> Self {
        let cookie = format!("sutler-session={}", browser.cookie("sutler-session").await["value"].as_str().unwrap());
        let csrf = browser.run("return document.querySelector('[name=csrf]').value").await;
        Self { cookie, csrf: csrf.as_str().unwrap().to_owned() }
    }

    async fn get(&self, url: &str) -> Reply {
        Reply::of(http().get(url).header("cookie", &self.cookie)).await
    }

    fn form(&self, url: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        http().post(url).header("cookie", &self.cookie).form(&[&[("csrf", self.csrf.as_str())], fields].concat())
    }

    async fn post(&self, url: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::of(self.form(url, fields)).await
    }
}
