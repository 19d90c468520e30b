//! A number as its exact decimal digits.

/// `digits` times ten to the `exponent`, with no zero at either end of `digits`. Zero has no digits.
#[derive(Default, PartialEq)]
pub(crate) struct Decimal {
    pub(crate) sign: &'static str,
    pub(crate) digits: String,
    pub(crate) exponent: i64,
}

impl Decimal {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (sign, text) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{whole}{fraction}");
        let kept = all.trim_end_matches('0');
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + (all.len() - kept.len()) as i64;
        match kept.trim_start_matches('0') {
            "" => Some(Self::default()),
            digits => {
                digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| Self { sign, digits: digits.into(), exponent })
            }
        }
    }

    /// Without an exponent, if that takes no more than these many digits before and after the point.
    pub(crate) fn plain(&self, most_whole: i64, most_fraction: i64) -> Option<String> {
        let Self { sign, digits, exponent } = self;
        let whole = digits.len() as i64 + exponent;
        Some(match *exponent {
            _ if digits.is_empty() => "0".into(),
            _ if whole > most_whole || -exponent > most_fraction => return None,
            0.. => format!("{sign}{digits}{}", "0".repeat(*exponent as usize)),
            _ if whole > 0 => format!("{sign}{}.{}", &digits[..whole as usize], &digits[whole as usize..]),
            _ => format!("{sign}0.{}{digits}", "0".repeat(-whole as usize)),
        })
    }
}
