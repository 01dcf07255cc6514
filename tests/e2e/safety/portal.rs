//! Stepping in through the portal's forms, as the operator and without a browser.

use super::{cache::*, *};

pub struct Portal {
    http: reqwest::Client,
    url: String,
    cookie: String,
}

impl Portal {
    pub async fn log_in(broker: &Broker) -> Self {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = builder.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let link = run(broker, "login-link").await.ok();
        let (url, ticket) = (format!("{}/portal", broker.url), link.trim().split_once("ticket=").unwrap().1);
        let reply = Reply::of(http.post(format!("{url}/link")).form(&[("ticket", ticket)])).await.expect(303);
        let cookies = reply.headers.get_all("set-cookie");
        let mut cookies = cookies.iter().filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
        let cookie = cookies.find(|cookie| cookie.starts_with("sutler-session=")).unwrap().to_owned();
        Self { http, url, cookie }
    }

    /// Sends an instance's Delete form, as its page has it.
    pub async fn delete(&self, instance: &str, fields: &[(&str, &str)]) -> Reply {
        let path = format!("{instance}/delete");
        let page = self.page(&path).await;
        self.submit(&path, &[&["once", "slug"].map(|name| (name, value_of(&page, name))), fields].concat()).await
    }

    pub async fn page(&self, path: &str) -> String {
        Reply::of(self.http.get(format!("{}{path}", self.url)).header("cookie", &self.cookie)).await.expect(200).text
    }

    pub async fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        let page = self.page("").await;
        let fields = [&[("csrf", value_of(&page, "csrf"))], fields].concat();
        Reply::of(self.http.post(format!("{}{path}", self.url)).header("cookie", &self.cookie).form(&fields)).await
    }
}

pub fn value_of<'a>(page: &'a str, field: &str) -> &'a str {
    page.split_once(&format!(r#"name="{field}" value=""#)).expect(page).1.split('"').next().unwrap()
}

#[tokio::test]
async fn a_page_aborts_only_the_operation_that_it_showed() {
    const PAGE: &str = "/instances/sutler/it";
    let cache = Cache::new();
    let broker = serving(&cache.catalog(1)).start().await;
    let portal = Portal::log_in(&broker).await;
    run(&broker, "create cache small --id it --no-wait").await.ok();
    let (page, abort) = (portal.page(PAGE).await, format!("{PAGE}/abort"));
    let shown = [("operation", value_of(&page, "operation"))];
    portal.submit(&abort, &shown).await.expect(303);
    assert_has(&portal.page(PAGE).await, &["aborted by", ">Retry<"]);

    portal.submit(&format!("{PAGE}/retry"), &[]).await.expect(303);
    assert_has(&portal.submit(&abort, &shown).await.expect(409).text, &["another is under way"]);
    cache.let_start("it", 1);
    until_state(&broker, "it", "ready").await;
}

#[tokio::test]
async fn a_preview_says_why_a_change_is_destructive() {
    let plans = json!([
        {"name": "small", "description": "Small", "values": {"host": "a"}, "updatesTo": ["large"]},
        {"name": "large", "id": "large", "description": "Large", "values": {"host": "b"}},
    ]);
    let composition =
        json!({"resources": {"key": {"password": {}}}, "binding": {"credentials": {"host": "{{plan.host}}"}}});
    let broker = serving(&service("app", json!({"plans": plans}), composition)).start().await;
    run(&broker, "create app small --id it").await.ok();
    run(&broker, "bind it").await.ok();
    let preview = Portal::log_in(&broker).await.submit("/instances/sutler/it/change", &[("plan", "large")]).await;
    assert_has(&preview.expect(200).text, &[r#"cause">credentials that were handed out would change (host)</p>"#]);
}
