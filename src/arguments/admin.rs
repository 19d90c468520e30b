//! Where a long-running command serves its health.

use std::str::FromStr;

use clap::Args;
use deltaline_admin::{Address, AddressError, Token, TokenError};
use deltaline_envelope::Secret;

/// A command that runs until it is stopped, with its admin server.
#[derive(Args)]
pub struct Service<T: Args> {
    #[command(flatten)]
    pub own: T,
    #[command(flatten)]
    pub admin: Admin,
}

#[derive(Args)]
pub struct Admin {
    /// The address of health, metrics, the status page and admin requests: HOST:PORT, off, or auto[:HOST:PORT], which takes a free port of loopback if its own is in use [default: auto:127.0.0.1:9464]
    #[arg(long, value_name = "ADDRESS", help_heading = "The admin server")]
    pub admin: Option<Listen>,
    /// The bearer token that admin requests need. Without one, they are taken only over loopback
    #[arg(long, value_name = "TOKEN", help_heading = "The admin server")]
    pub admin_token: Option<Secret>,
}

#[derive(Clone)]
pub enum Listen {
    Off,
    Exactly(Address),
    Preferably(Address),
}

impl Admin {
    pub fn listen(&self) -> Listen {
        self.admin.clone().unwrap_or_else(|| Listen::Preferably(Address::default()))
    }

    /// Parsed here, because clap would print a value that it refuses.
    pub fn token(&self) -> Result<Option<Token>, TokenError> {
        self.admin_token.as_ref().map(|token| token.expose().parse()).transpose()
    }
}

impl FromStr for Listen {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let text = text.trim().to_ascii_lowercase();
        Ok(match (text.as_str(), text.strip_prefix("auto:")) {
            ("off" | "false", _) => Self::Off,
            ("auto", _) => Self::Preferably(Address::default()),
            (_, Some(address)) => Self::Preferably(address.parse()?),
            (address, None) => Self::Exactly(address.parse()?),
        })
    }
}
