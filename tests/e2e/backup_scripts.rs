//! The backup scripts of the shipped services, run by hand against servers on loopback: what they refuse.

use std::{fs, net::Ipv4Addr, process::Stdio};

use serde_json::Value;
use sutler_tests::{
    connect_redis, repo_root,
    sql::{Session, SqlServer, installed},
    wait::eventually,
};
use tokio::process::Command;

const POSTGRES_LOGINS: &str = "SELECT rolname FROM pg_roles WHERE rolname ~ '^sutler_' AND rolcanlogin";

struct Script {
    text: String,
    env: Vec<(&'static str, String)>,
}

impl Script {
    fn of(service: &str, env: &[(&'static str, &str)]) -> Self {
        let file = fs::read_to_string(repo_root().join("services").join(service).join("backup.yaml")).unwrap();
        let composition: Value = serde_saphyr::from_str(&file).unwrap();
        let text = composition["spec"]["outputs"]["script"].as_str().unwrap().to_owned();
        Self { text, env: env.iter().map(|(name, value)| (*name, (*value).to_owned())).collect() }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.env.push((name, value.to_owned()));
        self
    }

    /// Without a terminal, as in a Job.
    async fn run(&self, verb: &str, input: &[u8]) -> Result<Vec<u8>, String> {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("input");
        fs::write(&file, input).unwrap();
        let mut command = Command::new("setsid");
        command.args(["--wait", "bash", "-c", &self.text, "backup", verb]).stdin(fs::File::open(file).unwrap());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
        let output = command.envs(self.env.clone()).output().await.unwrap();
        if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }

    /// Sends TERM to all its processes, as a Job does, once the query finds something.
    async fn stop(&self, verb: &str, input: &[u8], watcher: Session, query: &str) {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("input");
        fs::write(&file, input).unwrap();
        let mut command = Command::new("setsid");
        command.args(["bash", "-c", &self.text, "backup", verb]).stdin(fs::File::open(file).unwrap());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
        let mut child = command.envs(self.env.clone()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let watcher = tokio::sync::Mutex::new(watcher);
        eventually("the script is midway", || async { !watcher.lock().await.run(query).await.is_empty() }).await;
        let group = format!("-{}", child.id().unwrap());
        assert!(Command::new("kill").args(["-TERM", "--", &group]).status().await.unwrap().success());
        assert!(!child.wait().await.unwrap().success());
    }

    async fn dump(&self) -> Vec<u8> {
        self.run("dump", b"").await.unwrap()
    }

    async fn assert_refuses_parts_of(&self, dump: &[u8]) {
        for length in [0, 10, dump.len() / 2, dump.len() - 45, dump.len() - 2] {
            let refusal = self.run("load", &dump[..length]).await.unwrap_err();
            assert!(refusal.contains("cut short") || refusal.contains("not a dump"), "{length}: {refusal}");
        }
    }
}

#[tokio::test]
async fn redis_keeps_its_data_unless_a_dump_is_whole_and_fits() {
    // The script knows only the usual port, so the server gets a loopback address of its own.
    let host = Ipv4Addr::new(127, rand::random_range(1..90), rand::random(), rand::random_range(1..255)).to_string();
    let folder = tempfile::tempdir().unwrap();
    let settings = "--maxmemory 16mb --maxmemory-policy allkeys-lru --repl-diskless-sync-delay 0 \
        --user sutler on >secret ~* &* +@all";
    let mut server = Command::new("redis-server");
    server.args(["--bind", &host, "--save", ""]).args(settings.split_whitespace()).current_dir(&folder);
    let _server = server.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let uri = format!("redis://sutler:secret@{host}");
    let connection = eventually("Redis answers", || connect_redis(&uri)).await;
    let count = async || redis::cmd("DBSIZE").query_async::<u32>(&mut connection.clone()).await.unwrap();
    let mut filling = redis::pipe();
    (0..20_000).for_each(|key| _ = filling.cmd("SET").arg(key).arg(&[7_u8; 1000][..]));
    filling.exec_async(&mut connection.clone()).await.unwrap();
    let full = count().await;
    assert!(full < 20_000);

    let script = Script::of("redis", &[("HOST", &host), ("REDISCLI_AUTH", "secret"), ("CA", ""), ("MEMORY", "16")]);
    let dump = script.dump().await;
    redis::pipe().cmd("FLUSHALL").cmd("SET").arg("old").arg(1).exec_async(&mut connection.clone()).await.unwrap();
    script.assert_refuses_parts_of(&dump).await;
    let mut damaged = dump.clone();
    damaged[dump.len() / 2] ^= 1;
    assert!(script.run("load", &damaged).await.unwrap_err().contains("damaged"));
    let script = script.with("MEMORY", "12");
    assert!(script.run("load", &dump).await.unwrap_err().contains("does not fit"));
    assert_eq!(count().await, 1);

    // Once it is full again, it may evict as it did before.
    script.with("MEMORY", "16").run("load", &dump).await.unwrap();
    assert!(count().await > full / 10 * 9);
}

/// A database `shop` with a table `t`, a superuser's session in it, and the script.
async fn mariadb_shop() -> (SqlServer, Session, Script) {
    let server = SqlServer::mariadb().await;
    let mut admin = server.superuser("").await;
    admin.run("CREATE USER root IDENTIFIED BY 'secret'; GRANT ALL ON *.* TO root WITH GRANT OPTION").await;
    admin.run("CREATE DATABASE shop; CREATE DATABASE other; USE shop").await;
    admin.run("CREATE TABLE t (i INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let port = server.port.to_string();
    let login = [("MYSQL_HOST", "localhost"), ("MYSQL_TCP_PORT", &port), ("MYSQL_PWD", "secret"), ("CA", &server.ca)];
    let script = Script::of("mariadb", &login).with("INSTANCE", "shop").with("DATABASE", "shop");
    (server, admin, script)
}

#[tokio::test]
async fn mariadb_leaves_out_broken_views_and_nothing_else() {
    let (_server, mut admin, script) = mariadb_shop().await;
    let views =
        "CREATE TABLE n (i INT); CREATE TABLE m (i INT, j INT, a CHAR(1), b CHAR(1)) COLLATE utf8mb4_general_ci;
        CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1;
        CREATE VIEW good AS SELECT i FROM t; CREATE VIEW `no.ta``ble\n ü` AS SELECT i FROM n;
        CREATE VIEW no_column AS SELECT j FROM m; CREATE VIEW nested AS SELECT * FROM no_column;
        CREATE VIEW no_function AS SELECT f(); CREATE VIEW mixed AS SELECT a = b FROM m;
        CREATE TABLE l (i INT); CREATE VIEW looped AS SELECT i FROM l; DROP TABLE l; RENAME TABLE looped TO l;
        CREATE DEFINER = gone VIEW no_definer AS SELECT i FROM t;
        CREATE TABLE other.o (i INT); CREATE SQL SECURITY INVOKER VIEW outside AS SELECT i FROM other.o;
        DROP TABLE n, other.o; DROP FUNCTION f; ALTER TABLE m DROP j, MODIFY b CHAR(1) COLLATE utf8mb4_unicode_ci";
    admin.run(views).await;
    script.run("load", &script.dump().await).await.unwrap();
    assert_eq!(admin.run("SHOW TABLES").await, ["good", "m", "t"]);
    assert_eq!(admin.run("SELECT i FROM good").await, ["1"]);

    admin.run("ALTER TABLE t DISCARD TABLESPACE").await;
    assert!(script.run("dump", b"").await.unwrap_err().contains("discarded"));
}

#[tokio::test]
async fn mariadb_loads_what_was_let_in_without_checks() {
    let (_server, mut admin, script) = mariadb_shop().await;
    admin.run("SET check_constraint_checks = 0, innodb_strict_mode = 0").await;
    admin.run("CREATE TABLE c (i INT PRIMARY KEY CHECK (i > 0)); INSERT INTO c VALUES (0)").await;
    let columns: Vec<_> = (0..40).map(|n| format!("c{n} BINARY(250)")).collect();
    admin.run(&format!("CREATE TABLE wide ({})", columns.join(", "))).await;
    script.run("load", &script.dump().await).await.unwrap();
    assert_eq!(admin.run("SELECT i FROM c; SELECT COUNT(*) FROM wide").await, ["0", "0"]);
}

#[tokio::test]
async fn mariadb_takes_only_a_whole_dump_and_gives_it_no_other_rights() {
    let (_server, mut admin, script) = mariadb_shop().await;
    let dump = script.dump().await;
    admin.run("INSERT INTO t VALUES (2)").await;
    script.assert_refuses_parts_of(&dump).await;
    assert_eq!(admin.run("SELECT i FROM t").await, ["1", "2"]);

    let text = String::from_utf8(dump.clone()).unwrap();
    for (line, refusal) in [
        ("CREATE TABLE other.t (i INT);", "denied"),
        ("CREATE DEFINER = root VIEW v AS SELECT 1;", "denied"),
        ("LOAD DATA LOCAL INFILE 'ca.crt' INTO TABLE t;", "local infile"),
        ("\\! true", "ERROR"),
        ("system true;", "syntax"),
    ] {
        let edited = text.replace("INSERT INTO", &format!("{line}\nINSERT INTO"));
        let error = script.run("load", edited.as_bytes()).await.unwrap_err();
        assert!(error.contains(refusal), "{line}: {error}");
    }
    script.run("load", &dump).await.unwrap();
    assert_eq!(admin.run("SELECT i FROM t").await, ["1"]);
    let accounts = "SELECT CONCAT(user, ' ', JSON_VALUE(priv, '$.account_locked')) FROM mysql.global_priv
        WHERE user LIKE '%shop'";
    assert_eq!(admin.run(accounts).await, ["restored-shop 1"]);
}

/// A database `shop` with a table `t`, a session of its owner, and the script with a client of version 17.
async fn postgres_shop(version: u8) -> (SqlServer, Session, Script) {
    let server = SqlServer::postgres_version(version).await;
    let mut admin = server.admin().await;
    admin.run("CREATE ROLE shop_owner ROLE CURRENT_USER; CREATE ROLE app ROLE CURRENT_USER").await;
    admin.run("CREATE DATABASE shop OWNER shop_owner").await;
    let mut inside = Session::open(&server.uri(SqlServer::ADMIN, SqlServer::PASSWORD, "shop")).await;
    inside.run("SET ROLE shop_owner; CREATE TABLE t AS SELECT 1 i").await;
    let path = format!("{}:{}", installed("postgresql-17", ""), std::env::var("PATH").unwrap());
    let port = server.port.to_string();
    let login = [("PGUSER", SqlServer::ADMIN), ("PGPASSWORD", SqlServer::PASSWORD), ("PGDATABASE", "postgres")];
    let script = Script::of("postgres-database", &login).with("PATH", &path).with("PGPORT", &port);
    let script = script.with("PGHOST", "localhost").with("PGSSLMODE", "verify-full").with("CA", &server.ca);
    (server, inside, script.with("DATABASE", "shop").with("BINDINGS", "app"))
}

#[tokio::test]
async fn postgres_loads_awkward_text_and_functions_that_need_the_search_path() {
    const TENANT: &str = r#"
        CREATE FUNCTION digits(t text) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS $$begin return regexp_replace(t, '\D', '', 'g'); end$$;
        CREATE FUNCTION ok(t text) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS $$begin return length(digits(t)) > 2; end$$;
        CREATE TABLE c (id serial PRIMARY KEY, p text CHECK (ok(p)));
        INSERT INTO c (p) VALUES ('123'), (NULL), (E'123\n\\.\n\\! false :role ü');
        CREATE TABLE "it's;
COMMIT;
-- "" " AS SELECT * FROM (VALUES ('COMMIT;'), (''), ('\.'), ('-- a')) v;
        SELECT lo_from_bytea(7, convert_to(repeat('large', 1000000), 'UTF8'))::text;
        COMMENT ON LARGE OBJECT 7 IS E'a;\nCOMMIT;\nCOPY b'"#;
    const SURVEY: &str = r#"SELECT c::text FROM c; SELECT last_value::text FROM c_id_seq; TABLE "it's;
COMMIT;
-- "" "; SELECT md5(lo_get(7)) || obj_description(7, 'pg_largeobject')"#;
    for version in [14, 17] {
        let (_server, mut inside, script) = postgres_shop(version).await;
        inside.run(TENANT).await;
        let (written, dump) = (inside.run(SURVEY).await, script.dump().await);
        inside.run("DELETE FROM c").await;
        script.run("load", &dump).await.unwrap();
        assert_eq!(inside.run(SURVEY).await, written);
    }
}

#[tokio::test]
async fn postgres_keeps_its_data_when_a_load_fails_and_gives_a_dump_no_other_rights() {
    let (server, mut inside, script) = postgres_shop(17).await;
    let room = "x".repeat(60);
    inside.run(&format!("COMMENT ON TABLE t IS '{room}'; SET ROLE app; SELECT lo_create(7)::text")).await;
    let dump = script.dump().await;
    inside.run("SET ROLE shop_owner; INSERT INTO t VALUES (2)").await;
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let touch = format!("touch {}/ran", folder.path().display());
    let comment = format!("'{room}';");
    for (old, new, refusal) in [
        (&*comment, "''; SELECT 1 / 0;", "division by zero"),
        (&comment, "''; SET ROLE app;", "permission denied"),
        (&comment, &format!("'';\n\\! {touch}\n"), "syntax error"),
        (&comment, &format!("'';\n\\unrestrict `{touch}`\n"), "syntax error"),
        ("COPY public.t (i) FROM stdin;", "COPY public.t (j) FROM stdin;", "\"j\""),
    ] {
        let at = dump.windows(old.len()).position(|it| it == old.as_bytes()).unwrap();
        let mut edited = dump.clone();
        edited[at..at + old.len()].copy_from_slice(format!("{new:0$}", old.len()).as_bytes());
        let error = script.run("load", &edited).await.unwrap_err();
        assert!(error.contains(refusal), "{new}: {error}");
        let survey = "TABLE t; SELECT lomowner::regrole::text FROM pg_largeobject_metadata";
        assert_eq!(inside.run(survey).await, ["1", "2", "app"], "{new}");
    }
    assert!(!folder.path().join("ran").exists());
    assert!(server.admin().await.run(POSTGRES_LOGINS).await.is_empty());
}

#[tokio::test]
async fn postgres_takes_only_a_whole_dump_from_a_client_of_a_later_version() {
    let (server, mut inside, script) = postgres_shop(14).await;
    let mut admin = server.admin().await;
    let dump = script.dump().await;
    inside.run("INSERT INTO t VALUES (2)").await;
    script.assert_refuses_parts_of(&dump).await;
    assert_eq!(inside.run("TABLE t").await, ["1", "2"]);
    script.run("load", &dump).await.unwrap();
    assert_eq!(inside.run("TABLE t").await, ["1"]);

    admin.run("CREATE ROLE passing").await;
    inside.run("CREATE POLICY p ON t TO passing USING (true)").await;
    let dump = script.dump().await;
    inside.run("DROP POLICY p ON t; RESET ROLE; DROP ROLE passing").await;
    assert!(script.run("load", &dump).await.unwrap_err().contains("\"passing\" does not exist"));
    assert_eq!(inside.run("TABLE t").await, ["1"]);
    assert!(script.with("PGHOST", "127.0.0.1").run("dump", b"").await.unwrap_err().contains("does not match"));
}

#[tokio::test]
async fn postgres_closes_its_login_when_it_is_stopped() {
    let (server, mut inside, script) = postgres_shop(17).await;
    let dump = script.dump().await;
    inside.run("BEGIN; LOCK t").await;
    for (verb, mode) in [("dump", "AccessShareLock"), ("load", "AccessExclusiveLock")] {
        let waiting = format!("SELECT 'yes' FROM pg_locks WHERE NOT granted AND mode = '{mode}'");
        script.stop(verb, &dump, server.admin().await, &waiting).await;
        assert!(server.admin().await.run(POSTGRES_LOGINS).await.is_empty(), "{verb}");
    }
}

#[tokio::test]
async fn mariadb_closes_its_logins_and_lowers_its_limit_when_it_is_stopped() {
    let (server, mut admin, script) = mariadb_shop().await;
    let dump = String::from_utf8(script.dump().await).unwrap();
    let held = dump.replace("INSERT INTO", "DO GET_LOCK('held', 600);\nINSERT INTO");
    let waiting = |state| format!("SELECT user FROM information_schema.processlist WHERE state LIKE '{state}'");
    admin.run("DO GET_LOCK('held', 0); LOCK TABLES t WRITE").await;
    script.stop("dump", b"", server.superuser("").await, &waiting("%metadata lock")).await;
    admin.run("UNLOCK TABLES").await;
    script.stop("load", held.as_bytes(), server.superuser("").await, &waiting("User lock")).await;
    let left = "SELECT CONCAT(user, ' ', JSON_VALUE(priv, '$.account_locked')) FROM mysql.global_priv
        WHERE user LIKE '%shop'; SELECT @@global.max_allowed_packet >> 20";
    assert_eq!(admin.run(left).await, ["restored-shop 1", "64"]);
}
