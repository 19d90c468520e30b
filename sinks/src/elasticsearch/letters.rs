//! The dead letters of all tables, in one index.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::{DeadLetter, SinkError};
use serde_json::{Value, json};

use super::bulk::{Expect, Write};
use super::{ElasticsearchSink, now_ms};

pub(super) fn properties() -> Value {
    json!({
        "target": { "type": "keyword", "ignore_above": 1024 },
        "reason": { "type": "text" },
        "stored_at": { "type": "date" },
    })
}

impl ElasticsearchSink {
    pub(super) async fn keep_letters(&self, letters: &[DeadLetter]) -> Result<(), SinkError> {
        let write = |DeadLetter { id, table, reason, record }: &DeadLetter| {
            let headers: BTreeMap<_, _> = record.headers.iter().map(|(name, value)| (name, value)).collect();
            let source = json!({
                "target": table,
                "reason": reason,
                "message_key": record.key,
                // As text, since not every name of a header is a valid name of a field.
                "headers": json!(headers).to_string(),
                "value": BASE64_STANDARD.encode(&record.value),
                "stored_at": now_ms(),
            });
            Write::new(id.clone(), Expect::Nothing, Some(source.to_string().into()))
        };
        // A conflict is a letter that is there already.
        self.client.bulk_own(&self.names.dead_letters(), &Vec::from_iter(letters.iter().map(write))).await.map(drop)
    }
}
