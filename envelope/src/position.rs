//! Where a change stands in its source's log.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::HeaderError;
use crate::json::push_integer;
use crate::text::cut;

/// MongoDB's logical clock. All events of a transaction share one value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterTime {
    /// Seconds since 1970.
    pub seconds: u32,
    /// Counts the oplog entries of that second.
    pub increment: u32,
}

impl ClusterTime {
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { seconds: (bits >> 32) as u32, increment: bits as u32 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.seconds) << 32 | u64::from(self.increment)
    }

    /// The latest time before this one.
    pub fn previous(self) -> Self {
        Self::from_bits(self.to_bits().saturating_sub(1))
    }
}

impl fmt::Display for ClusterTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_second(self.seconds.into()).map_err(|_| fmt::Error)?;
        write!(f, "{time}")
    }
}

/// A place in a source's log. It is a pure function of the log, so it is the same on every replay.
///
/// Written `SECONDS.INCREMENT.INDEX`, where the index of a snapshot read is `max`. Logs of different clusters cannot
/// be compared, so a worker puts the number of the table's current source, its *epoch*, in front: `EPOCH:…`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    epoch: u16,
    major: u64,
    minor: u64,
}

impl Position {
    /// The length of [`Position::to_bytes`].
    pub const BYTES: usize = 18;

    /// The position of the change with this index among those of one cluster time.
    pub fn of_change(time: ClusterTime, index: u64) -> Self {
        Self { epoch: 0, major: time.to_bits(), minor: index }
    }

    /// The position of a snapshot read at `time`, which is after every change of that time.
    pub fn of_read(time: ClusterTime) -> Self {
        Self::of_change(time, u64::MAX)
    }

    /// The position of an offset in the log of a SQL database.
    pub fn of_offset(offset: u64) -> Self {
        Self { epoch: 0, major: offset, minor: 0 }
    }

    /// The inverse of [`Position::of_offset`].
    pub fn offset(self) -> u64 {
        self.major
    }

    /// The cluster time of a position in a MongoDB log.
    pub fn time(self) -> ClusterTime {
        ClusterTime::from_bits(self.major)
    }

    /// The last position that shares this one's cluster time.
    pub fn end_of_time(self) -> Self {
        Self { minor: u64::MAX, ..self }
    }

    /// The number of the table's source whose log this is in.
    pub fn epoch(self) -> u16 {
        self.epoch
    }

    /// The same place, in the log of a table's source number `epoch`.
    pub fn in_epoch(self, epoch: u16) -> Self {
        Self { epoch, ..self }
    }

    /// Bytes that sort as the positions do.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..2].copy_from_slice(&self.epoch.to_be_bytes());
        bytes[2..10].copy_from_slice(&self.major.to_be_bytes());
        bytes[10..].copy_from_slice(&self.minor.to_be_bytes());
        bytes
    }

    /// The inverse of [`Position::to_bytes`].
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let [high, low, offset @ ..] = bytes;
        let offset = u128::from_be_bytes(offset);
        Self { epoch: u16::from_be_bytes([high, low]), major: (offset >> 64) as u64, minor: offset as u64 }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        if self.epoch > 0 {
            push_integer(out, self.epoch);
            out.push(b':');
        }
        let time = self.time();
        push_integer(out, time.seconds);
        out.push(b'.');
        push_integer(out, time.increment);
        out.push(b'.');
        match self.minor {
            u64::MAX => out.extend_from_slice(b"max"),
            index => push_integer(out, index),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (seconds, text) = cut(text, b'.')?;
        let (epoch, seconds) = cut(seconds, b':').unwrap_or(("0", seconds));
        let (increment, index) = cut(text, b'.')?;
        let time = ClusterTime { seconds: seconds.parse().ok()?, increment: increment.parse().ok()? };
        let index = if index == "max" { u64::MAX } else { index.parse().ok()? };
        Some(Self::of_change(time, index).in_epoch(epoch.parse().ok()?))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Position {
    type Err = HeaderError;

    fn from_str(text: &str) -> Result<Self, HeaderError> {
        Self::parse(text).ok_or(HeaderError::Malformed("position"))
    }
}

crate::serde_as_text!(Position);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_bytes_keep_value_and_order() {
        let rising = ["0.0.0", "9.1.0", "9.1.300", "9.1.max", "9.256.0", "4294967295.0.0", "1:0.0.1"];
        let positions = rising.map(|text| text.parse::<Position>().unwrap());
        assert_eq!(positions.map(|position| position.to_string()), rising);
        assert_eq!(positions.map(|position| Position::from_bytes(position.to_bytes())), positions);
        assert!(positions.is_sorted() && positions.map(Position::to_bytes).is_sorted());
    }
}
