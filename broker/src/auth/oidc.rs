//! People, as an OpenID Connect provider vouches for them.

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sutler_engine::{Caller, Role};
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use super::{
    Denied,
    jwt::{self, Verifier, trusted_url},
    random_token,
};

#[derive(Clone, clap::Args)]
#[group(id = "oidc")]
#[command(next_help_heading = "OpenID Connect")]
pub struct Options {
    /// The provider that people log in with
    #[arg(long, env = "SUTLER_OIDC_ISSUER", value_name = "URL", requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// The portal's client, whose redirect URI is PUBLIC_URL/portal/callback
    #[arg(long, env = "SUTLER_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// Its secret, unless it is a public client. Prefer the variable: others can read a command line
    #[arg(long, env = "SUTLER_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// A public client with the device grant, for `sutler login`
    #[arg(long, env = "SUTLER_OIDC_CLI_CLIENT_ID", value_name = "ID")]
    oidc_cli_client_id: Option<String>,
    /// The scopes to ask for
    #[arg(long, env = "SUTLER_OIDC_SCOPES", value_name = "SCOPES", default_value = "openid profile email")]
    oidc_scopes: String,
    /// The claim that names a person in the audit trail. Without it, `sub` does
    #[arg(long, env = "SUTLER_OIDC_USERNAME_CLAIM", value_name = "CLAIM", default_value = "email")]
    oidc_username_claim: String,
    /// The claim that lists a person's groups. Dots lead into an object
    #[arg(long, env = "SUTLER_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The group whose members are operators
    #[arg(long, env = "SUTLER_OIDC_OPERATOR_GROUP", value_name = "GROUP")]
    oidc_operator_group: Option<String>,
    /// Only groups that start with this are teams, named by the rest
    #[arg(long, env = "SUTLER_OIDC_TEAM_PREFIX", value_name = "TEXT")]
    oidc_team_prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    pub teams: Vec<String>,
    pub is_operator: bool,
}

impl Person {
    pub fn caller(&self) -> Caller {
        Caller::new(&self.name, if self.is_operator { Role::Operator } else { Role::Member(self.teams.clone()) })
    }
}

/// What ties the provider's answer to the browser that asked.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    redirect_uri: String,
}

/// What `sutler login` needs. None of it is secret.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceLogin {
    pub client_id: String,
    pub scopes: String,
    pub device_authorization_endpoint: String,
    pub token_endpoint: String,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    device_authorization_endpoint: Option<String>,
}

pub struct Oidc {
    options: Options,
    issuer: String,
    client_id: String,
    http: reqwest::Client,
    /// Asked for at first use, so that the broker starts while the provider is unavailable.
    provider: OnceCell<(Metadata, Verifier)>,
}

