//! A typed column's value in RowBinary. The server checks nothing in that format, so whatever would be rounded,
//! clamped or replaced by a default is refused here.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_envelope::ColumnType;
use jiff::civil::{Date, DateTime};
use jiff::fmt::temporal::Pieces;
use num_bigint::{BigInt, Sign};

use super::binary::Cells;
use super::types::Native;

/// The years that the server's dates can hold.
pub(super) type Years = RangeInclusive<i16>;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const NANOS_A_DAY: i128 = 86_400_000_000_000;

/// Writes a value that is not null, given as JSON. Writes nothing and gives `None` if the type cannot hold it exactly.
pub(super) fn push(out: &mut Cells, json: &str, native: Native, kind: &ColumnType, years: &Years) -> Option<()> {
    let text = match json.strip_circumfix('"', '"') {
        Some(inner) if inner.contains('\\') => Cow::Owned(serde_json::from_str(json).ok()?),
        inner => Cow::Borrowed(inner.unwrap_or(json)),
    };
    match native {
        Native::String if *kind == ColumnType::Bytes => out.string(BASE64_STANDARD.decode(&*text).ok()?),
        Native::String => out.string(&*text),
        Native::Bool => out.byte(match &*text {
            "true" | "1" => 1,
            "false" | "0" => 0,
            _ => return None,
        }),
        Native::Int64 => {
            out.raw(text.parse::<i64>().ok().or_else(|| unscaled(&text, 19, 0)?.try_into().ok())?.to_le_bytes())
        }
        Native::Float64 => out.raw(double(&text)?.to_le_bytes()),
        Native::Decimal { precision, scale } => {
            let number = unscaled(&text, precision, scale)?;
            let mut bytes = number.to_signed_bytes_le();
            bytes.resize(width(native), if number.sign() == Sign::Minus { 0xFF } else { 0 });
            out.raw(bytes)
        }
        Native::Date32 => out.raw(i32::try_from(ticks(&text, NANOS_A_DAY, years)?).ok()?.to_le_bytes()),
        Native::DateTime64(digits) => {
            let unit = 10_i128.pow(9_u32.checked_sub(digits.into())?);
            out.raw(i64::try_from(ticks(&text, unit, years)?).ok()?.to_le_bytes())
        }
        Native::Uuid => {
            let mut bytes = [0; 16];
            hex::decode_to_slice(text.replace('-', ""), &mut bytes).ok()?;
            // It is stored as two numbers of 64 bits.
            bytes.chunks_mut(8).for_each(<[u8]>::reverse);
            out.raw(bytes)
        }
    };
    Some(())
}

/// How many bytes a type's zero takes, all of which are 0.
pub(super) fn width(native: Native) -> usize {
    match native {
        Native::Bool | Native::String => 1,
        Native::Date32 | Native::Decimal { precision: ..=9, .. } => 4,
        Native::Int64 | Native::Float64 | Native::DateTime64(_) | Native::Decimal { precision: ..=18, .. } => 8,
        Native::Uuid | Native::Decimal { precision: ..=38, .. } => 16,
        Native::Decimal { .. } => 32,
    }
}

fn double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    let is_exact = match text.parse::<i128>() {
        Ok(integer) => number as i128 == integer,
        Err(_) => number.is_finite() || matches!(text, "NaN" | "Infinity" | "-Infinity"),
    };
    is_exact.then_some(number)
}

/// A decimal number times ten to the `scale`, if that is whole and has at most `precision` digits.
fn unscaled(text: &str, precision: u8, scale: u8) -> Option<BigInt> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, number) = number.strip_prefix('-').map_or((Sign::Plus, number), |rest| (Sign::Minus, rest));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let stem = digits.trim_end_matches('0');
    let zeros = i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale) + (digits.len() - stem.len()) as i64;
    let stem = stem.trim_start_matches('0');
    if stem.is_empty() {
        return Some(BigInt::ZERO);
    }
    let zeros = u32::try_from(zeros - fraction.len() as i64).ok()?;
    if stem.len() + zeros as usize > precision.into() {
        return None;
    }
    Some(BigInt::from_biguint(sign, stem.parse().ok()?) * BigInt::from(10).pow(zeros))
}

/// How many units of this many nanoseconds lie between 1970 and a date or a time. One without a zone counts as UTC.
fn ticks(text: &str, unit: i128, years: &Years) -> Option<i128> {
    let pieces = Pieces::parse(text).ok()?;
    let since_epoch = |time: DateTime| time.duration_since(EPOCH).as_nanos();
    let offset = pieces.to_numeric_offset().map_or(0, |offset| i128::from(offset.seconds()) * 1_000_000_000);
    let nanos = since_epoch(pieces.date().to_datetime(pieces.time().unwrap_or_default())) - offset;
    let first = since_epoch(Date::new(*years.start(), 1, 1).ok()?.into());
    let end = since_epoch(Date::new(*years.end(), 12, 31).ok()?.into()) + NANOS_A_DAY;
    ((first..end).contains(&nanos) && nanos % unit == 0).then_some(nanos / unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_is_scaled_exactly_or_not_at_all() {
        let fitting =
            [("1.5", 150), ("-0.01", -1), ("999.990", 99_999), ("1.2E+2", 12_000), ("0E-99", 0), ("10e-3", 1)];
        for (text, expected) in fitting {
            assert_eq!(unscaled(text, 5, 2), Some(expected.into()), "{text}");
        }
        for text in ["0.001", "1000", "1e999999999", "NaN", "", "-", "1.2.3", "1_0"] {
            assert_eq!(unscaled(text, 5, 2), None, "{text}");
        }
    }

    #[test]
    fn an_older_server_gets_only_the_years_that_it_can_show() {
        let days = |text| ticks(text, NANOS_A_DAY, &(1900..=2299));
        assert_eq!(["1900-01-01", "2299-12-31"].map(days), [Some(-25_567), Some(120_529)]);
        assert_eq!(["1899-12-31", "2300-01-01", "9999-12-31", "infinity", "2000-01-01T00:00:01"].map(days), [None; 5]);
    }
}
