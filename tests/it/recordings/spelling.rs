//! One spelling for each SQL value, whichever database printed it.
//!
//! Only spelling is forgiven, but for the three things that Debezium does not send:
//! - A `numeric` without a declared scale loses its trailing zeros.
//! - A `timetz` arrives in UTC, without its offset.
//! - Unless `interval.handling.mode=string`, an interval arrives as microseconds, at 30.4375 days a month.

use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Intervals {
    Exact,
    Approximate,
}

/// `None` if the text is no value of the source's type.
pub fn respell(text: &str, kind: &str, intervals: Intervals) -> Option<String> {
    if let Some(kind) = kind.strip_suffix("[]") {
        let element = |it: Option<String>| it.map_or(Some(None), |it| respell(&it, kind, intervals).map(Some));
        return Some(format!("{:?}", elements(text)?.into_iter().map(element).collect::<Option<Vec<_>>>()?));
    }
    Some(match kind.split(['(', ' ']).next()? {
        "boolean" => match text {
            "t" | "1" | "true" => "true".into(),
            "f" | "0" | "false" => "false".into(),
            _ => return None,
        },
        "real" => text.parse::<f32>().ok()?.to_string(),
        "double" => text.parse::<f64>().ok()?.to_string(),
        "numeric" if kind == "numeric" => without_zeros(text).into(),
        "time" | "timestamp" | "timestamptz" | "datetime" => {
            without_zeros(text.trim_end_matches('Z').trim_end_matches("+00")).replace('T', " ")
        }
        "timetz" => format!("2000-01-02T{text}").parse::<jiff::Timestamp>().ok()?.strftime("%T%.f").to_string(),
        "interval" => {
            let [months, days, seconds] = interval(text)?;
            match intervals {
                Intervals::Exact => format!("{months} months {days} days {seconds:.6} seconds"),
                Intervals::Approximate => format!("{:.6} seconds", (months * 30.4375 + days) * 86_400.0 + seconds),
            }
        }
        "json" | "jsonb" => {
            let mut value: Value = serde_json::from_str(text).ok()?;
            value.sort_all_objects();
            value.to_string()
        }
        "bytea" | "varbinary" | "blob" => text.strip_prefix(r"\x").or(text.strip_prefix("0x"))?.into(),
        _ => text.into(),
    })
}

fn without_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}

/// The elements of a JSON array, or of Postgres's literal.
fn elements(text: &str) -> Option<Vec<Option<String>>> {
    if let Ok(items) = serde_json::from_str::<Vec<Value>>(text) {
        let element = |item: Value| (!item.is_null()).then(|| item.as_str().map_or(item.to_string(), String::from));
        return Some(items.into_iter().map(element).collect());
    }
    let (mut letters, mut elements) = (text.strip_prefix('{')?.chars(), Vec::new());
    let (mut element, mut in_quotes, mut was_quoted) = (String::new(), false, false);
    while let Some(letter) = letters.next().filter(|_| text != "{}") {
        match letter {
            '\\' => element.push(letters.next()?),
            '"' => (in_quotes, was_quoted) = (!in_quotes, true),
            ',' | '}' if !in_quotes => {
                elements.push(Some(std::mem::take(&mut element)).filter(|it| was_quoted || it != "NULL"));
                was_quoted = false;
            }
            _ => element.push(letter),
        }
    }
    Some(elements)
}

/// Months, days and seconds, from ISO 8601 or Postgres's own style.
fn interval(text: &str) -> Option<[f64; 3]> {
    let mut terms = Vec::new();
    if let Some(iso) = text.strip_prefix('P') {
        let (date, time) = iso.split_once('T').unwrap_or((iso, ""));
        for term in [date, &time.to_lowercase()].iter().flat_map(|it| it.split_inclusive(char::is_alphabetic)) {
            terms.push((term[..term.len() - 1].parse::<f64>().ok()?, term.chars().last()?));
        }
    } else {
        let mut words = text.split(' ');
        while let Some(word) = words.next() {
            if word.contains(':') {
                let sign = if word.starts_with('-') { -1.0 } else { 1.0 };
                for (number, unit) in word.split(':').zip(['h', 'm', 's']) {
                    terms.push((sign * number.parse::<f64>().ok()?.abs(), unit));
                }
            } else {
                terms.push((word.parse().ok()?, words.next()?.chars().next()?.to_ascii_uppercase()));
            }
        }
    }
    let sum = |units: &[(char, f64)]| {
        let weight = |unit| units.iter().find(|it| it.0 == unit).map_or(0.0, |it| it.1);
        terms.iter().fold(0.0, |sum, &(number, unit)| sum + number * weight(unit))
    };
    Some([sum(&[('Y', 12.0), ('M', 1.0)]), sum(&[('D', 1.0)]), sum(&[('h', 3600.0), ('m', 60.0), ('s', 1.0)])])
}
