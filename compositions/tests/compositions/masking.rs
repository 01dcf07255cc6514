//! Parts and reshaped forms of a secret are hidden, and ordinary text is not.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use sutler_compositions::{
    diff,
    secrets::{MASK, Secrets},
    walk::Walk,
};

use crate::support::*;

fn secrets(secret: &str) -> Secrets {
    let mut secrets = Secrets::default();
    secrets.add(secret);
    secrets
}

fn wrapped(text: &str, width: usize, margin: &str) -> String {
    Vec::from_iter(text.chars()).chunks(width).map(String::from_iter).collect::<Vec<_>>().join(margin)
}

/// What a message may keep of a password.
fn cut(password: &str) -> Vec<String> {
    let letters = Vec::from_iter(password.chars());
    vec![String::from_iter(&letters[..letters.len() - 3]), String::from_iter(&letters[3..])]
}

/// What a program may make of a whole password.
fn reshaped(password: &str) -> Vec<String> {
    vec![
        password.to_uppercase(),
        password.to_lowercase(),
        wrapped(password, 5, "\n    "),
        wrapped(password, 7, "\n│ "),
        wrapped(password, 6, "\\n"),
        password.replace('\'', "''"),
        password.replace('\'', "'\\''").replace('$', "\\$"),
        password.bytes().map(|byte| format!("%{byte:02x}")).collect(),
        hex::encode(password),
        hex::encode_upper(password),
        URL_SAFE_NO_PAD.encode(password),
        wrapped(&STANDARD.encode(format!("u{password}")), 10, "\n"),
    ]
}

/// Secrets that hold the password.
fn holders(password: &str) -> Vec<String> {
    let host = format!("db.{SLUG}.svc.cluster.local");
    let encoded: String = password.bytes().map(|byte| format!("%{byte:02X}")).collect();
    vec![
        password.to_owned(),
        format!("postgres://{SLUG}:{encoded}@{host}:5432/{SLUG}?sslmode=require"),
        json!({"host": host, "login": {"pin": password}}).to_string(),
        format!("apiVersion: v1\nserver: https://{host}:6443\nusers:\n- user:\n    token: {}\n", json!(password)),
        format!("bind {host}\nrequirepass {password}\nappendonly yes\n"),
        format!("{}token: {}\n", "appendonly yes\n".repeat(67 + password.len() % 3), json!(password)),
        STANDARD.encode(password),
    ]
}

const ORDINARY: [&str; 6] = [
    "postgres: the password of the user was refused by the server",
    "cannot reach db.abcdefghij01234567.svc.cluster.local:5432",
    "Pod abcdefghij01234567-server-0 is not ready",
    "-----BEGIN PRIVATE KEY-----",
    "postgres://localhost/other",
    "the token in apiVersion has expired",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_password_is_hidden_however_it_is_held_and_shown(password in "[A-Z][0-9][a-zA-Z0-9]{6}['$é!][a-zA-Z0-9]{7,30}") {
        for holder in holders(&password) {
            let mut secrets = secrets(&holder);
            secrets.add_input(json!({"env": format!("LOGIN={holder}")}));
            for shown in [reshaped(&password), cut(&password)].concat() {
                let scrubbed = secrets.scrub(&format!("error: [{shown}] was refused"));
                let left = scrubbed.strip_prefix("error: [").and_then(|rest| rest.strip_suffix("] was refused"));
                let left = left.map(|left| left.replace(MASK, "").chars().filter(char::is_ascii_alphanumeric).count());
                prop_assert!(left.is_some_and(|left| left <= 2), "{} in {}: {}", shown, holder, scrubbed);
            }
            for shown in reshaped(&password) {
                prop_assert_eq!(secrets.mask(&json!([shown])), json!([MASK]), "{} in {}", shown, holder);
            }
            for text in ORDINARY {
                prop_assert_eq!(secrets.scrub(text), text, "{}", holder);
            }
        }
    }

    #[test]
    fn each_line_of_a_key_is_hidden(bytes in prop::collection::vec(any::<u8>(), 100..300)) {
        let body = wrapped(&STANDARD.encode(bytes), 64, "\n");
        let key = format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n");
        for holder in [format!("user:\n  client-key-data: {}\n", STANDARD.encode(&key)), key] {
            let secrets = secrets(&holder);
            for line in body.lines().filter(|line| line.len() >= 8) {
                prop_assert_eq!(secrets.scrub(&format!("  3: {line}")), format!("  3: {MASK}"));
            }
            prop_assert!(ORDINARY.iter().all(|text| secrets.scrub(text) == *text));
        }
    }

    #[test]
    fn only_whole_secrets_taint_or_are_replaced(password in "[a-zA-Z0-9]{16,32}") {
        for holder in holders(&password) {
            let (secrets, plain) = (secrets(&holder), json!([ORDINARY, password[..12], password.to_uppercase() + "!"]));
            prop_assert!(!secrets.taints(&plain) && secrets.within(&plain).is_empty());
            prop_assert_eq!(secrets.replace(&plain, &|_| "x".into()), plain);
            prop_assert_eq!(secrets.within(&json!(format!("<{holder}>"))), [holder]);
        }
    }

    #[test]
    fn every_whole_secret_is_found(all in prop::collection::btree_set("[xy]{6,9}", 1..20), text in "[xy]{0,40}") {
        let mut secrets = Secrets::default();
        secrets.add_all(&json!(all));
        prop_assert_eq!(secrets.within(&json!(text)), Vec::from_iter(all.into_iter().filter(|it| text.contains(it))));
    }

    #[test]
    fn any_text_can_be_scrubbed(secret in r"[a-f0-9%\\uxé│İ \n:/@=]{1,40}", text in r"[a-f0-9%\\uxé│İ \n]{0,40}") {
        let scrubbed = secrets(&secret).scrub(&format!("{text} {secret} {text}"));
        prop_assert!(secret.trim().is_empty() || scrubbed.contains(MASK));
    }
}

