//! What the sink's URL says.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use deltaline_apply::sink::{SinkError, Table};
use deltaline_envelope::Secret;
use percent_encoding::percent_decode_str;
use url::Url;

use super::quote;

const FORM: &str = "write it as clickhouse+http[s]://USER:PASSWORD@HOST:PORT/DATABASE";
const NAMES: &str = "order_by, order_by.TABLE, partition_by, partition_by.TABLE, cluster, replicated, quorum, fsync, \
                     timeout and ca_file";

/// Where the server is, and who asks.
pub(super) struct Address {
    /// The scheme, host and port, which are safe to print.
    pub(super) origin: String,
    pub(super) user: String,
    pub(super) password: String,
    pub(super) ca_file: Option<PathBuf>,
}

pub(super) struct Options {
    pub(super) database: String,
    pub(super) cluster: Option<String>,
    pub(super) replicated: bool,
    /// The value of `insert_quorum`.
    pub(super) quorum: String,
    pub(super) fsync: bool,
    pub(super) timeout: Duration,
    /// `order_by` and `partition_by`, alone or with a dot and a table's full name.
    keys: BTreeMap<String, String>,
}

impl Options {
    /// One of the bookkeeping tables, in SQL.
    pub(super) fn own(&self, table: &str) -> String {
        quote::qualified(&self.database, table)
    }

    pub(super) fn database_of<'a>(&'a self, table: &'a Table) -> &'a str {
        table.schema.as_deref().unwrap_or(&self.database)
    }

    /// Tells tables apart, whether or not they name the sink's own database as their schema.
    pub(super) fn place(&self, table: &Table) -> String {
        quote::qualified(self.database_of(table), &table.name)
    }

    /// The name under which the table's entries are kept.
    pub(super) fn target(&self, table: &Table) -> String {
        if self.database_of(table) == self.database { table.name.clone() } else { table.full_name() }
    }

    /// The table's own `order_by` or `partition_by`, or else that of all tables.
    pub(super) fn key(&self, option: &str, table: &Table) -> Option<&str> {
        self.keys.get(&format!("{option}.{}", table.full_name())).or(self.keys.get(option)).map(String::as_str)
    }

    pub(super) fn on_cluster(&self) -> String {
        self.cluster.as_ref().map(|cluster| format!(" ON CLUSTER {}", quote::literal(cluster))).unwrap_or_default()
    }

    /// The clause for a table that keeps the highest `version` of each key. A replicated one takes its path and its
    /// replica's name from the server's defaults.
    pub(super) fn engine(&self, version: &str) -> String {
        format!("ENGINE = {}ReplacingMergeTree({version})", if self.replicated { "Replicated" } else { "" })
    }

    /// The table settings by which an insert that has been answered survives a loss of power.
    pub(super) fn durability(&self) -> String {
        format!("fsync_after_insert = {0}, fsync_part_directory = {0}", u8::from(self.fsync))
    }
}

pub(super) fn parse(url: &Secret) -> Result<(Address, Options), SinkError> {
    let wrong = |problem: &str| SinkError::Fatal(format!("the ClickHouse URL {problem}"));
    let text = url.expose_url().map_err(|error| SinkError::Fatal(error.to_string()))?;
    let url = Url::parse(text).map_err(|_| wrong(&format!("cannot be read; {FORM}")))?;
    let (scheme, port) = match url.scheme() {
        "clickhouse+http" => ("http", 8123),
        "clickhouse+https" => ("https", 8443),
        _ => return Err(wrong(&format!("names no protocol; {FORM}"))),
    };
    let host = url.host_str().ok_or_else(|| wrong(&format!("has no host; {FORM}")))?;
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| wrong("is not UTF-8"));
    let or_default = |text: String| if text.is_empty() { "default".into() } else { text };
    let mut address = Address {
        origin: format!("{scheme}://{host}:{}", url.port().unwrap_or(port)),
        user: or_default(decode(url.username())?),
        password: decode(url.password().unwrap_or_default())?,
        ca_file: None,
    };
    let database = or_default(decode(url.path().trim_matches('/'))?);
    let (mut cluster, mut replicated, mut quorum, mut fsync) = (None, None, None, None);
    let (mut timeout, mut keys) = (Duration::from_secs(300), BTreeMap::new());
    for (name, value) in url.query_pairs() {
        let needs = |what: &str| wrong(&format!("has an option {name} that must be {what}"));
        let flag = || value.parse::<bool>().map_err(|_| needs("true or false"));
        match (&*name, name.split('.').next()) {
            (_, Some("order_by" | "partition_by")) => _ = keys.insert(name.to_string(), value.to_string()),
            ("cluster", _) => cluster = Some(value.to_string()),
            ("replicated", _) => replicated = Some(flag()?),
            ("fsync", _) => fsync = Some(flag()?),
            ("quorum", _) if value == "auto" || value.parse::<u8>().is_ok() => quorum = Some(value.to_string()),
            ("quorum", _) => return Err(needs("auto or a number of replicas")),
            ("timeout", _) => match value.parse::<u32>() {
                Ok(seconds @ 1..) => timeout = Duration::from_secs(seconds.into()),
                _ => return Err(needs("a whole number of seconds above 0")),
            },
            ("ca_file", _) if scheme == "https" => address.ca_file = Some(value.as_ref().into()),
            ("ca_file", _) => return Err(wrong("has ca_file but no TLS; begin it with clickhouse+https")),
            // It is not named, since it could be a piece of a password.
            _ => return Err(wrong(&format!("has an unknown option; the options are {NAMES}"))),
        }
    }
    let replicated = replicated.unwrap_or(cluster.is_some());
    if !replicated && (cluster.is_some() || quorum.is_some()) {
        return Err(wrong("has cluster or quorum, which need replicated=true"));
    }
    let (quorum, fsync) = (quorum.unwrap_or("auto".into()), fsync.unwrap_or(!replicated));
    Ok((address, Options { database, cluster, replicated, quorum, fsync, timeout, keys }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_parts_decoded_and_a_cluster_is_replicated() {
        let url = "clickhouse+https://a%40b:p%2F%3F@db.test/my%20db?cluster=it's&order_by=id&order_by.a.b=n";
        let (address, options) = parse(&url.into()).unwrap();
        assert_eq!([address.origin, address.user, address.password], ["https://db.test:8443", "a@b", "p/?"]);
        assert_eq!(options.own("t"), "`my db`.`t`");
        assert_eq!(options.on_cluster(), r" ON CLUSTER 'it\x27s'");
        assert_eq!(options.engine("v"), "ENGINE = ReplicatedReplacingMergeTree(v)");
        let order_by = |name| options.key("order_by", &Table::named(name));
        assert_eq!([order_by("a.b"), order_by("a")], [Some("n"), Some("id")]);
    }

    #[test]
    fn a_wrong_url_is_refused_without_being_quoted() {
        let queries = ["hunter2", "quorum=2", "cluster=c&replicated=false", "timeout=0", "fsync=hunter2", "ca_file=x"];
        let urls = queries.map(|query| format!("clickhouse+http://u:hunter2@h/d?{query}"));
        for url in urls.into_iter().chain(["clickhouse://u:hunter2@h".into(), "clickhouse+http://u:a/hunter2@h".into()])
        {
            let Err(SinkError::Fatal(text)) = parse(&url.as_str().into()) else { panic!("{url} was accepted") };
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}
