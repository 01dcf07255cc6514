use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use sutler_catalog::{Catalog, Folder, Source, limits};

use crate::{CACHE, kinds, source};

fn write(dir: &Path, files: &[(&str, &str)]) {
    for (path, content) in files {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), content).unwrap();
    }
}

const FILES: [(&str, &str); 2] = [("catalog.yaml", CACHE), ("chart/Chart.yaml", "name: redis")];

#[test]
fn only_catalog_files_charts_and_modules_are_read() {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), &FILES);
    write(
        dir.path(),
        &[(".git/a.yaml", ""), (".hidden.yaml", ""), (".env", ""), ("state.db", ""), ("chart/a.tfstate", "")],
    );
    symlink("nowhere", dir.path().join(".#catalog.yaml")).unwrap();
    assert_eq!(Source::read(dir.path(), None).unwrap(), source(CACHE));

    write(dir.path(), &[("module/main.tf", ""), ("module/data/a.yaml", "{{"), ("module/.terraform.lock.hcl", "")]);
    write(
        dir.path(),
        &[("site.yaml", "{apiVersion: sutler.dev/v1, kind: Environment, metadata: {name: a}, spec: {}}")],
    );
    let read = Source::read(dir.path(), Some(&dir.path().join("site.yaml"))).unwrap();
    Catalog::load(&read, &kinds()).unwrap();
    assert_ne!(read.digest(), source(CACHE).digest());
    assert_eq!(serde_json::from_str::<Source>(&serde_json::to_string(&read).unwrap()).unwrap(), read);
}

#[test]
fn a_mounted_config_map_is_read_once() {
    let dir = tempfile::tempdir().unwrap();
    write(&dir.path().join("..2027_01_01"), &FILES);
    for (target, link) in
        [("..2027_01_01", "..data"), ("..data/catalog.yaml", "catalog.yaml"), ("..data/chart", "chart")]
    {
        symlink(target, dir.path().join(link)).unwrap();
    }
    assert_eq!(Source::read(dir.path(), None).unwrap(), source(CACHE));
}

#[test]
fn a_link_may_not_leave_the_catalog() {
    let dir = tempfile::tempdir().unwrap();
    let catalog = dir.path().join("catalog");
    write(&catalog, &FILES);
    write(dir.path(), &[("private", "")]);
    symlink("../../private", catalog.join("chart/file")).unwrap();
    assert!(Source::read(&catalog, None).unwrap_err().to_string().starts_with("chart/file: a link leads out"));
}

#[test]
fn a_folder_keeps_executable_bits_and_long_paths() {
    let long = format!("{}/run.sh", "d".repeat(200));
    let build = |paths: [&str; 2]| {
        let mut folder = Folder::default();
        paths.into_iter().for_each(|path| folder.add(path, path.as_bytes(), path.ends_with(".sh")).unwrap());
        folder
    };
    let bytes = build([&long, "a.txt"]).to_bytes();
    assert_eq!(bytes, build(["a.txt", &long]).to_bytes());
    assert!(Folder::from_bytes(&bytes[..514]).is_err());
    let dir = tempfile::tempdir().unwrap();
    Folder::from_bytes(&bytes).unwrap().unpack(dir.path()).unwrap();
    let executable = |path: &str| fs::metadata(dir.path().join(path)).unwrap().permissions().mode() & 0o100 != 0;
    assert!(executable(&long) && !executable("a.txt"));
}

#[test]
fn an_archive_may_hold_only_plain_files_inside_it() {
    let archive = |path: &str, kind| {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        Folder::from_bytes(header.as_bytes())
    };
    assert!(archive("a", tar::EntryType::Regular).is_ok());
    assert!(archive("a", tar::EntryType::Symlink).is_err());
    for path in ["../a", "/a", "a/../../b"] {
        assert!(archive(path, tar::EntryType::Regular).is_err(), "{path}");
    }
    let error = Folder::default().add("endless", std::io::repeat(0), false).unwrap_err();
    assert!(error.to_string().contains(&format!("{} MiB", limits::CATALOG_BYTES / limits::MIB)));
}
