//! Reading a table in ClickHouse as a user would: a plain `SELECT`, with no `FINAL`.

use super::Row;
use crate::services::ClickHouseClient;
use crate::{Error, Result};

pub(super) async fn read_rows(sink: &str, table: &str) -> Result<Vec<Row>> {
    let row = |cells: Vec<_>| match <[_; 2]>::try_from(cells) {
        Ok([Some(id), Some(doc)]) => Ok(Row { id, doc }),
        _ => Err(Error::Unexpected(format!("{table} has a row without an id or a document"))),
    };
    let rows = ClickHouseClient::new(sink)?.select("id, doc", table).await?;
    let mut rows = rows.into_iter().map(row).collect::<Result<Vec<_>>>()?;
    rows.sort_unstable_by(|one, other| one.id.cmp(&other.id));
    Ok(rows)
}

pub(super) async fn count_rows(sink: &str, table: &str) -> Result<u64> {
    let rows = ClickHouseClient::new(sink)?.select("count()", table).await?;
    let count = rows.into_iter().flatten().flatten().next().map_or(Ok(0), |count| count.parse());
    count.map_err(|_| Error::Unexpected(format!("the count of {table} is not a number")))
}
