//! Resume tokens: stored whole and untouched, and read only for the position in their first bytes.

use deltaline_envelope::bson::{Doc, Malformed};
use deltaline_envelope::{ClusterTime, Position};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Where to open a change stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Resume {
    /// Without a token, the stream starts here, this time included.
    pub(crate) time: ClusterTime,
    pub(crate) token: Option<Token>,
}

/// The BSON of a resume token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token(#[serde(with = "hex")] pub(crate) Vec<u8>);

impl Resume {
    pub(crate) fn at(time: ClusterTime) -> Self {
        Self { time, token: None }
    }

    pub(crate) fn after(token: Doc<'_>) -> Result<Self, Error> {
        Ok(Self { time: position(token)?.time(), token: Some(Token(Doc::assemble(token.raw_elements()))) })
    }
}

/// The cluster time of a token, and its index among the operations that share that time.
///
/// `_data` is the hex of a KeyString: a timestamp, then the integers version, token type and index. The version comes
/// before the index and changes with upgrades, so tokens cannot serve as positions themselves.
pub(crate) fn position(token: Doc<'_>) -> Result<Position, Error> {
    parse(token.get("_data")?.ok_or(Malformed)?.text()?).ok_or(Error::UnknownToken)
}

fn parse(mut hex: &[u8]) -> Option<Position> {
    const TIMESTAMP: u64 = 0x82;
    if take(&mut hex, 1)? != TIMESTAMP {
        return None;
    }
    let time = ClusterTime { seconds: take(&mut hex, 4)? as u32, increment: take(&mut hex, 4)? as u32 };
    let (version, _kind, index) = (integer(&mut hex)?, integer(&mut hex)?, integer(&mut hex)?);
    matches!(version, 1 | 2).then(|| Position::of_change(time, index))
}

/// A tag that gives the length, then twice the value.
fn integer(hex: &mut &[u8]) -> Option<u64> {
    match take(hex, 1)? {
        0x29 => Some(0),
        tag @ 0x2B..=0x32 => Some(take(hex, tag as usize - 0x2A)? >> 1),
        _ => None,
    }
}

fn take(hex: &mut &[u8], bytes: usize) -> Option<u64> {
    let digits = hex.split_off(..2 * bytes)?;
    digits.iter().try_fold(0, |number, &digit| Some(number << 4 | u64::from(char::from(digit).to_digit(16)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_index_and_refuses_unknown_versions() {
        let read = |rest: &str| parse(format!("820000000900000002{rest}").as_bytes()).map(|it| it.to_string());
        assert_eq!(read("2B042C0100296E").unwrap(), "9.2.0");
        assert_eq!(read("2B022C01002B066E").unwrap(), "9.2.3");
        assert_eq!(read("2B042C01002C03E86E").unwrap(), "9.2.500");
        assert_eq!(read("2B0429296E04").unwrap(), "9.2.0");
        assert_eq!(read("2B062C0100296E"), None);
        assert_eq!(read("2B04"), None);
    }
}
