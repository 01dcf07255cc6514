//! People, as an OpenID Connect provider vouches for them.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sutler_engine::{Caller, Owner, Role};
use tokio::sync::OnceCell;
use url::{Url, form_urlencoded};

use super::{
    Denied,
    groups::{self, claim},
    jwt::{self, Verifier, trusted_url},
    owners::OwnerRule,
    random_token,
};

/// Stands between an ID token and the access token with which its groups can be asked for. No JWT holds it.
const TOKEN_SEPARATOR: char = '~';
/// How long the groups that were asked for a token are remembered.
const GROUPS_LAST: Duration = Duration::from_secs(300);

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
    /// Only these groups are teams, each with the name after the =
    #[arg(long, env = "SUTLER_OIDC_TEAMS", value_name = "GROUP=TEAM,...", value_delimiter = ',', value_parser = team)]
    #[arg(conflicts_with = "oidc_team_prefix")]
    oidc_teams: Vec<(String, String)>,
    /// Lets a group read, back up, restore and run actions on a platform's instances, as in ns-*=kubernetes/*
    #[arg(long, env = "SUTLER_OIDC_OWNERS", value_name = "GROUP=PLATFORM/ORGANIZATION[/SPACE],...")]
    #[arg(value_delimiter = ',')]
    oidc_owners: Vec<OwnerRule>,
}

fn team(text: &str) -> Result<(String, String)> {
    let pair = text.rsplit_once('=').map(|(group, team)| (group.trim().to_owned(), team.trim().to_owned()));
    pair.filter(|(group, team)| !group.is_empty() && !team.is_empty()).context("write GROUP=TEAM")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    pub teams: Vec<String>,
    pub is_operator: bool,
    /// As in `Caller`.
    #[serde(default)]
    pub platform_owners: Vec<Owner>,
}

impl Person {
    pub fn caller(&self) -> Caller {
        let role = if self.is_operator { Role::Operator } else { Role::Member(self.teams.clone()) };
        Caller { platform_owners: self.platform_owners.clone(), ..Caller::new(&self.name, role) }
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
    #[serde(default)]
    pub groups_claim: String,
}

impl DeviceLogin {
    /// The bearer token for Sutler, from the token endpoint's answer.
    pub fn token(&self, answer: &Value) -> Option<String> {
        let id_token = answer["id_token"].as_str()?;
        let claims = jsonwebtoken::dangerous::insecure_decode::<Value>(id_token).ok()?.claims;
        Some(
            match answer["access_token"]
                .as_str()
                .filter(|_| !self.groups_claim.is_empty() && claim(&claims, &self.groups_claim).is_null())
            {
                Some(access_token) => format!("{id_token}{TOKEN_SEPARATOR}{access_token}"),
                None => id_token.to_owned(),
            },
        )
    }
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    device_authorization_endpoint: Option<String>,
    userinfo_endpoint: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
}

pub struct Oidc {
    options: Options,
    issuer: String,
    client_id: String,
    http: reqwest::Client,
    /// Asked for at first use, so that the broker starts while the provider is unavailable.
    provider: OnceCell<(Metadata, Verifier)>,
    /// By ID token, with the time at which they were asked for.
    groups: Mutex<HashMap<String, (Value, Instant)>>,
}

impl Oidc {
    pub fn new(options: &Options) -> Result<Option<Self>> {
        let (Some(issuer), Some(client_id)) = (options.oidc_issuer.clone(), options.oidc_client_id.clone()) else {
            return Ok(None);
        };
        trusted_url(&issuer).context("--oidc-issuer")?;
        let http = jwt::provider_client()?;
        Ok(Some(Self {
            options: options.clone(),
            issuer,
            client_id,
            http,
            provider: OnceCell::new(),
            groups: Mutex::default(),
        }))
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
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", &attempt.verifier),
            ("redirect_uri", &attempt.redirect_uri),
        ];
        let mut request = self.http.post(&metadata.token_endpoint);
        let takes = |method: &str| metadata.token_endpoint_auth_methods_supported.iter().any(|it| it == method);
        // Okta refuses a client that names itself in two ways.
        match self.options.oidc_client_secret.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            Some(secret) if takes("client_secret_basic") || !takes("client_secret_post") => {
                let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                request = request.basic_auth(encoded(&self.client_id), Some(encoded(secret)));
            }
            secret => {
                form.push(("client_id", &self.client_id));
                form.extend(secret.map(|secret| ("client_secret", secret)));
            }
        }
        let answer = async { request.form(&form).send().await?.json::<Value>().await }.await;
        let answer = answer.context("the identity provider gave no token; try again, or tell the operator")?;
        let token = answer["id_token"].as_str().with_context(|| refusal(&answer))?;
        let claims = verifier.verify(token).await.map_err(|denied| anyhow!("{denied}"))?;
        let claims = claims.context("the identity provider's token is not valid")?;
        ensure!(claims["nonce"] == attempt.nonce, "the identity provider's token is for another login");
        let groups = self.groups(token, &claims, answer["access_token"].as_str()).await?;
        self.options.person(&claims, &groups).context("the identity provider's token names nobody")
    }

    /// `claims` are those of the ID token, which has been verified.
    async fn groups(&self, id_token: &str, claims: &Value, access_token: Option<&str>) -> Result<Value> {
        let name = &self.options.oidc_groups_claim;
        let source = self.provider().await?.0.userinfo_endpoint.as_deref().zip(access_token);
        let Some((userinfo, access_token)) = source.filter(|_| claim(claims, name).is_null()) else {
            return Ok(claim(claims, name).clone());
        };
        self.groups.lock().retain(|_, (_, asked)| asked.elapsed() < GROUPS_LAST);
        if let Some((groups, _)) = self.groups.lock().get(id_token) {
            return Ok(groups.clone());
        }
        let groups = groups::fetch(&self.http, userinfo, access_token, claims, name).await?;
        self.groups.lock().insert(id_token.to_owned(), (groups.clone(), Instant::now()));
        Ok(groups)
    }

    pub async fn by_token(&self, token: &str) -> Result<Option<Person>, Denied> {
        let (token, access_token) = token.split_once(TOKEN_SEPARATOR).map_or((token, None), |(id, it)| (id, Some(it)));
        if jwt::unverified(token, &self.issuer).is_none() {
            return Ok(None);
        }
        let (_, verifier) = self.provider().await.map_err(|error| {
            tracing::warn!("{error:#}");
            Denied::NoKeys
        })?;
        let Some(claims) = verifier.verify(token).await? else { return Ok(None) };
        match self.groups(token, &claims, access_token).await {
            Ok(groups) => Ok(self.options.person(&claims, &groups)),
            // The access token has expired.
            Err(error) if error.downcast_ref().and_then(reqwest::Error::status) == Some(StatusCode::UNAUTHORIZED) => {
                Ok(None)
            }
            Err(error) => {
                tracing::warn!("{error:#}");
                Err(Denied::NoGroups(error.to_string()))
            }
        }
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
            groups_claim: self.options.oidc_groups_claim.clone(),
        }))
    }
}

