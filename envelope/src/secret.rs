//! Text that must not be printed.

use std::fmt;

use crate::AddressError;

/// A connection string. It has no `Display` and no serialisation, and its `Debug` shows nothing.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    /// The URL's scheme in lower case, which is safe to print.
    pub fn scheme(&self) -> Option<String> {
        let (scheme, _) = self.0.split_once(':')?;
        scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+').then(|| scheme.to_ascii_lowercase())
    }

    /// The text, to hand to a driver and to nothing else.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// As [`Secret::expose`], for the URL of a server.
    ///
    /// An unescaped `/`, `?` or `#` in a password makes a parser take its pieces for a host and a database, and
    /// errors print those. So such a URL is refused here.
    pub fn expose_url(&self) -> Result<&str, AddressError> {
        let after_scheme = self.0.split_once("://").map_or("", |(_, rest)| rest);
        let (authority, rest) = after_scheme.split_at(after_scheme.find(['/', '?', '#']).unwrap_or(after_scheme.len()));
        let in_an_option = |before: &str| before.split_once('?').is_some_and(|(_, query)| query.contains('='));
        match rest.split_once('@') {
            Some((before, _)) if authority.contains(':') && !in_an_option(before) => Err(AddressError::Unescaped),
            _ => Ok(&self.0),
        }
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
