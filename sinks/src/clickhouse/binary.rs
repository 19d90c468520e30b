//! The RowBinary format: integers in little endian, and strings after their length in LEB128.

use deltaline_apply::sink::SinkError;

use super::quote;

/// Values in RowBinary.
#[derive(Default)]
pub(super) struct Cells(pub(super) Vec<u8>);

impl Cells {
    pub(super) fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    pub(super) fn byte(&mut self, value: u8) -> &mut Self {
        self.raw([value])
    }

    pub(super) fn number(&mut self, value: u64) -> &mut Self {
        self.raw(value.to_le_bytes())
    }

    pub(super) fn string(&mut self, value: impl AsRef<[u8]>) -> &mut Self {
        self.length(value.as_ref().len()).raw(value)
    }

    pub(super) fn optional(&mut self, value: Option<&str>) -> &mut Self {
        match value {
            Some(value) => self.byte(0).string(value),
            None => self.byte(1),
        }
    }

    fn length(&mut self, mut length: usize) -> &mut Self {
        while length >= 0x80 {
            self.0.push(length as u8 | 0x80);
            length >>= 7;
        }
        self.byte(length as u8)
    }
}

/// Rows to insert, in RowBinaryWithNamesAndTypes. Its header makes the server refuse a column whose type has been
/// changed, where plain RowBinary would be misread.
pub(super) struct Block {
    /// The columns, as `INSERT` lists them.
    pub(super) names: String,
    pub(super) cells: Cells,
    pub(super) rows: usize,
}

impl Block {
    pub(super) fn new<'a>(columns: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let mut cells = Cells::default();
        cells.length(names.len());
        for text in names.iter().chain(&types) {
            cells.string(text);
        }
        Self { names: quote::list(names.into_iter().map(quote::name)), cells, rows: 0 }
    }

    /// Begins a row.
    pub(super) fn row(&mut self) -> &mut Cells {
        self.rows += 1;
        &mut self.cells
    }
}

/// What is left of an answer.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], SinkError> {
        self.0.split_off(..N).and_then(|bytes| bytes.try_into().ok()).ok_or_else(damaged)
    }

    pub(super) fn byte(&mut self) -> Result<u8, SinkError> {
        self.array().map(|[byte]| byte)
    }

    pub(super) fn number(&mut self) -> Result<u64, SinkError> {
        self.array().map(u64::from_le_bytes)
    }

    pub(super) fn bytes(&mut self) -> Result<&'a [u8], SinkError> {
        let mut length = 0;
        for shift in (0..usize::BITS).step_by(7) {
            let byte = self.byte()?;
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return self.0.split_off(..length).ok_or_else(damaged);
            }
        }
        Err(damaged())
    }

    pub(super) fn text(&mut self) -> Result<&'a str, SinkError> {
        str::from_utf8(self.bytes()?).map_err(|_| damaged())
    }
}

fn damaged() -> SinkError {
    SinkError::Unavailable("ClickHouse's answer was cut short, or is not RowBinary".into())
}
