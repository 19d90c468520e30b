//! What a message says about itself outside its body, so that a worker can tell when one is missing even if it
//! cannot read another.

use std::fmt;
use std::str::FromStr;

use crate::json::push_integer;
use crate::text::{cut, pieces};
use crate::{Lane, Namespace, Origin, Position};

const FORMAT: u32 = 1;

/// A header that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    /// The named field is missing or malformed.
    #[error("the {0} is missing or malformed")]
    Malformed(&'static str),
    /// The message comes from a later release.
    #[error("a message has format {0} and this release reads format {FORMAT}; upgrade workers before producers")]
    NewerFormat(u32),
}

/// One life of a producer process. Chosen at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub u64);

/// A message's place among those of its collection and lane. Each run counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    /// The run that sent the message.
    pub run: RunId,
    /// Its number.
    pub number: u64,
}

/// What comes before the first message that a run sends on a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predecessor {
    /// The last message of the lane that the checkpoint covered.
    Message(MessageId),
    /// Nothing: the stream starts at this position, and a snapshot brings what is older.
    Start(Position),
    /// Nothing: the stream starts at this position, and no snapshot follows.
    Join(Position),
}

/// What a message carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An envelope.
    Change,
    /// A piece of an envelope that is too large for one message. The pieces have consecutive numbers.
    Part {
        /// Counts from 1.
        index: u32,
        /// How many pieces there are.
        of: u32,
    },
    /// The end of a snapshot: every live document of the lane has been sent at or above `began`.
    Marker {
        /// Where the snapshot began.
        began: Position,
    },
    /// Nothing but its number.
    Heartbeat,
}

/// The two attributes of a Pub/Sub message, or headers of a line in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    /// The collection that the message is about.
    pub namespace: Namespace,
    /// Where that collection lives.
    pub origin: Origin,
    /// The lane that it travels on.
    pub lane: Lane,
    /// Its run and number.
    pub id: MessageId,
    /// Set on message 1 of each run and lane.
    pub predecessor: Option<Predecessor>,
    /// The position of its change, or for a marker or a heartbeat the highest position sent so far.
    pub position: Position,
    /// No earlier message of the lane has a higher position than this.
    pub since: Option<Position>,
    /// What it carries.
    pub kind: Kind,
}

impl Header {
    /// The attribute that holds `DB.COLL`. It stands alone so that a subscription can filter on it.
    pub const COLLECTION: &str = "deltaline.collection";
    /// The attribute that holds the rest, as `name=value` pairs.
    pub const FIELDS: &str = "deltaline";

    /// The header as Pub/Sub attributes.
    pub fn to_attributes(&self) -> [(String, String); 2] {
        let mut fields = Vec::with_capacity(160);
        self.write_fields(&mut fields);
        [
            (Self::COLLECTION.into(), self.namespace.as_str().into()),
            (Self::FIELDS.into(), String::from_utf8_lossy_owned(fields)),
        ]
    }

    /// Reads the header among a message's attributes. A message from another producer has none.
    pub fn from_attributes(attributes: &[(String, String)]) -> Result<Option<Self>, HeaderError> {
        let get = |wanted| attributes.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        get(Self::FIELDS).map(|fields| Self::parse(get(Self::COLLECTION), fields)).transpose()
    }

