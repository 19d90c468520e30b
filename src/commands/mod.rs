//! One file for each command, and what several of them wire up alike.

mod apply;
mod produce;
mod setup;
mod sync;

use std::path::Path;

use anyhow::bail;
use deltaline_envelope::{PubSubName, Secret};

pub use apply::apply;
pub use produce::produce;
pub use setup::setup;
pub use sync::sync;

/// An output or an input.
enum Place<'a> {
    PubSub(PubSubName),
    /// `-` stands for standard output or input.
    File(&'a Path),
}

impl<'a> Place<'a> {
    /// A mistyped URL must not become the name of a file, least of all with a password in it.
    fn parse(flag: &str, text: &'a Secret) -> anyhow::Result<Self> {
        match text.scheme().as_deref() {
            Some("pubsub") => Ok(Self::PubSub(text.expose().parse()?)),
            scheme if is_url(text) || scheme == Some("sqlite") => {
                bail!("{flag} takes pubsub://PROJECT/NAME, a file or -, and was given a URL of another kind")
            }
            _ => Ok(Self::File(text.expose().as_ref())),
        }
    }
}

fn is_url(text: &Secret) -> bool {
    text.expose().contains(":/")
}
