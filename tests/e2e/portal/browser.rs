//! Headless Chromium, through WebDriver.

use std::{
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use rustix::process::geteuid;
use serde_json::{Value, json};
use sutler_tests::{free_port, wait::eventually};
use tempfile::TempDir;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

/// What must hold on every page. It returns what does not.
const REVIEW: &str = r#"
    const all = selector => [...document.querySelectorAll(selector)], root = document.documentElement;
    const ids = all('[id]').map(it => it.id);
    return [
        ...all('[style], style, script:not([src]), .injected'),
        ...all('input:not([type=hidden]), select, textarea').filter(it => !it.labels.length && !it.ariaLabel),
        ...all('a, button:not([hidden])').filter(it => !it.textContent.trim()),
    ].map(it => it.outerHTML).concat(
        all('h1').length == 1 ? [] : 'there must be one h1',
        new Set(ids).size == ids.length ? [] : 'an id is used twice',
        root.scrollWidth <= root.clientWidth ? [] : 'the page scrolls sideways',
    );"#;

pub struct Browser {
    driver: Child,
    http: reqwest::Client,
    session: String,
    pub downloads: TempDir,
    _home: TempDir,
}

fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is missing: run tests/tools/browser.sh"))
}

impl Browser {
    pub async fn start(runs_scripts: bool) -> Self {
        let (port, home, downloads) = (free_port(), TempDir::new().unwrap(), TempDir::new().unwrap());
        let mut driver = Command::new("sh");
        // The group ends with its input, so that a test which is killed leaves no browser behind.
        driver
            .args(["-c", r#""$0" "$1" & read -r _; kill -KILL 0"#])
            .arg(on_path("chromedriver"))
            .stdin(Stdio::piped());
        driver.arg(format!("--port={port}")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        driver.env("HOME", home.path()).env("TMPDIR", home.path()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--hide-scrollbars",
            "--window-size=1280,900",
        ];
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let prefs = json!({
            "download.default_directory": downloads.path(),
            "profile.managed_default_content_settings.javascript": if runs_scripts { 1 } else { 2 },
        });
        let options = json!({"binary": on_path("chromium"), "args": args, "prefs": prefs});
        let mut browser = Self {
            driver: driver.process_group(0).spawn().unwrap(),
            http: super::http(),
            session: format!("http://127.0.0.1:{port}"),
            downloads,
            _home: home,
        };
        eventually("the driver answers", || browser.send(Method::GET, "status", Value::Null)).await;
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}, "acceptInsecureCerts": true});
        let session = browser.post("session", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        let request = self.http.request(method, format!("{}/{path}", self.session));
        let response = if body.is_null() { request } else { request.json(&body) }.send().await;
        let response = response.map_err(|error| error.to_string())?;
        let is_success = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].to_string()) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).await.unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub async fn devtools(&self, command: &str, params: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": params})).await
    }

    async fn try_run(&self, script: &str) -> Result<Value, String> {
        self.send(Method::POST, "execute/sync", json!({"script": script, "args": []})).await
    }

    pub async fn run(&self, script: &str) -> Value {
        self.try_run(script).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).await;
    }

    pub async fn back(&self) {
        self.post("back", json!({})).await;
    }

    /// Opens another tab, and gives the handle of the one that it has left.
    pub async fn new_tab(&self) -> Value {
        let left = self.send(Method::GET, "window", Value::Null).await.unwrap();
        self.switch_to(&self.post("window/new", json!({"type": "tab"})).await["handle"]).await;
        left
    }

    pub async fn switch_to(&self, tab: &Value) {
        self.post("window", json!({"handle": tab})).await;
    }

    pub async fn url(&self) -> String {
        self.send(Method::GET, "url", Value::Null).await.unwrap().as_str().unwrap().to_owned()
    }

    pub async fn cookie(&self, name: &str) -> Value {
        self.send(Method::GET, &format!("cookie/{name}"), Value::Null).await.unwrap()
    }

    /// Waits until the first element that the selector finds shows the text, and gives all that it shows.
    pub async fn see_in(&self, selector: &str, wanted: &str) -> String {
        let found =
            format!("const found = document.readyState == 'complete' && document.querySelector({});", json!(selector));
        let script = found + "if (!found) throw new Error(document.body.innerText); return found.innerText";
        eventually(&format!("{selector} shows '{wanted}'"), || async {
            let text = self.try_run(&script).await?.as_str().unwrap_or_default().to_owned();
            if text.contains(wanted) { Ok(text) } else { Err(text) }
        })
        .await
    }

    pub async fn see(&self, wanted: &str) -> String {
        self.see_in("main", wanted).await
    }

    /// Tries again if the page replaces the element meanwhile.
    async fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(&format!("{xpath} takes a {action}"), || async {
            let found = self.send(Method::POST, "element", json!({"using": "xpath", "value": xpath})).await?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
            self.send(Method::POST, &format!("element/{id}/{action}"), body.clone()).await
        })
        .await;
    }

    /// The link or button whose text or label starts so.
    pub async fn click(&self, text: &str) {
        let xpath = format!(
            r#"//*[self::a or self::button][starts-with(normalize-space(), "{text}") or @aria-label="{text}"]"#
        );
        self.act(&xpath, "click", json!({})).await;
    }

    fn field(label: &str) -> String {
        format!(r#"//*[@id=//label[starts-with(., "{label}")]/@for or self::input[@aria-label="{label}"]]"#)
    }

    pub async fn fill(&self, label: &str, text: &str) {
        self.act(&Self::field(label), "clear", json!({})).await;
        self.act(&Self::field(label), "value", json!({"text": text})).await;
    }

    pub async fn choose(&self, label: &str, option: &str) {
        self.act(&format!(r#"{}/option[starts-with(., "{option}")]"#, Self::field(label)), "click", json!({})).await;
    }

    /// The checkbox whose label starts so.
    pub async fn tick(&self, label: &str) {
        self.act(&format!(r#"//label[starts-with(normalize-space(), "{label}")]/input"#), "click", json!({})).await;
    }

    /// Sends the form of this button twice, as a double click without JavaScript does, and shows the second answer.
    pub async fn click_twice(&self, text: &str) {
        let script = format!(
            "const button = [...document.querySelectorAll('button')].find(it => it.innerText.trim().startsWith({}));
             const address = button.getAttribute('formaction') ?? button.form.getAttribute('action');
             const body = new URLSearchParams(new FormData(button.form, button));
             return fetch(address, {{method: 'POST', body, redirect: 'manual'}}).then(it => it.type)",
            json!(text)
        );
        eventually("the first click leads on", || async { self.try_run(&script).await }).await;
        self.click(text).await;
    }

    pub async fn press(&self, key: &str) {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.post("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]})).await;
    }

    /// Gets there by the Tab key alone, and presses Enter.
    pub async fn tab_to(&self, text: &str) {
        self.tab_and_type(text, ENTER).await;
    }

    /// Gets to the control whose text or label starts so by the Tab key alone.
    pub async fn tab_and_type(&self, text: &str, keys: &str) {
        let focused =
            "const it = document.activeElement; return it == document.body ? '' : (it.labels?.[0] ?? it).innerText";
        for _ in 0..60 {
            self.press(TAB).await;
            if self.run(focused).await.as_str().is_some_and(|it| it.starts_with(text)) {
                for key in keys.chars() {
                    self.press(&key.to_string()).await;
                }
                return;
            }
        }
        panic!("the keyboard does not reach '{text}'");
    }

    /// Checks the page at a phone's width and a desktop's. With `SUTLER_TEST_SCREENSHOTS`, saves pictures there.
    pub async fn review(&self, name: &str) {
        let folder = std::env::var_os("SUTLER_TEST_SCREENSHOTS").map(PathBuf::from);
        let looks = [("phone", 375, "light"), ("light", 1280, "light"), ("dark", 1280, "dark")];
        for (look, width, scheme) in &looks[..if folder.is_some() { 3 } else { 2 }] {
            let resize = |height: Value| {
                let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
                self.devtools("Emulation.setDeviceMetricsOverride", metrics)
            };
            resize(720.into()).await;
            assert_eq!(self.run(REVIEW).await, json!([]), "{name}, {look}");
            let Some(folder) = &folder else { continue };
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.devtools("Emulation.setEmulatedMedia", features).await;
            resize(self.run("return document.documentElement.scrollHeight").await).await;
            let picture = self.devtools("Page.captureScreenshot", json!({})).await;
            let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
            std::fs::write(folder.join(format!("{name}-{look}.png")), bytes).unwrap();
        }
        let log = self.post("se/log", json!({"type": "browser"})).await;
        let errors: Vec<_> = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").collect();
        assert!(errors.is_empty(), "{name}: {errors:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.driver.stdin = None;
        let _ = self.driver.wait();
    }
}
