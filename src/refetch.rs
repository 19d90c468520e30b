//! Joins the worker to MongoDB, which only the producer's crate can read.

use std::num::NonZeroU32;

use async_trait::async_trait;
use bytes::Bytes;
use deltaline_apply::{Scan, SourceError};
use deltaline_envelope::{ClusterTime, Key, Namespace, Origin};
use deltaline_producer::{Filter, Source};
use futures::{StreamExt, TryStreamExt};

use crate::arguments::Fields;

/// The producer's reader, as the worker's way back to the source.
pub struct Refetch(Source);

impl Refetch {
    pub fn new(source: &Source, filter: Option<&Filter>, fields: &Fields) -> Self {
        Self(source.filtered(filter).with_field_rules(fields.rules()))
    }
}

#[async_trait]
impl deltaline_apply::Source for Refetch {
    async fn origin(&self, namespace: &Namespace) -> Result<Origin, SourceError> {
        Ok(self.0.origin_of_fetches(namespace).await?)
    }

    async fn fetch(&self, namespace: &Namespace, keys: &[Key]) -> Result<Vec<Bytes>, SourceError> {
        Ok(self.0.fetch(namespace, keys).await?)
    }

    async fn fetch_at(
        &self,
        namespace: &Namespace,
        keys: &[Key],
        time: ClusterTime,
    ) -> Result<Vec<Bytes>, SourceError> {
        Ok(self.0.fetch_at(namespace, keys, time).await?)
    }

    async fn scan(&self, namespace: &Namespace, most: NonZeroU32) -> Result<Scan, SourceError> {
        let deltaline_producer::Scan { began, estimated, parts } = self.0.scan(namespace, most).await?;
        Ok(Scan { began, estimated, parts: parts.into_iter().map(|part| part.err_into().boxed()).collect() })
    }

    async fn sample(&self, namespace: &Namespace, count: NonZeroU32) -> Result<Vec<Key>, SourceError> {
        Ok(self.0.sample(namespace, count).await?)
    }
}
