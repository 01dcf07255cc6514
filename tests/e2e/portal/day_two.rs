//! What is done with an instance once it runs.

use std::fs;

use serde_json::json;
use sutler_tests::s3::S3;

use super::*;

const NOTES: &str = include_str!("notes.yaml");

pub struct Notes {
    pub sso: SsoBroker,
    pub browser: Browser,
    _s3: S3,
    environment: String,
}

impl Notes {
    pub async fn start(more: impl FnOnce(Builder) -> Builder) -> Self {
        let (s3, mut spec) = (S3::start().await, json!({"quotas": [{"per": "space", "service": "notes", "limit": 5}]}));
        json_patch::merge(&mut spec, &s3.environment());
        let environment = json!({"apiVersion": "sutler.dev/v1", "kind": "Environment", "metadata": {"name": "default"}, "spec": spec});
        let environment = format!("---\n{environment}\n");
        let builder = Broker::on(Store::Sqlite).file("catalog.yaml", &format!("{NOTES}{environment}"));
        let builder = more(s3.give_login(builder.flag("--allow-processes")));
        let (sso, browser) = tokio::join!(SsoBroker::start(builder), Browser::start(true));
        Self { sso, browser, _s3: s3, environment }
    }

    async fn cli(&self, line: &str) -> String {
        self.sso.broker.cli(line.split(' ')).await.ok()
    }

    /// The folder of a native instance.
    async fn folder(&self, name: &str) -> PathBuf {
        let bound = self.sso.broker.cli(["bind", name, "-o", "json"]).await.json();
        bound["credentials"]["dir"].as_str().unwrap().into()
    }

    pub async fn open_as(&self, login: &str, path: &str) {
        self.browser.open(&self.sso.url(path)).await;
        self.sso.log_in(&self.browser, login).await;
    }
}

#[tokio::test]
async fn a_team_runs_actions_backs_up_restores_and_copies() {
    let notes = Notes::start(|builder| builder).await;
    let browser = &notes.browser;
    notes.cli(r#"create notes small diary --id it --team red -c {"colour":"blue"}"#).await;
    let data = notes.folder("diary").await.join("data");
    notes.open_as("developer red", "/portal/instances/sutler/it").await;

    browser.click("Actions").await;
    assert!(!browser.see("Add a line").await.contains("compact"));
    browser.click("Run append").await;
    browser.fill("Text", "x").await;
    browser.click("Run it now").await;
    browser.see("That did not work").await;
    browser.fill("Text", MARKUP).await;
    browser.review("action").await;
    browser.click_twice("Run it now").await;
    browser.see_in("#runs pre", MARKUP).await;
    let first = format!("{MARKUP}\n");
    assert_eq!(fs::read_to_string(&data).unwrap(), first);
    browser.click("Run wait").await;
    browser.click("Run it now").await;
    browser.see_in("#runs", "Running").await;
    browser.review("actions").await;
    browser.click("Abort wait").await;
    browser.see_in("#runs", "it was aborted").await;

    browser.click("Backups").await;
    browser.see("No backups yet").await;
    browser.click_twice("Take a backup").await;
    browser.see_in("tbody", "requested").await;
    browser.see("1–1 of 1").await;
    browser.see_in(".tiles", "Never").await;
    let backup = browser.see_in("tbody code", "").await;
    browser.click("Test a restore").await;
    browser.see_in(".tiles > :nth-child(2)", "just now").await;
    browser.see_in("#runs .badge", "Succeeded").await;

    browser.click("Actions").await;
    browser.click("Run wipe").await;
    browser.see("This destroys data").await;
    browser.review("action-destructive").await;
    browser.click("Run it now").await;
    browser.see_in("#runs .run", "It took the backup").await;
    browser.see_in("#runs .badge", "Succeeded").await;
    assert_eq!(fs::read_to_string(&data).unwrap(), "wiped\n");
    browser.click("Backups").await;
    browser.click(&format!("Restore {backup}")).await;
    browser.see("Its data is replaced").await;
    browser.review("restore").await;
    browser.click("Replace the data").await;
    browser.see_in("#runs h3", "restore").await;
    browser.see_in("#runs .badge", "Succeeded").await;
    assert_eq!(fs::read_to_string(&data).unwrap(), first);
    browser.see_in("tbody", "before a restore").await;
    browser.review("backups").await;

    browser.click(&format!("Copy {backup}")).await;
    browser.click("Copy to plan large").await;
    browser.see_in("aside h2", "large").await;
    browser.fill("Name", "twin").await;
    browser.review("copy").await;
    browser.click("Order").await;
    browser.see_in("#summary", "notes · large").await;
    browser.see_in("#summary .badge", "Ready").await;
    browser.see_in("#facts", "colour: blue").await;
    assert_eq!(fs::read_to_string(notes.folder("twin").await.join("data")).unwrap(), first);

    browser.click("Logs").await;
    let lines = browser.see_in(".log", "<i class=injected>up</i>").await;
    assert!(lines.contains("key (secret)"), "{lines}");
    browser.review("logs").await;
    browser.fill("Text or source", "COLOUR").await;
    browser.click("Refresh").await;
    browser.see("1 line,").await;

    browser.click("Usage").await;
    assert!(browser.see_in("tbody", "large").await.contains('$'));
    let today = jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).day();
    assert!(
        browser.run("return document.querySelectorAll('.chart rect').length").await.as_i64()
            >= Some(i64::from(today) - 1)
    );
    browser.review("usage").await;
    browser.click("Download CSV").await;
    let saved = || async {
        fs::read_dir(browser.downloads.path())?.next().map(|it| fs::read_to_string(it?.path())).transpose()
    };
    eventually("it is saved", || async {
        saved().await.is_ok_and(|it| it.is_some_and(|it| it.contains(",red,notes,small,")))
    })
    .await;
    browser.click("Previous month").await;
    browser.see("Nothing has run in this month").await;
    browser.review("usage-empty").await;
}

