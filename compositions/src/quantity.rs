//! Kubernetes quantities, such as `512Mi`, `250m` and `1e3`, without floating point.

use std::fmt;

const UNIT: i128 = 1_000_000_000;
const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// From 10^-9 up, in steps of a thousand.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

/// Counted in billionths. As in Kubernetes, anything finer is rounded up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

pub fn parse(text: &str) -> Result<Quantity, String> {
    billionths(text.trim()).map(Quantity).ok_or_else(|| format!("`{text}` is not a quantity such as 512Mi, 2G or 250m"))
}

fn billionths(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let mut exponent = -i32::try_from(fraction.len()).ok()?;
    if let Some(index) = BINARY.iter().position(|known| *known == suffix) {
        digits = digits.checked_mul(1 << (10 * (index + 1)))?;
        exponent += 9;
    } else if let Some(index) = DECIMAL.iter().position(|known| *known == suffix) {
        exponent += 3 * index as i32;
    } else {
        exponent += 9 + i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?);
    }
    let scale = 10u128.checked_pow(exponent.unsigned_abs())?;
    let size = i128::try_from(if exponent < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? }).ok()?;
    Some(if text.starts_with('-') { -size } else { size })
}

impl Quantity {
    /// In whole units (bytes, cores), rounded up.
    pub fn units(self) -> i128 {
        self.0 / UNIT + i128::from(self.0 % UNIT > 0)
    }

    pub fn checked_add(self, other: Self) -> Option<Self> {
        self.0.checked_add(other.0).map(Self)
    }

    pub fn checked_mul(self, factor: Self) -> Option<Self> {
        let whole = (self.0 / UNIT).checked_mul(factor.0)?;
        whole.checked_add((self.0 % UNIT).checked_mul(factor.0)? / UNIT).map(Self)
    }

    /// Without its fraction.
    pub fn truncated(self) -> Self {
        Self(self.0 - self.0 % UNIT)
    }
}

/// With the suffix that gives the smallest whole number.
impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let binary = (1..).zip(BINARY).map(|(step, suffix)| (UNIT << (10 * step), suffix));
        let decimal = (0..).zip(DECIMAL).map(|(step, suffix)| (1000i128.pow(step), suffix));
        match binary.chain(decimal).filter(|(scale, _)| self.0 != 0 && self.0 % scale == 0).max() {
            Some((scale, suffix)) => write!(formatter, "{}{suffix}", self.0 / scale),
            None => formatter.write_str("0"),
        }
    }
}
