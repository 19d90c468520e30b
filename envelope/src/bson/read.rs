//! Walks the elements of a document without copying or validating text.

use crate::ClusterTime;

/// Bytes that are not BSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed BSON")]
pub struct Malformed;

/// A document or an array.
#[derive(Clone, Copy)]
pub struct Doc<'a> {
    /// What lies between the length and the closing zero.
    elements: &'a [u8],
}

/// A name and its value.
#[derive(Clone, Copy)]
pub struct Element<'a> {
    /// The name, which may not be UTF-8.
    pub name: &'a [u8],
    /// The value.
    pub value: Value<'a>,
    /// The whole element as it was encoded.
    pub raw: &'a [u8],
}

/// A value of any BSON type. Text is bytes, without the closing zero.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "these are the types of the BSON specification")]
pub enum Value<'a> {
    Double(f64),
    String(&'a [u8]),
    Document(Doc<'a>),
    Array(Doc<'a>),
    Binary { subtype: u8, bytes: &'a [u8] },
    Undefined,
    ObjectId([u8; 12]),
    Bool(bool),
    Date(i64),
    Null,
    Regex { pattern: &'a [u8], options: &'a [u8] },
    DbPointer { namespace: &'a [u8], id: [u8; 12] },
    Code(&'a [u8]),
    Symbol(&'a [u8]),
    CodeWithScope { code: &'a [u8], scope: Doc<'a> },
    Int32(i32),
    Timestamp(ClusterTime),
    Int64(i64),
    Decimal([u8; 16]),
    MinKey,
    MaxKey,
}

impl<'a> Doc<'a> {
    /// The document that `bytes` begin with.
    pub fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Elements(bytes).document()
    }

    /// Encodes a document that holds these encoded elements.
    pub fn assemble(elements: &[u8]) -> Vec<u8> {
        [&(elements.len() as u32 + 5).to_le_bytes(), elements, &[0]].concat()
    }

    /// The encoded elements, back to back.
    pub fn raw_elements(self) -> &'a [u8] {
        self.elements
    }

    /// The elements in order.
    pub fn elements(self) -> Elements<'a> {
        Elements(self.elements)
    }

    /// The first element with this name.
    pub fn element(self, name: &str) -> Result<Option<Element<'a>>, Malformed> {
        self.elements()
            .find(|element| element.is_err() || element.is_ok_and(|it| it.name == name.as_bytes()))
            .transpose()
    }

    /// The value of the first element with this name.
    pub fn get(self, name: &str) -> Result<Option<Value<'a>>, Malformed> {
        Ok(self.element(name)?.map(|element| element.value))
    }
}

impl<'a> Value<'a> {
    /// The value as a document or an array.
    pub fn doc(self) -> Result<Doc<'a>, Malformed> {
        match self {
            Self::Document(doc) | Self::Array(doc) => Ok(doc),
            _ => Err(Malformed),
        }
    }

    /// The value as a string.
    pub fn text(self) -> Result<&'a [u8], Malformed> {
        match self {
            Self::String(text) => Ok(text),
            _ => Err(Malformed),
        }
    }

    /// The value as an integer of either width.
    pub fn integer(self) -> Result<i64, Malformed> {
        match self {
            Self::Int32(number) => Ok(number.into()),
            Self::Int64(number) => Ok(number),
            _ => Err(Malformed),
        }
    }
}

/// The elements of a [`Doc`]. It ends after the first error.
pub struct Elements<'a>(&'a [u8]);

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Element<'a>, Malformed>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(self.element().inspect_err(|_| self.0 = &[]))
    }
}

impl<'a> Elements<'a> {
    #[inline]
    fn element(&mut self) -> Result<Element<'a>, Malformed> {
        let start = self.0;
        let [kind] = self.fixed()?;
        let name = self.cstring()?;
        let value = match kind {
            0x01 => Value::Double(f64::from_le_bytes(self.fixed()?)),
            0x02 => Value::String(self.string()?),
            0x03 => Value::Document(self.document()?),
            0x04 => Value::Array(self.document()?),
            0x05 => self.binary()?,
            0x06 => Value::Undefined,
            0x07 => Value::ObjectId(self.fixed()?),
            0x08 => Value::Bool(self.fixed()? != [0]),
            0x09 => Value::Date(i64::from_le_bytes(self.fixed()?)),
            0x0A => Value::Null,
            0x0B => Value::Regex { pattern: self.cstring()?, options: self.cstring()? },
            0x0C => Value::DbPointer { namespace: self.string()?, id: self.fixed()? },
            0x0D => Value::Code(self.string()?),
            0x0E => Value::Symbol(self.string()?),
            0x0F => {
                self.length()?;
                Value::CodeWithScope { code: self.string()?, scope: self.document()? }
            }
            0x10 => Value::Int32(i32::from_le_bytes(self.fixed()?)),
            0x11 => Value::Timestamp(ClusterTime::from_bits(u64::from_le_bytes(self.fixed()?))),
            0x12 => Value::Int64(i64::from_le_bytes(self.fixed()?)),
            0x13 => Value::Decimal(self.fixed()?),
            0x7F => Value::MaxKey,
            0xFF => Value::MinKey,
            _ => return Err(Malformed),
        };
        Ok(Element { name, value, raw: &start[..start.len() - self.0.len()] })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed)
    }

    fn length(&mut self) -> Result<usize, Malformed> {
        Ok(u32::from_le_bytes(self.fixed()?) as usize)
    }

    fn terminated(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.take(length)?.strip_suffix(&[0]).ok_or(Malformed)
    }

    fn cstring(&mut self) -> Result<&'a [u8], Malformed> {
        let end = memchr::memchr(0, self.0).ok_or(Malformed)?;
        self.terminated(end + 1)
    }

    fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.length()?;
        self.terminated(length)
    }

    fn document(&mut self) -> Result<Doc<'a>, Malformed> {
        let length = self.length()?.checked_sub(4).ok_or(Malformed)?;
        Ok(Doc { elements: self.terminated(length)? })
    }

    fn binary(&mut self) -> Result<Value<'a>, Malformed> {
        let length = self.length()?;
        let [subtype] = self.fixed()?;
        let bytes = self.take(length)?;
        // Subtype 2 repeats its length inside the data.
        let bytes = match bytes.split_first_chunk() {
            Some((inner, rest)) if subtype == 2 && u32::from_le_bytes(*inner) as usize == rest.len() => rest,
            _ => bytes,
        };
        Ok(Value::Binary { subtype, bytes })
    }
}
