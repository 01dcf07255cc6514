use std::{fs, path::Path, process::Command};

use serde_json::json;
use sutler_tests::provider::{MemoryHost, converge, request};

use crate::Site;

/// A repository whose module `outer` gives the word of its sibling `inner`.
fn publish(repository: &Path, word: &str) {
    let outer = "module \"inner\" { source = \"../inner\" }\noutput \"word\" { value = module.inner.word }";
    for (name, text) in [("outer", outer.to_owned()), ("inner", format!("output \"word\" {{ value = \"{word}\" }}"))] {
        fs::create_dir_all(repository.join(name)).unwrap();
        fs::write(repository.join(name).join("main.tf"), text).unwrap();
    }
    for command in ["init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm publish"] {
        let mut git = Command::new("git");
        git.env_clear().env("PATH", "/usr/bin:/bin").current_dir(repository);
        assert!(git.args(command.split(' ')).status().unwrap().success());
    }
}

#[tokio::test]
async fn remote_modules_are_pinned_to_the_revision() {
    let site = Site::new("note");
    let (repository, caller) = (site.file("repository"), site.file("caller"));
    let source = format!("git::file://{}//outer", repository.display());
    fs::create_dir(&caller).unwrap();
    let call = format!("module \"m\" {{ source = \"{source}\" }}\noutput \"word\" {{ value = module.m.word }}");
    fs::write(caller.join("main.tf"), call).unwrap();
    let words = async |host: &MemoryHost| {
        let word = async |module: &str| {
            let seen = converge(&*site.provider, &request(json!({"module": module})), &host.sibling()).await;
            seen.unwrap().readable["outputs"]["word"].take()
        };
        tokio::join!(word(&source), word("./caller"))
    };
    let revision = || MemoryHost::new().with_folder("./caller", &caller);

    publish(&repository, "first");
    let old = revision();
    assert_eq!(words(&old).await, (json!("first"), json!("first")));
    publish(&repository, "second");
    assert_eq!(words(&revision()).await, (json!("second"), json!("second")));
    fs::remove_dir_all(&repository).unwrap();
    assert_eq!(words(&old).await, (json!("first"), json!("first")));
}

#[tokio::test]
async fn runs_share_a_cold_plugin_cache() {
    let site = Site::new("note");
    let make = async |name: &str| {
        let request = request(json!({"module": "./module", "vars": {"file": site.file(name)}}));
        converge(&*site.provider, &request, &site.host.sibling()).await.unwrap();
        site.file(name).exists()
    };
    assert_eq!(tokio::join!(make("a"), make("b"), make("c"), make("d")), (true, true, true, true));
}
