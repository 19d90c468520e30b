//! The typed columns of a table in ClickHouse, as its user sees them.

use deltaline_testkit::services::ClickHouseClient;

use super::{Cells, Result};

/// The view's columns, and then the one of bookkeeping, which is only in the table behind it.
pub fn columns(table: &str) -> String {
    format!(
        "SELECT name FROM system.columns WHERE database = currentDatabase() \
         AND (table = '{table}' OR table = '_deltaline_rows_{table}' AND name = '_deltaline') \
         ORDER BY table != '{table}', position"
    )
}

pub async fn cells(client: &ClickHouseClient, table: &str, names: &[String]) -> Result<Vec<Cells>> {
    // Bytes and text share a type, and the column's comment tells them apart.
    let of_bytes = format!(
        "SELECT name FROM system.columns \
         WHERE database = currentDatabase() AND table = '_deltaline_rows_{table}' AND comment = 'bytes'"
    );
    let of_bytes = client.texts(&of_bytes).await?;
    let cell = |name: &String| match of_bytes.contains(name) {
        true => format!(r"'\\x' || lower(hex(`{name}`))"),
        false => format!("`{name}`"),
    };
    let list = names.iter().map(cell).collect::<Vec<_>>().join(", ");
    let rows =
        client.query(&format!("SELECT {list} FROM {table} SETTINGS output_format_decimal_trailing_zeros = 1")).await?;
    Ok(rows.into_iter().map(|row| names.iter().cloned().zip(row).collect()).collect())
}
