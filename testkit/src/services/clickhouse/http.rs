//! Queries over ClickHouse's HTTP interface, with no driver.

use std::time::Duration;

use url::Url;

use crate::{Error, Result};

const QUERY_TIME: Duration = Duration::from_secs(300);

const SETTINGS: [(&str, &str); 5] = [
    ("wait_end_of_query", "1"),
    ("async_insert", "0"),
    ("max_query_size", "268435456"),
    // As in standard SQL, so that one query can serve every sink.
    ("cast_keep_nullable", "1"),
    ("union_default_mode", "DISTINCT"),
];

/// A client for the database that a sink's URL names.
#[derive(Clone, Debug)]
pub struct ClickHouseClient {
    http: reqwest::Client,
    endpoint: Url,
    login: reqwest::header::HeaderMap,
}

impl ClickHouseClient {
    /// Takes `clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE`.
    pub fn new(sink: &str) -> Result<Self> {
        let invalid = || Error::Setting {
            setting: "the ClickHouse URL".into(),
            remedy: "write it as clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE",
        };
        let url = Url::parse(sink).map_err(|_| invalid())?;
        let scheme = url.scheme().strip_prefix("clickhouse+").ok_or_else(invalid)?;
        let or_default = |text: &str| if text.is_empty() { "default".into() } else { decode(text) };
        let mut endpoint = Url::parse(&format!("{scheme}://{}", address(&url))).map_err(|_| invalid())?;
        endpoint.query_pairs_mut().append_pair("database", &or_default(url.path().trim_matches('/')));
        let mut login = reqwest::header::HeaderMap::new();
        let password = decode(url.password().unwrap_or_default());
        for (name, value) in [("x-clickhouse-user", or_default(url.username())), ("x-clickhouse-key", password)] {
            let mut value: reqwest::header::HeaderValue = value.parse().map_err(|_| invalid())?;
            value.set_sensitive(true);
            login.insert(name, value);
        }
        let builder = reqwest::Client::builder().no_proxy().timeout(QUERY_TIME);
        // Loading the system's certificates takes longer than most queries.
        let builder = if scheme == "http" { builder.tls_certs_only([]) } else { builder };
        Ok(Self { http: builder.build().map_err(failed)?, endpoint, login })
    }

    /// Sends a statement, with any data after it, and gives the answer in `format`.
    pub async fn send(&self, statement: &str, data: Vec<u8>, format: &str) -> Result<Vec<u8>> {
        let mut url = self.endpoint.clone();
        url.query_pairs_mut().append_pair("default_format", format).extend_pairs(SETTINGS);
        let body = if data.is_empty() {
            statement.into()
        } else {
            url.query_pairs_mut().append_pair("query", statement);
            data
        };
        let response = self.http.post(url).headers(self.login.clone()).body(body).send().await.map_err(failed)?;
        let is_success = response.status().is_success();
        let body = response.bytes().await.map_err(failed)?;
        if !is_success {
            return Err(Error::Unexpected(format!("ClickHouse: {}", String::from_utf8_lossy(&body))));
        }
        Ok(body.into())
    }

    /// Runs a statement.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.send(sql, Vec::new(), "TSV").await.map(drop)
    }

    /// A query's rows, with each value as ClickHouse prints it, and `None` for null.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let answer = self.send(sql, Vec::new(), "TSV").await?;
        let cell = |text: &str| (text != r"\N").then(|| unescape(text));
        Ok(String::from_utf8_lossy(&answer).lines().map(|line| line.split('\t').map(cell).collect()).collect())
    }

    /// The first column of a query, which must have no null.
    pub async fn texts(&self, sql: &str) -> Result<Vec<String>> {
        let texts: Option<_> = self.query(sql).await?.into_iter().map(|mut row| row.swap_remove(0)).collect();
        texts.ok_or_else(|| Error::Unexpected(format!("{sql} gave a null")))
    }

    /// These columns of a table's rows. A table that does not exist has none.
    pub(crate) async fn select(&self, columns: &str, table: &str) -> Result<Vec<Vec<Option<String>>>> {
        let table = table.replace('\\', r"\\").replace('`', r"\`");
        match self.query(&format!("SELECT {columns} FROM `{table}`")).await {
            Err(Error::Unexpected(text)) if text.contains("(UNKNOWN_TABLE)") => Ok(Vec::new()),
            rows => rows,
        }
    }
}

pub(super) fn address(url: &Url) -> String {
    let port = url.port().unwrap_or(if url.scheme().ends_with("https") { 8443 } else { 8123 });
    format!("{}:{port}", url.host_str().unwrap_or_default())
}

fn decode(text: &str) -> String {
    let as_form = text.replace('+', "%2B").replace('=', "%3D").replace('&', "%26");
    url::form_urlencoded::parse(as_form.as_bytes()).map(|(text, _)| text).collect()
}

fn unescape(text: &str) -> String {
    let (mut out, mut characters) = (String::with_capacity(text.len()), text.chars());
    while let Some(character) = characters.next() {
        out.push(match (character == '\\').then(|| characters.next()).flatten() {
            Some('0') => '\0',
            Some('b') => '\x08',
            Some('f') => '\x0C',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            escaped => escaped.unwrap_or(character),
        });
    }
    out
}

fn failed(error: reqwest::Error) -> Error {
    Error::Unexpected(format!("ClickHouse gave no answer: {:?}", error.without_url()))
}
