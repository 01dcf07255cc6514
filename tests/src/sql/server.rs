//! Throwaway servers that offer TLS for `localhost` and log every statement.

use std::{
    fs::{self, File},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::{Child, Command},
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, getuid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Session;
use crate::{free_port, wait::eventually};

/// Neither server runs as root.
const NOBODY: u32 = 65534;

pub struct SqlServer {
    pub port: u16,
    pub ca: String,
    scheme: &'static str,
    process: Child,
    /// Stops the server and its children at once.
    stop: Signal,
    home: TempDir,
}

impl SqlServer {
    /// No superuser: it has about the rights that the kinds' manuals ask for.
    pub const ADMIN: &str = "keeper";
    pub const PASSWORD: &str = "keepers-password";

    pub async fn mariadb() -> Self {
        let (home, ca) = prepare_home();
        let (port, path) = (free_port(), home.path().display());
        let (admin, password) = (Self::ADMIN, Self::PASSWORD);
        let setup = format!(
            "CREATE USER {admin} IDENTIFIED BY '{password}';
                 GRANT CREATE USER, PROCESS, CONNECTION ADMIN, SELECT ON *.* TO {admin} WITH GRANT OPTION;
                 GRANT ALL ON `%`.* TO {admin} WITH GRANT OPTION;"
        );
        fs::write(home.path().join("setup.sql"), setup).expect("a set-up script");
        let common = format!("--no-defaults --datadir={path}/data --innodb-log-file-size=4M --skip-name-resolve");
        finish(command(&home, "mariadb-install-db", &format!("{common} --skip-test-db"))).await;
        let options = format!(
            "{common} --bind-address=127.0.0.1 --port={port} --socket={path}/socket --init-file={path}/setup.sql \
             --ssl-cert={path}/cert --ssl-key={path}/key --general-log --general-log-file={path}/log \
             --event-scheduler=ON"
        );
        let process = command(&home, "mariadbd", &options).spawn().expect("MariaDB starts");
        let server = Self { port, ca, scheme: "mysql", process, stop: Signal::KILL, home };
        eventually("MariaDB answers", || async { Session::try_open(&server.uri(admin, password, "")).await }).await;
        server
    }

    pub async fn postgres() -> Self {
        let (home, ca) = prepare_home();
        let (port, path) = (free_port(), home.path().display());
        let (admin, password) = (Self::ADMIN, Self::PASSWORD);
        fs::write(home.path().join("password"), password).expect("a password file");
        let options = "-D data -U postgres --pwfile=password --auth=scram-sha-256 --no-sync --no-locale -E UTF8";
        finish(command(&home, "initdb", options)).await;
        let options = format!(
            "-D data -p {port} -h 127.0.0.1 -k {path} -F -c ssl=on -c ssl_cert_file={path}/cert \
             -c ssl_key_file={path}/key -c log_statement=all -c shared_buffers=16MB \
             -c max_prepared_transactions=4"
        );
        let process = command(&home, "postgres", &options).spawn().expect("PostgreSQL starts");
        let server = Self { port, ca, scheme: "postgres", process, stop: Signal::QUIT, home };
        let uri = server.uri("postgres", password, "postgres");
        let mut superuser = eventually("PostgreSQL answers", || Session::try_open(&uri)).await;
        superuser.run(&format!("CREATE ROLE {admin} LOGIN CREATEDB CREATEROLE PASSWORD '{password}'")).await;
        server
    }

    /// The `server` of a resource.
    pub fn spec(&self) -> Value {
        json!({"host": "localhost", "port": self.port, "user": Self::ADMIN, "password": Self::PASSWORD, "ca": self.ca})
    }

    pub fn uri(&self, user: &str, password: &str, database: &str) -> String {
        let [user, password, database] =
            [user, password, database].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
        format!("{}://{user}:{password}@127.0.0.1:{}/{database}", self.scheme, self.port)
    }

    pub async fn admin(&self) -> Session {
        let database = if self.scheme == "postgres" { "postgres" } else { "" };
        Session::open(&self.uri(Self::ADMIN, Self::PASSWORD, database)).await
    }

    /// Of PostgreSQL.
    pub async fn superuser(&self, database: &str) -> Session {
        Session::open(&self.uri("postgres", Self::PASSWORD, database)).await
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home.path().join("log")).expect("the server's log")).into_owned()
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), self.stop);
        let _ = self.process.wait();
    }
}

/// A folder with `cert`, `key` and `log`, and the CA.
fn prepare_home() -> (TempDir, String) {
    let home = tempfile::tempdir().expect("a folder");
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Test CA");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().expect("a key")).expect("a CA");
    let key = KeyPair::generate().expect("a key");
    let leaf = CertificateParams::new(["localhost".to_owned()]).and_then(|leaf| leaf.signed_by(&key, &authority));
    for (name, text) in [("cert", leaf.expect("a certificate").pem()), ("key", key.serialize_pem()), ("log", "".into())]
    {
        let file = home.path().join(name);
        fs::write(&file, text).expect("a file");
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).expect("a private file");
        hand_over(&file);
    }
    hand_over(home.path());
    (home, authority.pem())
}

fn hand_over(path: &Path) {
    if getuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("a new owner");
    }
}

fn command(home: &TempDir, program: &str, options: &str) -> Command {
    let log = || File::options().append(true).open(home.path().join("log")).expect("the log");
    let mut command = Command::new(program);
    command.args(options.split_whitespace()).current_dir(home).env("TMPDIR", home.path()).stdout(log()).stderr(log());
    if getuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

async fn finish(command: Command) {
    let name = format!("{command:?}");
    let status = tokio::process::Command::from(command).status().await.expect("the program starts");
    assert!(status.success(), "{name} failed");
}
