//! The way back to the source, for rows that are incomplete.

use async_trait::async_trait;
use bytes::Bytes;
use deltaline_envelope::{Key, Namespace, Origin};

/// A failure of the source. The worker logs it and tries again later, so it must not hold a secret.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

/// Reads whole documents from the database that the changes come from.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Where the collection lives, so that a table is never mended from another cluster.
    async fn origin(&self, namespace: &Namespace) -> Result<Origin, SourceError>;

    /// One envelope for each key, stamped as a snapshot read: the document, or a delete if it is gone. To bound
    /// memory it may answer for only some of the keys.
    async fn fetch(&self, namespace: &Namespace, keys: &[Key]) -> Result<Vec<Bytes>, SourceError>;
}
