//! Dates as text, over the whole range of BSON's 64-bit milliseconds.

use std::io::Write;

use jiff::civil::DateTime;
use jiff::{Timestamp, tz::Offset};

/// The Gregorian calendar repeats after 400 years.
const CYCLE_MILLIS: i64 = 146_097 * 86_400_000;

/// Appends `2026-05-03T10:00:00.000Z`, with a sign and at least six digits for a year outside 0000-9999.
pub(crate) fn push_date(out: &mut Vec<u8>, millis: i64, with_fraction: bool) {
    let within_cycle = Timestamp::from_millisecond(millis.rem_euclid(CYCLE_MILLIS)).expect("before the year 2370");
    let time = Offset::UTC.to_datetime(within_cycle);
    match i64::from(time.year()) + 400 * millis.div_euclid(CYCLE_MILLIS) {
        year @ 0..=9999 => push_digits::<4>(out, year as i16),
        year => write!(out, "{year:+07}").expect("a vector takes every write"),
    }
    let fields = [time.month(), time.day(), time.hour(), time.minute(), time.second()];
    for (separator, field) in b"--T::".iter().zip(fields) {
        out.push(*separator);
        push_digits::<2>(out, field.into());
    }
    if with_fraction {
        out.push(b'.');
        push_digits::<3>(out, time.millisecond());
    }
    out.push(b'Z');
}

/// Milliseconds since 1970 as a JSON string, in the form that documents have for dates.
pub fn iso_date(millis: i64) -> String {
    let mut out = Vec::new();
    super::plain::quoted(&mut out, |out| push_date(out, millis, true));
    super::written(&out).into()
}

fn push_digits<const WIDTH: u32>(out: &mut Vec<u8>, number: i16) {
    out.extend((0..WIDTH).rev().map(|place| b'0' + (number / 10_i16.pow(place) % 10) as u8));
}

/// Reads an RFC 3339 time as milliseconds since 1970.
pub(crate) fn parse_date(text: &str) -> Option<i64> {
    // `Timestamp` stops a day short of the end of 9999, which people use for "never".
    let since_1970 = match text.strip_suffix('Z') {
        Some(utc) => utc.parse::<DateTime>().ok()?.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)),
        None => text.parse::<Timestamp>().ok()?.as_duration(),
    };
    since_1970.as_millis().try_into().ok()
}