#[test]
fn short_passwords_and_plain_words_are_hidden_too() {
    for (secret, text, expected) in [
        ("mysql://app:pa55@db/x", "denied: 'pa55', not xpa55", "denied: '(secret)', not xpa55"),
        ("o'neil", "near 'o''neil'", "near '(secret)'"),
        ("correct horse battery staple", "got: CORRECT HORSE BAT...", "got: (secret)..."),
        ("first line here\nsecond line here", "  2: second line here", "  2: (secret)"),
        ("postgres-admin", "postgres is down", "postgres is down"),
    ] {
        assert_eq!(secrets(secret).scrub(text), expected);
    }
}

#[test]
fn a_guess_at_a_part_of_a_secret_is_not_confirmed() {
    const KEY: &str = "sk_live_qx7lm2zp9rt4vb8n";
    let blueprint = blueprint("main: {outputs: {key: '{{secrets.a.b}}', derived: '{{truncate secrets.a.b 20}}'}}");
    let kinds = kinds();
    let guesses = (8..20).flat_map(|end| [&KEY[end - 8..end], &KEY[..end]]);
    for guess in guesses.flat_map(|guess| [guess.to_owned(), guess.to_uppercase(), hex::encode(guess)]) {
        let mut inputs = inputs(json!({"note": guess}));
        inputs.secrets = json!({"a": {"b": KEY}});
        let walk = Walk::instance(&blueprint, &kinds, inputs);
        let (secrets, outcome) = (walk.secrets(), walk.outcome());
        let changes = diff::fields(&json!({guess.as_str(): "x"}), &json!({guess.as_str(): guess}), secrets);
        assert_eq!(json!(changes), json!([{"path": format!("/{guess}"), "before": "x", "after": guess}]));
        assert_eq!(secrets.scrub(&format!("[{guess}], [{KEY}]")), format!("[{guess}], [{MASK}]"));
        assert_eq!(secrets.mask(&outcome.outputs), json!({"key": MASK, "derived": MASK}));
    }
}

#[test]
fn a_secret_of_the_tenants_own_does_not_confirm_a_guess_either() {
    let mut secrets = secrets("sk_live_qx7lm2zp9rt4vb8n");
    secrets.add("Own7sk_live_");
    secrets.add_input(json!("Own7sk_live_q"));
    assert_eq!(secrets.scrub("Own7sk_live_q"), "(secret)q");
    assert!(!secrets.reveals(&json!("wn7sk_live_q")));
}

#[test]
fn secrets_are_found_however_many_have_been_added_since_the_first_search() {
    let all: Vec<_> = (0..3000).map(|number| format!("{number:x}")).map(|it| it.repeat(1 + it.len() % 2 * 3)).collect();
    let mut known = secrets("first-secret");
    assert!(known.taints_text("the first-secret"));
    all.iter().for_each(|secret| known.add(secret));
    assert!(all.iter().all(|secret| known.within(&json!(format!("a {secret} b"))).contains(secret)));
}

