use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use sutler_crossplane::convert;

use super::{converted, documents, kinds, notes, order_thing, pipeline, shown, yaml};

fn plain() -> String {
    documents(
        "s: {type: string}",
        "resources: [{name: b, base: {apiVersion: a.org/v1, kind: B}, patches: [{fromFieldPath: spec.s}]}]",
    )
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, *bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn files_as_people_save_them_give_the_same_catalog() {
    let (text, expected) = (plain(), converted(&plain()).files);
    let items: Vec<_> = text.split("---\n").map(yaml).collect();
    for variant in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("---\n# nothing\n---\n{text}---\n{{apiVersion: v1, kind: ConfigMap}}\n---\njust text\n---\n"),
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
        format!("{text}---\n{text}"),
    ] {
        assert_eq!(converted(&variant).files, expected, "{variant}");
    }
}

#[test]
fn a_package_gives_the_same_catalog() {
    let mut layer = GzEncoder::new(Vec::new(), Compression::fast());
    layer.write_all(&tar(&[("package.yaml", plain().as_bytes())])).unwrap();
    let manifest = br#"[{"Layers": ["base.tar.gz", "examples.tar"]}]"#;
    let examples = tar(&[(".up/examples.yaml", b"{}")]);
    let package =
        tar(&[("base.tar.gz", &layer.finish().unwrap()), ("examples.tar", &examples), ("manifest.json", manifest)]);
    let dir = tempfile::tempdir().unwrap();
    let paths = [dir.path().join("thing.xpkg")];
    fs::write(&paths[0], package).unwrap();
    assert_eq!(convert(&paths, &kinds()).unwrap().files, converted(&plain()).files);
    fs::write(&paths[0], plain()).unwrap();
    assert!(convert(&paths, &kinds()).unwrap_err().to_string().contains("not a Crossplane package"));
}

#[test]
fn a_broken_file_stops_the_conversion_only_if_it_is_crossplanes() {
    let dir = tempfile::tempdir().unwrap();
    let run = || convert(&[dir.path().into()], &kinds());
    assert!(run().unwrap_err().to_string().contains("no Crossplane Composition"));
    fs::write(dir.path().join("thing.yaml"), plain()).unwrap();
    fs::write(dir.path().join("chart.yaml"), "{{- if .Values.x }}\na: [\n").unwrap();
    let conversion = run().unwrap();
    assert!(
        notes(&conversion).contains("this file was skipped")
            && conversion.files["environment.yaml"].contains("chart.yaml")
    );
    assert!(conversion.faults.is_none());
    fs::write(dir.path().join("thing.yaml"), plain() + "\tbroken: [").unwrap();
    assert!(run().unwrap_err().to_string().contains("thing.yaml:"));
}

#[test]
fn another_function_is_named() {
    let spec = pipeline("resources: []").replace(
        "}}]",
        "}},\n    {functionRef: {name: function-auto-ready}},\n    {functionRef: {name: function-kcl}}]",
    );
    let expected =
        "in.yaml:16: the function `function-kcl` cannot be converted: all that this step makes or changes is missing\n";
    assert_eq!(notes(&converted(&documents("", &spec))), expected);
}

#[test]
fn nothing_is_overwritten_without_force() {
    let (conversion, dir) = (converted(&plain()), tempfile::tempdir().unwrap());
    let (service, composition) = (dir.path().join("thing/service.yaml"), dir.path().join("thing/composition.yaml"));
    conversion.write(dir.path(), false).unwrap();
    fs::write(&service, "edited").unwrap();
    fs::remove_file(&composition).unwrap();
    assert!(conversion.write(dir.path(), false).unwrap_err().to_string().contains("service.yaml is there already"));
    assert!(fs::read_to_string(&service).unwrap() == "edited" && !composition.exists());
    conversion.write(dir.path(), true).unwrap();
    assert_eq!(fs::read_to_string(&service).unwrap(), conversion.files["thing/service.yaml"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_comes_through_as_it_was(text in r#"([{}\\"' \n\t:#,~é0.a-]|\{\{|\}\}|no|1e3){0,8}"#) {
        let pattern = format!("{text}%s{text}");
        let patch = json!({"fromFieldPath": "metadata.uid", "toFieldPath": "spec.made", "transforms": [{"type": "string", "string": {"fmt": pattern}}]});
        let spec = json!({"value": text, "list": [text], "map": {&text: 1}, "made": text});
        let template = json!({"name": "b", "base": {"apiVersion": "a.org/v1", "kind": "B", "spec": spec}, "patches": [patch]});
        let conversion = converted(&documents("", &format!("resources: [{template}]")));
        let expected = json!({"value": text, "list": [text], "map": {&text: 1}, "made": format!("{text}slug{text}")});
        let made = order_thing(&conversion, "{}", "{}");
        prop_assert_eq!(&made.resources["b"].spec["spec"], &expected, "{}", shown(&conversion.files));
    }
}
