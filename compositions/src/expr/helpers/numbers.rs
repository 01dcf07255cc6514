//! Helpers for numbers, quantities and conversions. Whole numbers stay exact; overflow is an error.

use std::cmp::Ordering;

use serde_json::Number;

use super::{
    Args,
    Body::{Arrange, Compute, Test},
    Data, Gap, Helper, MANY, Outcome, helper, refuse,
};
use crate::quantity::{self, Quantity};

pub static HELPERS: &[Helper] = &[
    helper("add", "A B…", 2, MANY, Compute(|args| fold(args, i64::checked_add, |a, b| a + b))),
    helper("sub", "A B", 2, 2, Compute(|args| fold(args, i64::checked_sub, |a, b| a - b))),
    helper("mul", "A B…", 2, MANY, Compute(|args| fold(args, i64::checked_mul, |a, b| a * b))),
    helper("div", "A B", 2, 2, Compute(|args| fold(args, exact_quotient, |a, b| a / b))),
    helper("mod", "A B", 2, 2, Compute(|args| fold(args, i64::checked_rem, |a, b| a % b))),
    helper("min", "A B…", 2, MANY, Arrange(|args| extreme(args, Ordering::Less))),
    helper("max", "A B…", 2, MANY, Arrange(|args| extreme(args, Ordering::Greater))),
    helper("floor", "NUMBER", 1, 1, Compute(|args| rounded(&args[0], f64::floor))),
    helper("ceil", "NUMBER", 1, 1, Compute(|args| rounded(&args[0], f64::ceil))),
    helper("round", "NUMBER", 1, 1, Compute(|args| rounded(&args[0], f64::round))),
    helper("lt", "A B", 2, 2, Test(|args| Ok(Data::Bool(compare(&args[0], &args[1])?.is_lt())))),
    helper("lte", "A B", 2, 2, Test(|args| Ok(Data::Bool(compare(&args[0], &args[1])?.is_le())))),
    helper("gt", "A B", 2, 2, Test(|args| Ok(Data::Bool(compare(&args[0], &args[1])?.is_gt())))),
    helper("gte", "A B", 2, 2, Test(|args| Ok(Data::Bool(compare(&args[0], &args[1])?.is_ge())))),
    helper("int", "VALUE", 1, 1, Compute(int)),
    helper("number", "VALUE", 1, 1, Compute(|args| Ok(Data::Number(number(&args[0])?)))),
    helper("string", "VALUE", 1, 1, Arrange(|args| Ok(args[0].text()?.into_owned().into()))),
    helper("bool", "VALUE", 1, 1, Test(boolean)),
    helper("bytes", "QUANTITY", 1, 1, Compute(bytes)),
    helper("fromQuantity", "QUANTITY", 1, 1, Compute(from_quantity)),
    helper("quantity", "NUMBER", 1, 1, Compute(|args| Ok(size(&args[0])?.to_string().into()))),
    helper("addQuantity", "A B", 2, 2, Compute(|args| written(size(&args[0])?.checked_add(size(&args[1])?)))),
    helper("mulQuantity", "QUANTITY FACTOR", 2, 2, Compute(scale)),
];

/// Up to here, a float holds every whole number.
const EXACT: f64 = (1u64 << 53) as f64;

fn number(data: &Data) -> Result<Number, Gap> {
    match data {
        Data::Number(number) => Ok(number.clone()),
        Data::Text(text) => (text.trim().parse::<i64>().ok().map(Number::from))
            .or_else(|| text.trim().parse().ok().and_then(Number::from_f64))
            .ok_or_else(|| format!("`{text}` is not a number").into()),
        _ => Err(data.expected("a number")),
    }
}

pub fn float(data: &Data) -> Result<f64, Gap> {
    Ok(number(data)?.as_f64().unwrap_or(f64::NAN))
}

pub fn integer(data: &Data) -> Result<i64, Gap> {
    let number = number(data)?;
    let whole = number.as_i64().or_else(|| whole(number.as_f64()?));
    let text = data.text()?;
    whole.ok_or_else(|| format!("{text} is not a whole number").into())
}