#[test]
fn a_secret_added_after_a_scrub_is_hidden_too() {
    let mut secrets = secrets("Zq81kfLw02mx");
    let earlier = secrets.clone();
    assert_eq!(secrets.scrub("zq81kflw0 p07rtvb3k"), "(secret) p07rtvb3k");
    secrets.add("P07rtVb3Ka9c");
    assert_eq!(secrets.scrub("zq81kflw0, p07rtvb3k"), "(secret), (secret)");
    assert_eq!(earlier.scrub("p07rtvb3k"), "p07rtvb3k");
}

#[test]
fn a_helpers_error_quotes_no_part_of_a_secret() {
    for (expression, secret, part) in [
        ("fromYaml secrets.a.b", "{pin7: 1, pin7: 2}", "pin7"),
        ("regexMatch \"a\" secrets.a.b", "pin7\n(", "pin7"),
        ("format secrets.a.b 1", "ab%Zcd", "Z"),
        ("range secrets.a.b", "47.110", "47"),
        ("int (last (split secrets.a.b \":\"))", "user:pin7", "pin7"),
        ("int (lookup (fromJson secrets.a.b) \"k\")", r#"{"k": "pin"}"#, "pin"),
    ] {
        let mut inputs = inputs(json!({}));
        inputs.secrets = json!({"a": {"b": secret}});
        let (_, outcome) = plan(&blueprint(&format!("main: {{outputs: {{a: '{{{{{expression}}}}}'}}}}")), inputs);
        assert!(!outcome.errors[0].message.contains(part), "{}", outcome.errors[0]);
    }
}

#[test]
fn a_fork_hides_what_it_inherits_and_keeps_its_own_to_itself() {
    let base = secrets("Xk29fjQ81mzPa7");
    let mut fork = base.fork();
    fork.add("Xk29fjQ81mzPa7-Rw55tyB03");
    fork.add("Lm40vcN62qsEd9");
    assert_eq!(fork.scrub("Xk29fjQ81mz, Lm40vcN62qs"), format!("{MASK}, {MASK}"));
    assert_eq!(base.scrub("Lm40vcN62qsEd9"), "Lm40vcN62qsEd9");
    let length = |secret: &str| secret.len().to_string();
    assert_eq!(fork.replace(&json!("Xk29fjQ81mzPa7-Rw55tyB03"), &length), "24");
}

#[test]
fn a_secret_is_outermost_unless_it_is_only_inside_longer_ones() {
    let mut all = Secrets::default();
    all.add_all(&json!(["first-secret", "first-secret second-secret", "second-secret"]));
    let outermost = |value| Vec::from_iter(all.outermost_within(&value));
    assert_eq!(outermost(json!("first-secret second-secret")), ["first-secret second-secret"]);
    assert_eq!(outermost(json!(["first-secret second-secret", "a second-secret"])).len(), 2);
}

#[test]
fn a_diff_shows_the_text_around_secrets_but_nothing_that_stands_opposite_one() {
    let mut known = secrets("Xk29fjQ81mzPa7");
    known.add("Lm40vcN62qsEd9");
    let sides = |before: &str, after: &str| {
        let field = diff::fields(&json!(before), &json!(after), &known).remove(0);
        [field.before, field.after].map(|side| side.unwrap().as_str().unwrap().to_owned())
    };
    assert_eq!(
        sides("pass Xk29fjQ81mzPa7\nsize 1\n", "pass Xk29fjQ81mzPa7\nsize 2\n"),
        ["pass (secret)\nsize 1\n", "pass (secret)\nsize 2\n"]
    );
    assert_eq!(
        sides("redis://u:Xk29fjQ81mzPa7@h:1", "redis://u:Lm40vcN62qsEd9@h:2"),
        ["redis://u:(secret)@h:1", "redis://u:(another secret)@h:2"]
    );
    assert_eq!(
        sides("port 1\npass forgotten\n", "port 1\npass Xk29fjQ81mzPa7\n"),
        ["port 1\n(secret)\n", "port 1\n(another secret)\n"]
    );
    assert_eq!(sides("a\npass Xk29fjQ81mzPa7\n", "a\nopen\n"), ["a\npass (secret)\n", "a\nopen\n"]);
    assert_eq!(sides("forgotten", "Xk29fjQ81mzPa7"), [MASK, MASK]);
    let encoded = |start: &str| format!("auth: {}\n", STANDARD.encode(format!("{start}:Xk29fjQ81mzPa7:end")));
    assert_eq!(sides(&encoded("a"), &encoded("bcd")), ["auth: (secret)=\n", "auth: (another secret)==\n"]);
}
