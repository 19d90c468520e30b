//! A `FINAL` read by key and a RowBinary insert, on a table like the sink's.

use anyhow::{Context, Result};
use deltaline_apply::sink::Table;
use deltaline_testkit::services::{self, ClickHouseDatabase};
use serde_json::Value;

use super::Server;

const ROWS: &str = "_deltaline_rows_orders";

pub struct ClickHouse {
    /// The worker's, and the bare calls'.
    databases: Vec<ClickHouseDatabase>,
    server: services::ClickHouse,
}

impl Server for ClickHouse {
    const NAME: &str = "ClickHouse";
    const BATCH: usize = 4000;
    type Requests = (String, Vec<u8>);

    async fn start() -> Result<Self> {
        Ok(Self { databases: Vec::new(), server: services::ClickHouse::start().await? })
    }

    async fn renew(&mut self) -> Result<String> {
        self.databases = vec![self.server.database().await?, self.server.database().await?];
        deltaline_sinks::connect(self.databases[1].url()).await?.open(&Table::named("orders")).await?;
        Ok(self.databases[0].url().into())
    }

    fn prepare(&self, rows: Vec<(i32, Value)>, stage: i32) -> Self::Requests {
        let (ids, mut data) = (Vec::from_iter(rows.iter().map(|(id, _)| format!("'{id}'"))).join(","), Vec::new());
        for (id, doc) in rows {
            // Postcard writes a string as RowBinary does.
            postcard::to_extend(&(id.to_string(), doc.to_string()), &mut data).expect("a vector takes every write");
            data.extend([stage as u8; 32]);
        }
        (format!("SELECT _deltaline_id, _deltaline_doc FROM {ROWS} FINAL PREWHERE _deltaline_id IN ({ids})"), data)
    }

    async fn send(&self, (read, data): Self::Requests, reads: bool) -> Result<()> {
        let client = self.databases[1].client();
        if reads {
            client.send(&read, Vec::new(), "RowBinary").await?;
        }
        let insert = format!("INSERT INTO {ROWS} (_deltaline_id, _deltaline_doc, _deltaline_version) FORMAT RowBinary");
        Ok(client.send(&insert, data, "RowBinary").await.map(drop)?)
    }

    async fn settle(&self) -> Result<()> {
        for database in &self.databases {
            database.client().execute(&format!("OPTIMIZE TABLE {ROWS} FINAL")).await?;
        }
        Ok(())
    }

    async fn count(&self, stage: i32) -> Result<[u64; 2]> {
        let sql = format!("SELECT count() FROM {ROWS} FINAL WHERE JSONExtractInt(_deltaline_doc, 'stage') = {stage}");
        let count = async |index: usize| {
            anyhow::Ok(self.databases[index].client().texts(&sql).await?.first().context("no count")?.parse()?)
        };
        Ok([count(0).await?, count(1).await?])
    }
}