pub fn count(data: &Data) -> Result<usize, Gap> {
    usize::try_from(integer(data)?).or_else(|_| refuse("the number is negative"))
}

fn whole(value: f64) -> Option<i64> {
    (value.fract() == 0.0 && value.abs() <= EXACT).then_some(value as i64)
}

fn from_float(value: f64) -> Outcome {
    match whole(value).map(Number::from).or_else(|| Number::from_f64(value).filter(|_| value.abs() <= EXACT)) {
        Some(number) => Ok(Data::Number(number)),
        None => refuse("the result is too large, or comes from dividing by zero"),
    }
}

fn exact_quotient(a: i64, b: i64) -> Option<i64> {
    (a.checked_rem(b)? == 0).then(|| a / b)
}

fn fold(args: &Args, exact: fn(i64, i64) -> Option<i64>, inexact: fn(f64, f64) -> f64) -> Outcome {
    args[1..].iter().try_fold(args[0].clone(), |left, right| {
        match number(&left)?.as_i64().zip(number(right)?.as_i64()).and_then(|(a, b)| exact(a, b)) {
            Some(result) => Ok(Data::Number(result.into())),
            None => from_float(inexact(float(&left)?, float(right)?)),
        }
    })
}

fn rounded(data: &Data, round: fn(f64) -> f64) -> Outcome {
    let number = number(data)?;
    if number.is_f64() { from_float(round(float(data)?)) } else { Ok(Data::Number(number)) }
}

fn int(args: &Args) -> Outcome {
    match &args[0] {
        Data::Bool(flag) => Ok(usize::from(*flag).into()),
        other => rounded(other, f64::trunc),
    }
}

fn boolean(args: &Args) -> Outcome {
    match args[0].text()?.trim().to_lowercase().as_str() {
        "true" | "t" | "1" => Ok(Data::Bool(true)),
        "false" | "f" | "0" => Ok(Data::Bool(false)),
        _ => refuse(format!("`{}` is neither true nor false", args[0].text()?)),
    }
}

fn size(data: &Data) -> Result<Quantity, Gap> {
    match data {
        Data::Text(_) | Data::Number(_) => Ok(quantity::parse(&data.text()?)?),
        _ => Err(data.expected("a number or a quantity")),
    }
}

/// Numbers and quantities, in any mix.
fn compare(left: &Data, right: &Data) -> Result<Ordering, Gap> {
    match (left, right) {
        (Data::Number(a), Data::Number(b)) if a.is_f64() || b.is_f64() => {
            Ok(a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Equal))
        }
        _ => Ok(size(left)?.cmp(&size(right)?)),
    }
}

fn extreme(args: &Args, wanted: Ordering) -> Outcome {
    let better = |best: Data, next: &Data| Ok(if compare(next, &best)? == wanted { next.clone() } else { best });
    args[1..].iter().try_fold(args[0].clone(), better)
}

fn bytes(args: &Args) -> Outcome {
    let units = i64::try_from(size(&args[0])?.units());
    units.map(|units| Data::Number(units.into())).or_else(|_| refuse("the result is too large"))
}

fn from_quantity(args: &Args) -> Outcome {
    let Some(billionths) = size(&args[0])?.checked_mul(quantity::parse("1G")?) else {
        return refuse("the result is too large");
    };
    let (whole, fraction) = (billionths.units() / 1_000_000_000, billionths.units() % 1_000_000_000);
    from_float(if fraction == 0 { whole as f64 } else { billionths.units() as f64 / 1e9 })
}

fn scale(args: &Args) -> Outcome {
    // Sizes in powers of two count bytes, and a fraction of a byte is of no use.
    let counts_bytes = args[0].text()?.trim().ends_with('i');
    let product = size(&args[0])?.checked_mul(size(&args[1])?);
    written(product.map(|product| if counts_bytes { product.truncated() } else { product }))
}

fn written(quantity: Option<Quantity>) -> Outcome {
    quantity.map_or_else(|| refuse("the result is too large"), |quantity| Ok(quantity.to_string().into()))
}
