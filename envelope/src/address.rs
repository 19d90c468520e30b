//! Where messages go and come from: Pub/Sub's topics and subscriptions, and files.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::{Namespace, Secret};

/// An address that cannot be used. It never repeats a URL, which may hold a password.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    /// Not `pubsub://PROJECT/NAME`.
    #[error("a topic or a subscription is written pubsub://PROJECT/NAME")]
    Shape,
    /// A name that Pub/Sub does not allow.
    #[error(
        "Pub/Sub does not allow the name {0:?}: it takes 3 to 255 letters, digits and -_.~+%, starting with a letter \
         and not with \"goog\""
    )]
    Name(String),
    /// A URL that is not Pub/Sub's, where a file could also stand.
    #[error("it takes pubsub://PROJECT/NAME, a file or -, and was given a URL of another kind")]
    OtherUrl,
    /// A URL whose password would be misread.
    #[error("the URL has an @ after its host; write / ? # @ in a password as %2F %3F %23 %40")]
    Unescaped,
}

/// An output or an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A topic or a subscription.
    PubSub(PubSubName),
    /// A file. `-` stands for standard output or input.
    File(PathBuf),
}

impl Place {
    /// A mistyped URL must not become the name of a file, least of all with a password in it.
    pub fn parse(text: &Secret) -> Result<Self, AddressError> {
        match text.scheme().as_deref() {
            Some("pubsub") => text.expose().parse().map(Self::PubSub),
            scheme if text.expose().contains(":/") || scheme == Some("sqlite") => Err(AddressError::OtherUrl),
            _ => Ok(Self::File(text.expose().into())),
        }
    }
}

/// Which Pub/Sub service to call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// Google's, with application default credentials.
    Google,
    /// An emulator at this `HOST:PORT`, in plain text. No credentials are looked for.
    Emulator(String),
}

impl Endpoint {
    /// The emulator that `PUBSUB_EMULATOR_HOST` names, or else Google's service.
    pub fn from_env() -> Self {
        match std::env::var("PUBSUB_EMULATOR_HOST") {
            Ok(host) if !host.trim().is_empty() => Self::Emulator(host.trim().trim_start_matches("http://").into()),
            _ => Self::Google,
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Google => f.write_str("Pub/Sub"),
            Self::Emulator(host) => write!(f, "the Pub/Sub emulator at {host} (PUBSUB_EMULATOR_HOST)"),
        }
    }
}

/// A topic or a subscription, written `pubsub://PROJECT/NAME`. The name may hold `{db}` and `{collection}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PubSubName {
    project: String,
    name: String,
}

impl PubSubName {
    /// Whether the name differs from one collection to the next.
    pub fn is_template(&self) -> bool {
        self.name.contains('{')
    }

    /// The name with its placeholders filled in.
    pub fn for_collection(&self, namespace: &Namespace) -> Result<Self, AddressError> {
        let name = fill(&self.name, namespace.db(), namespace.collection());
        if !is_allowed(&name) {
            return Err(AddressError::Name(name));
        }
        Ok(Self { project: self.project.clone(), name })
    }

    /// The resource name of the topic.
    pub fn topic_path(&self) -> String {
        format!("projects/{}/topics/{}", self.project, self.name)
    }

    /// The resource name of the subscription.
    pub fn subscription_path(&self) -> String {
        format!("projects/{}/subscriptions/{}", self.project, self.name)
    }
}

fn fill(template: &str, db: &str, collection: &str) -> String {
    template.replace("{db}", db).replace("{collection}", collection)
}

fn is_allowed(name: &str) -> bool {
    (3..=255).contains(&name.len())
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !name.starts_with("goog")
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+%".contains(c))
}

impl FromStr for PubSubName {
    type Err = AddressError;

    fn from_str(url: &str) -> Result<Self, AddressError> {
        let (scheme, rest) = url.split_once("://").ok_or(AddressError::Shape)?;
        let (project, name) = rest.split_once('/').ok_or(AddressError::Shape)?;
        let is_project =
            !project.is_empty() && project.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c));
        if !scheme.eq_ignore_ascii_case("pubsub") || !is_project || name.contains(['/', '@']) {
            return Err(AddressError::Shape);
        }
        if !is_allowed(&fill(name, "any", "any")) {
            return Err(AddressError::Name(name.into()));
        }
        Ok(Self { project: project.into(), name: name.into() })
    }
}

impl fmt::Display for PubSubName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pubsub://{}/{}", self.project, self.name)
    }
}