impl Oidc {
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let (Some(issuer), Some(client_id)) = (options.oidc_issuer.clone(), options.oidc_client_id.clone()) else {
            return Ok(None);
        };
        trusted_url(&issuer).context("--oidc-issuer")?;
        let http = jwt::provider_client()?;
        Ok(Some(Self { options: options.clone(), issuer, client_id, http, provider: OnceCell::new() }))
    }

    async fn provider(&self) -> Result<&(Metadata, Verifier)> {
        let discover = || async {
            let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
            let metadata: Metadata = self.http.get(url).send().await?.error_for_status()?.json().await?;
            ensure!(
                metadata.issuer == self.issuer,
                "it calls itself {}, which --oidc-issuer must equal",
                metadata.issuer
            );
            trusted_url(&metadata.token_endpoint)?;
            let verifier = Verifier::new(jwt::Settings {
                issuer: self.issuer.clone(),
                audience: self.client_id.clone(),
                jwks_url: Some(metadata.jwks_uri.clone()),
                pem_url: None,
                username_claim: None,
            })?;
            Ok((metadata, verifier.also_for(self.options.oidc_cli_client_id.clone())))
        };
        self.provider.get_or_try_init(discover).await.context("the identity provider cannot be used")
    }

    /// Where to send the browser, and what to keep until it is back.
    pub async fn begin(&self, redirect_uri: String) -> Result<(Url, Attempt)> {
        let mut url = trusted_url(&self.provider().await?.0.authorization_endpoint)?;
        let attempt = Attempt { state: random_token(), nonce: random_token(), verifier: random_token(), redirect_uri };
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, attempt.verifier.as_bytes()));
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client_id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", &self.options.oidc_scopes),
            ("state", &attempt.state),
            ("nonce", &attempt.nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, attempt))
    }

    pub async fn finish(&self, attempt: &Attempt, code: &str) -> Result<Person> {
        let (metadata, verifier) = self.provider().await?;
        let mut request = self.http.post(&metadata.token_endpoint).form(&[
            ("grant_type", "authorization_code"),
            ("client_id", &self.client_id),
            ("code", code),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", &attempt.redirect_uri),
        ]);
        if let Some(secret) = self.options.oidc_client_secret.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret)));
        }
        let answer: Value = request.send().await?.json().await?;
        let token = answer["id_token"].as_str().with_context(|| refusal(&answer))?;
        let claims = verifier.verify(token).await.map_err(|denied| anyhow!("{denied}"))?;
        let claims = claims.context("the identity provider's token is not valid")?;
        ensure!(claims["nonce"] == attempt.nonce, "the identity provider's token is for another login");
        self.options.person(&claims).context("the identity provider's token names nobody")
    }

    pub async fn by_token(&self, token: &str) -> Result<Option<Person>, Denied> {
        if jwt::unverified(token, &self.issuer).is_none() {
            return Ok(None);
        }
        let (_, verifier) = self.provider().await.map_err(|error| {
            tracing::warn!("{error:#}");
            Denied::NoKeys
        })?;
        Ok(verifier.verify(token).await?.and_then(|claims| self.options.person(&claims)))
    }

    /// Absent unless both Sutler and the provider are set up for it.
    pub async fn device_login(&self) -> Result<Option<DeviceLogin>> {
        let (metadata, _) = self.provider().await?;
        let both = self.options.oidc_cli_client_id.clone().zip(metadata.device_authorization_endpoint.clone());
        Ok(both.map(|(client_id, device_authorization_endpoint)| DeviceLogin {
            client_id,
            scopes: self.options.oidc_scopes.clone(),
            device_authorization_endpoint,
            token_endpoint: metadata.token_endpoint.clone(),
        }))
    }
}

/// An OAuth error, in words.
pub fn refusal(answer: &Value) -> String {
    let cause = answer["error_description"].as_str().or(answer["error"].as_str());
    format!("the identity provider refused: {}", cause.unwrap_or("it gave no ID token"))
}

impl Options {
    fn person(&self, claims: &Value) -> Option<Person> {
        // Some claims are named by a URL, dots and all.
        let claim = |name: &str| claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |at, key| &at[key]));
        let text = |name: &str| claim(name).as_str().filter(|text| !text.is_empty());
        let groups = claim(&self.oidc_groups_claim);
        let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
        let groups = groups.iter().filter_map(Value::as_str).filter(|group| !group.is_empty());
        let (operators, others): (Vec<_>, Vec<_>) =
            groups.partition(|group| Some(*group) == self.oidc_operator_group.as_deref());
        let prefix = self.oidc_team_prefix.as_deref().unwrap_or_default();
        let teams = others.into_iter().filter_map(|group| group.strip_prefix(prefix)).filter(|team| !team.is_empty());
        let teams: std::collections::BTreeSet<_> = teams.map(str::to_owned).collect();
        Some(Person {
            name: text(&self.oidc_username_claim).or(text("sub"))?.to_owned(),
            teams: teams.into_iter().collect(),
            is_operator: !operators.is_empty(),
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    fn person(flags: &[&str], claims: Value) -> (String, Vec<String>, bool) {
        let matches = Options::augment_args(Command::new("test")).no_binary_name(true).get_matches_from(flags);
        let person = Options::from_arg_matches(&matches).unwrap().person(&claims).unwrap();
        (person.name, person.teams, person.is_operator)
    }

    #[test]
    fn groups_become_teams_and_the_operator_role() {
        let flags = ["--oidc-operator-group=ops", "--oidc-team-prefix=team-", "--oidc-groups-claim=realm.roles"];
        let claims = json!({"sub": "1", "email": "a@b", "realm": {"roles": ["team-b", "x", "team-a", "team-", "ops"]}});
        assert_eq!(person(&flags, claims), ("a@b".into(), vec!["a".into(), "b".into()], true));
        assert_eq!(person(&[], json!({"sub": "1", "groups": "ops"})), ("1".into(), vec!["ops".into()], false));
        assert_eq!(
            person(&["--oidc-operator-group="], json!({"sub": "1", "groups": [""]})),
            ("1".into(), vec![], false)
        );
    }
}