#[tokio::test]
async fn an_instance_is_renamed_transferred_and_found_from_its_relatives() {
    let notes = Notes::start(|builder| builder).await;
    let (browser, page) = (&notes.browser, notes.sso.url("/portal/instances/sutler/it"));
    notes.cli("create notes small diary --id it --team red").await;
    notes.cli("create notes small taken --team blue").await;
    notes.cli(r#"create page small preface --team red -c {"parent_reference":"diary"}"#).await;
    notes.cli(r#"create reader small eyes --team red -c {"notes":"diary"}"#).await;
    notes.open_as("developer red blue", "/portal/instances/sutler/it").await;

    browser.click("Delete").await;
    let needed = browser.see("Other instances need it").await;
    assert!(needed.contains("preface") && !needed.contains("to confirm"), "{needed}");
    browser.review("delete-needed").await;
    browser.click("eyes").await;
    browser.see_in("h1", "eyes").await;
    browser.click("diary").await;
    browser.see_in("#timeline", "requested by instance eyes").await;
    let refused = notes.sso.broker.cli(["delete", "diary", "--yes"]).await.stderr;
    assert!(refused.contains("delete them first: preface"), "{refused}");
    notes.cli("delete eyes --yes").await;

    browser.click("Rename or transfer").await;
    browser.fill("Name", "taken").await;
    browser.choose("Team", "blue").await;
    browser.fill("Maintenance window", "soon").await;
    browser.choose("Colour", "blue").await;
    browser.click("Preview change").await;
    let faults = browser.see_in("[role=alert]", "team blue has an instance of this name").await;
    assert!(faults.contains("Maintenance window"), "{faults}");
    browser.fill("Name", "journal").await;
    browser.fill("Maintenance window", "Sun 02:00-04:00 UTC").await;
    browser.click("Preview change").await;
    let preview = browser.see("This restarts the service").await;
    for shown in ["key (secret)", "colour red", "colour blue", "journal", "Sun 02:00"] {
        assert!(preview.contains(shown), "{preview}");
    }
    browser.review("preview-file").await;
    browser.click("Back to the form").await;
    browser.click("Preview change").await;
    browser.click("Apply change").await;
    browser.see_in("#summary", "journal").await;
    browser.see_in("#summary", "small · blue").await;
    browser.see_in("#facts", "Sun 02:00-04:00").await;
    browser.back().await;
    browser.see("Nothing has changed yet").await;

    browser.open(&page).await;
    browser.see_in("#summary .badge", "Ready").await;
    browser.click("New binding").await;
    browser.click("Create binding").await;
    browser.click("Reveal credentials").await;
    browser.click("Hide").await;
    browser.see("They stay hidden").await;
    browser.back().await;
    browser.see("A binding of journal").await;
    let binding = browser.url().await;
    browser.click("Revoke").await;
    browser.click("Revoke binding").await;
    browser.see("No bindings yet").await;
    browser.open(&binding).await;
    browser.see("That binding is gone").await;

    notes.cli("delete preface --yes").await;
    notes.cli("delete journal --yes").await;
    browser.open(&page).await;
    browser.see("Its data is kept until").await;
    browser.click_twice("Undelete").await;
    browser.see_in("#summary .badge", "Ready").await;
    assert_eq!(browser.url().await, page);
}

#[tokio::test]
async fn the_operator_rolls_out_repairs_and_finds_what_lacks_a_backup() {
    let notes = Notes::start(|builder| builder).await;
    let (browser, broker) = (&notes.browser, &notes.sso.broker);
    let closed_today = jiff::Zoned::now().with_time_zone(jiff::tz::TimeZone::UTC) + jiff::Span::new().days(3);
    let window = json!({"maintenance_window": closed_today.strftime("%a 02:00-03:00 UTC").to_string()}).to_string();
    broker.cli(["create", "notes", "small", "diary", "--id=it", "--team=red", "-c", &window]).await.ok();
    notes.cli(r#"create page small preface --team red -c {"parent_reference":"diary"}"#).await;
    let folder = notes.folder("diary").await;
    notes.open_as("operator platform", "/portal/backups").await;
    assert!(!browser.see("Its service has no `backup`").await.contains("diary"));
    assert_eq!(broker.cli(["backup", "diary"]).await.code, Some(1));
    browser.see_in("tbody tr", "diary").await;
    browser.review("without-backup").await;
    fs::write(folder.join("data"), "text").unwrap();

    let pid = fs::read_to_string(folder.join("pid")).unwrap().trim().parse().unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL).unwrap();
    browser.click("Drift").await;
    browser.see("server: sh was ended by a signal, and was started again").await;
    browser.see_in("[data-label=Repairs]", "1").await;

    let next =
        NOTES.replace("edition first", "edition second").replace("    spare-key: {password: {length: 32}}\n", "");
    broker.edit_catalog("catalog.yaml", &format!("{next}{}", notes.environment)).await;
    notes.cli("create notes small fresh --team red").await;
    browser.click("Fleet").await;
    browser.click("Outdated").await;
    assert!(browser.see("1–1 of 1").await.contains("diary"));
    browser.click("Rollouts").await;
    browser.see("1 instance").await;
    browser.review("rollouts-outdated").await;
    browser.click("Preview rollout of notes").await;
    assert!(browser.see("edition second").await.contains("This restarts the service"));
    browser.review("rollout-preview").await;
    browser.tick("Allow the destructive change to spare-key").await;
    browser.click_twice("Start rollout").await;
    browser.see("0 of 1 moved").await;

    browser.open(&notes.sso.url("/portal/instances/sutler/it")).await;
    browser.see_in("#facts", "not before").await;
    browser.review("instance-due").await;
    browser.click_twice("Upgrade now").await;
    browser.see_in("#timeline", "update succeeded").await;
    assert!(fs::read_to_string(folder.join("settings")).unwrap().contains("edition second"));

    fs::remove_dir_all(&folder).unwrap();
    browser.see_in("#summary .badge", "Lost").await;
    browser.click("Repair").await;
    browser.review("repair").await;
    browser.click_twice("Repair instance").await;
    browser.see_in("#timeline", "repair requested").await;
    eventually("it is made anew", || async { folder.join("settings").exists() }).await;
}

#[tokio::test]
async fn a_stale_page_does_nothing_and_a_refused_one_can_be_sent_again() {
    let notes = Notes::start(|builder| builder).await;
    let (browser, page) = (&notes.browser, notes.sso.url("/portal/instances/sutler/it"));
    for line in
        ["create notes small diary --id it --team red", "bind diary app", "run diary append -c {\"text\":\"one\"}"]
    {
        notes.cli(line).await;
    }
    notes.open_as("developer red", "/portal/instances/sutler/it/backups").await;
    browser.see("No backups yet").await;
    notes.cli("run diary wait --no-wait").await;
    let (session, once) =
        (Session::of(browser).await, browser.run("return document.querySelector('[name=once]').value").await);
    let action = browser.run("return document.querySelector('[name=once]').form.action").await;
    let send = async || session.post(action.as_str().unwrap(), &[("once", once.as_str().unwrap())]).await.status;
    assert_eq!(send().await, 409);
    notes.cli("abort diary").await;
    assert_eq!([send().await, send().await], [303, 303]);
    browser.open(&format!("{page}/backups")).await;
    browser.see("1–1 of 1").await;

    browser.open(&page).await;
    browser.click("app").await;
    browser.click("Revoke").await;
    browser.see("Revoke binding").await;
    notes.cli("unbind diary app").await;
    notes.cli("bind diary app").await;
    browser.click("Revoke binding").await;
    browser.see("an earlier binding of that name").await;
    notes.cli("credentials diary app").await;

    notes.cli("create reader small reader --team red -c {\"notes\":\"diary\"}").await;
    let refused = notes.sso.broker.cli(["update", "reader", "--team", "blue"]).await;
    assert!(refused.stderr.contains("teams share none"), "{refused:?}");
    browser.open(&page).await;
    browser.see("binding for reader: ").await;
    browser.click("Used by reader").await;
    assert!(!browser.see("A binding of diary").await.contains("Revoke"));
    notes.cli("delete reader --yes").await;
    let trail = notes.sso.broker.cli(["audit", "diary", "-o", "json"]).await.json();
    let of_reader: Vec<_> = trail.as_array().unwrap().iter().filter(|it| it["who"] == "instance reader").collect();
    assert!(of_reader.len() >= 3 && of_reader.iter().all(|it| it["usedBy"] == "reader"), "{of_reader:?}");

    browser.open(&format!("{page}/delete")).await;
    browser.fill("Type diary to confirm", "diary").await;
    notes.cli("update diary --team blue").await;
    browser.click("Delete instance").await;
    browser.see("since this page was shown").await;
}
