//! One test's MongoDB database.

use bson::{Document, Timestamp, doc};
use mongodb::{Client, Collection, Database};

use crate::services::tenancy::{Removal, unique_name};
use crate::{Error, Proxy, Result};

/// A database with a unique name, and a client on the current runtime.
#[derive(Debug)]
pub struct MongoDatabase {
    url: String,
    database: Database,
    removal: Option<Removal>,
}

pub(crate) async fn release(database: &Database) -> Result<(i32, i32)> {
    let info = database.run_command(doc! { "buildInfo": 1 }).await?;
    let number = |at: usize| info.get_array("versionArray").ok()?.get(at)?.as_i32();
    number(0).zip(number(1)).ok_or_else(|| Error::Unexpected("MongoDB did not give its version".into()))
}

impl MongoDatabase {
    pub(super) async fn new(url: &str) -> Result<Self> {
        let database = Client::with_uri_str(url).await?.database(&unique_name());
        Ok(Self { url: url.into(), database, removal: None })
    }

    pub(super) fn removed_on_drop(mut self) -> Self {
        let (url, name) = (self.url.clone(), self.name().to_owned());
        let work = async move || Ok(Client::with_uri_str(url).await?.database(&name).drop().await?);
        self.removal = Some(Removal::new(self.name(), work));
        self
    }

    /// The server's connection string.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The first `HOST:PORT` of the connection string, for [`Proxy::start`].
    pub fn address(&self) -> &str {
        let (_, hosts, _) = split_at_hosts(&self.url);
        hosts.split(',').next().unwrap_or(hosts)
    }

    /// A connection string that reaches the server only through `proxy`.
    pub fn url_through(&self, proxy: &Proxy) -> String {
        let (head, _, tail) = split_at_hosts(&self.url);
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        // Without this the driver learns the members' own addresses, and goes around the proxy.
        let mut options = vec!["directConnection=true"];
        options.extend(query.split('&').filter(|option| !option.is_empty() && !option.starts_with("directConnection")));
        format!("{head}{}/{}?{}", proxy.address(), path.trim_start_matches('/'), options.join("&"))
    }

    /// The database's name.
    pub fn name(&self) -> &str {
        self.database.name()
    }

    /// `DATABASE.COLLECTION`, as `--collection` takes it.
    pub fn namespace(&self, collection: &str) -> String {
        format!("{}.{collection}", self.name())
    }

    /// The driver's client.
    pub fn client(&self) -> &Client {
        self.database.client()
    }

    /// The driver's handle on the database.
    pub fn handle(&self) -> &Database {
        &self.database
    }

    /// The first two numbers of the server's version.
    pub async fn release(&self) -> Result<(i32, i32)> {
        release(&self.database).await
    }

    /// Creates an empty collection. On a sharded cluster it is spread over the shards by the hash of `_id`.
    pub async fn create_collection(&self, name: &str) -> Result<Collection<Document>> {
        self.database.create_collection(name).await?;
        let admin = self.client().database("admin");
        if admin.run_command(doc! { "hello": 1 }).await?.get_str("msg").is_ok_and(|msg| msg == "isdbgrid") {
            admin.run_command(doc! { "shardCollection": self.namespace(name), "key": { "_id": "hashed" } }).await?;
        }
        Ok(self.database.collection(name))
    }

    /// The cluster time of the latest write to any database.
    pub async fn cluster_time(&self) -> Result<Timestamp> {
        let reply = self.database.run_command(doc! { "ping": 1 }).await?;
        let standalone = |_| Error::Unexpected("MongoDB has no cluster time: it must be a replica set".into());
        reply.get_timestamp("operationTime").map_err(standalone)
    }
}

/// Splits a connection string into its scheme and credentials, its hosts, and the rest.
fn split_at_hosts(url: &str) -> (&str, &str, &str) {
    let authority = url.find("://").map_or(0, |at| at + 3);
    let end = url[authority..].find(['/', '?']).map_or(url.len(), |at| authority + at);
    let start = url[..end].rfind('@').map_or(authority, |at| at + 1);
    (&url[..start], &url[start..end], &url[end..])
}