    /// Writes the value of [`Header::FIELDS`], which never needs escaping in JSON.
    pub(crate) fn write_fields(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"format=");
        push_integer(out, FORMAT);
        out.extend_from_slice(b" origin=");
        self.origin.write(out);
        out.extend_from_slice(b" lane=");
        push_integer(out, self.lane.0);
        out.extend_from_slice(b" id=");
        self.id.write(out);
        out.extend_from_slice(b" position=");
        self.position.write(out);
        if let Some(since) = self.since {
            out.extend_from_slice(b" since=");
            since.write(out);
        }
        match self.predecessor {
            Some(Predecessor::Message(id)) => out.extend(format!(" after={id}").bytes()),
            Some(Predecessor::Start(position)) => out.extend(format!(" start={position}").bytes()),
            Some(Predecessor::Join(position)) => out.extend(format!(" start={position} join={position}").bytes()),
            None => {}
        }
        match self.kind {
            Kind::Change => {}
            Kind::Part { index, of } => out.extend(format!(" part={index}/{of}").bytes()),
            Kind::Marker { began } => out.extend(format!(" marker={began}").bytes()),
            Kind::Heartbeat => out.extend_from_slice(b" heartbeat=true"),
        }
    }

    fn parse(collection: Option<&str>, fields: &str) -> Result<Self, HeaderError> {
        let mut pairs = pieces(fields, b' ').filter_map(|pair| cut(pair, b'='));
        match required(pairs.next().filter(|(name, _)| *name == "format").map(|(_, value)| value), "format")? {
            FORMAT => {}
            0 => return Err(HeaderError::Malformed("format")),
            newer => return Err(HeaderError::NewerFormat(newer)),
        }
        let (mut origin, mut lane, mut id, mut position) = (None, None, None, None);
        let (mut predecessor, mut since, mut kind) = (None, None, Kind::Change);
        for (name, value) in pairs {
            match name {
                "origin" => origin = Some(value),
                "lane" => lane = Some(value),
                "id" => id = Some(value),
                "position" => position = Some(value),
                "since" => since = Some(value.parse()?),
                "after" => predecessor = Some(Predecessor::Message(value.parse()?)),
                "start" => predecessor = Some(Predecessor::Start(value.parse()?)),
                "join" => predecessor = Some(Predecessor::Join(value.parse()?)),
                "part" => kind = parse_part(value).ok_or(HeaderError::Malformed("part"))?,
                "marker" => kind = Kind::Marker { began: value.parse()? },
                "heartbeat" => kind = Kind::Heartbeat,
                _ => {}
            }
        }
        let id: MessageId = required(id, "id")?;
        if (id.number == 1) != predecessor.is_some() {
            return Err(HeaderError::Malformed("predecessor"));
        }
        Ok(Self {
            namespace: required(collection, "collection")?,
            origin: required(origin, "origin")?,
            lane: Lane(required(lane, "lane")?),
            id,
            predecessor,
            position: required(position, "position")?,
            since,
            kind,
        })
    }
}

fn required<T: FromStr>(value: Option<&str>, name: &'static str) -> Result<T, HeaderError> {
    value.and_then(|value| value.parse().ok()).ok_or(HeaderError::Malformed(name))
}

fn parse_part(text: &str) -> Option<Kind> {
    let (index, of) = cut(text, b'/')?;
    let (index, of) = (index.parse().ok()?, of.parse().ok()?);
    (1 <= index && index <= of && of <= 1024).then_some(Kind::Part { index, of })
}

pub(crate) fn push_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("the room is twice the input");
}

impl MessageId {
    fn write(self, out: &mut Vec<u8>) {
        push_hex(out, &self.run.0.to_be_bytes());
        out.push(b'.');
        push_integer(out, self.number);
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl FromStr for MessageId {
    type Err = HeaderError;

    fn from_str(text: &str) -> Result<Self, HeaderError> {
        let parse = |(run, number): (&str, &str)| {
            let number = number.parse().ok().filter(|number| (1..u64::MAX).contains(number))?;
            Some(Self { run: RunId(u64::from_str_radix(run, 16).ok()?), number })
        };
        cut(text, b'.').and_then(parse).ok_or(HeaderError::Malformed("id"))
    }
}

crate::serde_as_text!(MessageId);

#[cfg(test)]
mod tests {
    use super::*;

    fn read(fields: &str) -> Result<Option<Header>, HeaderError> {
        Header::from_attributes(&[(Header::COLLECTION.into(), "a.b.c".into()), (Header::FIELDS.into(), fields.into())])
    }

    #[test]
    fn format_1_reads_and_writes_unchanged() {
        for rest in [
            "id=00000000000000ff.2 position=7.1.0",
            "id=00000000000000ff.2 position=7.1.0 since=6.4.0",
            "id=00000000000000ff.1 position=7.1.max start=6.1.max marker=6.1.max",
            "id=00000000000000ff.1 position=7.1.0 after=00000000000000aa.9 part=1/2",
            "id=00000000000000ff.3 position=7.1.0 heartbeat=true",
        ] {
            let fields = format!("format=1 origin=0000000a.0000000b lane=17 {rest}");
            assert_eq!(read(&fields).unwrap().unwrap().to_attributes()[1].1, fields);
        }
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        assert_eq!(read("format=2 anything"), Err(HeaderError::NewerFormat(2)));
        assert_eq!(read("format=1 origin=a lane=256 id=f.2 position=1.1.1"), Err(HeaderError::Malformed("lane")));
        assert_eq!(Header::from_attributes(&[]), Ok(None));
    }
}
