//! Checks grants and tables, and changes neither.

use std::collections::BTreeSet;

use deltaline_apply::sink::{SinkError, Table};
use deltaline_envelope::Advice;

use super::{ClickHouseSink, quote};
use crate::inspection::{bookkeeping_advice, table_advice};

const ON_DATABASE: &str =
    "SELECT, INSERT, CREATE TABLE, CREATE VIEW, DROP VIEW, DROP TABLE, ALTER ADD COLUMN, ALTER DELETE, ALTER UPDATE";

/// For the table function that carries a batch's keys.
const ON_SERVER: &str = "CREATE TEMPORARY TABLE ON *.*";

impl ClickHouseSink {
    pub(super) async fn check_tables(&self, tables: &[Table]) -> Result<Vec<Advice>, SinkError> {
        let mut advice = vec![bookkeeping_advice(self.is_prepared)];
        let databases = tables.iter().map(|table| self.options.database_of(table)).chain([&*self.options.database]);
        let on_database = |name| format!("{ON_DATABASE} ON {}.*", quote::name(name));
        let user = self.client.select("SELECT currentUser()", |row| row.text().map(quote::name)).await?.concat();
        for grant in BTreeSet::from_iter(databases).into_iter().map(on_database).chain([ON_SERVER.into()]) {
            let remedy = format!("GRANT {grant} TO {user}");
            advice.push(match self.client.select(&format!("CHECK GRANT {grant}"), |row| row.byte()).await {
                Ok(answer) if answer == [1] => Advice::ok(format!("the user has {grant}")),
                Ok(_) => Advice::problem(format!("the user {user} lacks a grant"), remedy),
                // The statement is new in 24.12.
                Err(_) => Advice::warning("the server cannot check a grant", format!("make sure of it: {remedy}")),
            });
        }
        for table in tables {
            advice.push(table_advice(&table.full_name(), self.check_table(table).await)?);
        }
        Ok(advice)
    }
}
