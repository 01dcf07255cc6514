//! Values as people read them.

use jiff::Timestamp;
use serde_json::{Map, Value};
use sutler_catalog::Plan;
use sutler_compositions::provider::Action;
use sutler_engine::{InstanceView, NATIVE_PLATFORM, OperationState, Owner, PhaseName};

pub use crate::wording::{ago, count, size};

/// A cause, which starts in lower case and has no full stop, as a sentence.
pub fn sentence(cause: &str) -> String {
    format!("{}.", capitalized(cause.trim_end_matches('.')))
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn initial(name: &str) -> String {
    capitalized(&name.chars().take(1).collect::<String>())
}

pub fn exactly(time: &Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn short(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}

/// Text without quotes, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn owner_of(instance: &InstanceView) -> String {
    owner(instance.named_owner.as_ref().unwrap_or(&instance.owner))
}

pub fn owner(owner: &Owner) -> String {
    let platform = Some(&owner.platform).filter(|platform| *platform != NATIVE_PLATFORM);
    let parts = platform.into_iter().chain([&owner.organization, &owner.space]).filter(|part| !part.is_empty());
    parts.map(String::as_str).collect::<Vec<_>>().join(" / ")
}

/// OSB's `displayName`, or else the name.
pub fn title<'a>(metadata: &'a Map<String, Value>, name: &'a str) -> &'a str {
    metadata.get("displayName").and_then(Value::as_str).unwrap_or(name)
}

pub fn bullets(plan: &Plan) -> Vec<&str> {
    plan.metadata.get("bullets").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect()
}

/// Each cost's amount and what it is paid for. Never empty.
pub fn prices(plan: &Plan) -> Vec<(String, String)> {
    let costs = plan.metadata.get("costs").and_then(Value::as_array).into_iter().flatten();
    let price = |cost: &Value| {
        let amounts = cost["amount"].as_object()?.iter().filter_map(|(code, sum)| Some(money(code, sum.as_f64()?)));
        let unit = cost["unit"].as_str()?;
        let periods =
            [("MONTHLY", "month"), ("YEARLY", "year"), ("WEEKLY", "week"), ("DAILY", "day"), ("HOURLY", "hour")];
        let period = periods.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)).map_or(unit, |known| known.1);
        Some((amounts.collect::<Vec<_>>().join(" or "), format!("per {period}")))
    };
    let prices: Vec<_> = costs.filter_map(price).collect();
    if prices.is_empty() { vec![(if plan.free { "Free" } else { "Paid" }.to_owned(), String::new())] } else { prices }
}

pub fn price_in_a_line(plan: &Plan) -> String {
    let parts = prices(plan).into_iter().map(|(amount, unit)| format!("{amount} {unit}").trim_end().to_owned());
    parts.collect::<Vec<_>>().join(", plus ")
}

pub fn money(currency: &str, sum: f64) -> String {
    let cents = format!("{sum:.2}");
    let sum = if sum.fract() != 0.0 && cents.parse() == Ok(sum) { cents } else { sum.to_string() };
    match currency.to_uppercase().as_str() {
        "USD" => format!("${sum}"),
        "EUR" => format!("€{sum}"),
        "GBP" => format!("£{sum}"),
        code => format!("{code} {sum}"),
    }
}

/// An address that a browser may be sent to. Catalogs may build one from a tenant's text.
pub fn web_address(text: Option<&str>) -> Option<&str> {
    text.filter(|text| text.starts_with("https://") || text.starts_with("http://"))
}

pub fn is_under_way(standing: &PhaseName) -> bool {
    matches!(standing, PhaseName::Creating | PhaseName::Updating | PhaseName::Deleting)
}

pub fn outcome(state: &OperationState) -> &'static str {
    match state {
        OperationState::InProgress => "running",
        OperationState::Succeeded => "succeeded",
        OperationState::Failed => "failed",
    }
}

pub fn verb(action: &Action) -> &'static str {
    match action {
        Action::Create => "create",
        Action::Update => "update",
        Action::Replace => "replace",
        Action::Delete => "delete",
    }
}

#[test]
fn sums_are_never_rounded() {
    let sums = [("usd", 9.5), ("eur", 12.0), ("chf", 0.004)].map(|(currency, sum)| money(currency, sum));
    assert_eq!(sums, ["$9.50", "€12", "CHF 0.004"]);
}