/// An OAuth error, in words.
pub fn refusal(answer: &Value) -> String {
    let cause = answer["error_description"].as_str().or(answer["error"].as_str());
    format!("the identity provider refused: {}", cause.unwrap_or("it gave no ID token"))
}

impl Options {
    fn person(&self, claims: &Value, groups: &Value) -> Option<Person> {
        let text = |name: &str| claim(claims, name).as_str().filter(|text| !text.is_empty());
        let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
        let groups = groups.iter().filter_map(Value::as_str).filter(|group| !group.is_empty());
        let (operators, others): (Vec<_>, Vec<_>) =
            groups.partition(|group| Some(*group) == self.oidc_operator_group.as_deref());
        let owners = others.iter().flat_map(|group| self.oidc_owners.iter().filter_map(|rule| rule.owner_for(group)));
        let platform_owners = owners.collect::<BTreeSet<_>>().into_iter().collect();
        let teams: BTreeSet<_> = others.into_iter().filter_map(|group| self.team(group)).map(str::to_owned).collect();
        Some(Person {
            name: text(&self.oidc_username_claim).or(text("sub"))?.to_owned(),
            teams: teams.into_iter().collect(),
            is_operator: !operators.is_empty(),
            platform_owners,
        })
    }

    fn team<'a>(&'a self, group: &'a str) -> Option<&'a str> {
        if self.oidc_teams.is_empty() {
            return group
                .strip_prefix(self.oidc_team_prefix.as_deref().unwrap_or_default())
                .filter(|it| !it.is_empty());
        }
        self.oidc_teams.iter().find(|(listed, _)| listed == group).map(|(_, team)| team.as_str())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    fn person(flags: &[&str], claims: Value) -> (String, Vec<String>, bool) {
        let matches = Options::augment_args(Command::new("test")).no_binary_name(true).get_matches_from(flags);
        let options = Options::from_arg_matches(&matches).unwrap();
        let person = options.person(&claims, claim(&claims, &options.oidc_groups_claim)).unwrap();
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
