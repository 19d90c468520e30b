//! Reads the sink's URL. No error repeats any part of it.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::SinkError;
use deltaline_envelope::Secret;
use elasticsearch::http::headers::HeaderValue;
use elasticsearch::http::transport::CloudId;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct Address {
    /// Without credentials and options, and with a slash at its end.
    pub(super) url: Url,
    pub(super) authorization: Option<HeaderValue>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) prefix: String,
    pub(super) timeout: Duration,
}

fn invalid(problem: &str) -> SinkError {
    SinkError::Fatal(format!("the Elasticsearch URL {problem}"))
}

impl Address {
    pub(super) fn parse(secret: &Secret) -> Result<Self, SinkError> {
        let text = secret.expose_url().map_err(|error| SinkError::Fatal(error.to_string()))?;
        let given = text.split_once('+').and_then(|(_, rest)| Url::parse(rest).ok());
        let given = given.filter(|url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none());
        let given =
            given.ok_or_else(|| invalid("is malformed; write elasticsearch+https://USER:PASSWORD@HOST:PORT"))?;

        let mut url = given.clone();
        let _ = (url.set_username(""), url.set_password(None));
        url.set_query(None);
        url.set_path(&format!("{}/", given.path().trim_end_matches('/')));
        let mut address = Self { url, authorization: None, ca_file: None, prefix: String::new(), timeout: TIMEOUT };
        if !given.username().is_empty() || given.password().is_some() {
            let pair = format!("{}:{}", decode(given.username()), decode(given.password().unwrap_or_default()));
            address.authorize("Basic", &BASE64_STANDARD.encode(pair))?;
        }
        for option in given.query().unwrap_or_default().split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            address.set(name, decode(value))?;
        }
        if address.ca_file.is_some() && address.url.scheme() != "https" {
            return Err(invalid("has `ca_file` but no TLS; begin it with elasticsearch+https://"));
        }
        Ok(address)
    }

    fn set(&mut self, option: &str, value: String) -> Result<(), SinkError> {
        match option {
            "api_key" if value.contains(':') => self.authorize("ApiKey", &BASE64_STANDARD.encode(value))?,
            "api_key" => self.authorize("ApiKey", &value)?,
            "ca_file" => self.ca_file = Some(value.into()),
            "cloud_id" if self.url.as_str() != "https://cloud/" => {
                return Err(invalid("has both a host and a cloud id; write elasticsearch+https://cloud?cloud_id=…"));
            }
            "cloud_id" => {
                let malformed = |_| invalid("has a malformed cloud id; copy it whole from the deployment's page");
                self.url = CloudId::parse(&value).map_err(malformed)?.url;
            }
            "prefix" => self.prefix = value,
            "timeout" => {
                let timeout = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let timeout = timeout.filter(|timeout| !timeout.is_zero());
                self.timeout = timeout.ok_or_else(|| invalid("needs a positive number of seconds for `timeout`"))?;
            }
            _ => {
                return Err(invalid(
                    "has an unknown option; the options are api_key, ca_file, cloud_id, prefix and timeout",
                ));
            }
        }
        Ok(())
    }

    fn authorize(&mut self, scheme: &str, token: &str) -> Result<(), SinkError> {
        let header = HeaderValue::from_str(&format!("{scheme} {token}")).ok().filter(|_| !token.is_empty());
        let mut header = header.ok_or_else(|| invalid("has an API key that is empty or holds control characters"))?;
        header.set_sensitive(true);
        match self.authorization.replace(header) {
            None => Ok(()),
            Some(_) => Err(invalid("has two sets of credentials; give either USER:PASSWORD or api_key")),
        }
    }
}

/// Undoes percent-encoding. A plus stays a plus, since API keys and cloud ids are base64.
fn decode(text: &str) -> String {
    let field = text.replace('+', "%2B").replace('&', "%26").replace('=', "%3D");
    url::form_urlencoded::parse(field.as_bytes()).map(|(decoded, _)| decoded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_id_gives_the_host_and_its_port() {
        let id = BASE64_STANDARD.encode("region.example.com:9243$search$kibana");
        let address = Address::parse(&format!("elasticsearch+https://u:p@cloud?cloud_id=name:{id}").into()).unwrap();
        assert_eq!(address.url.as_str(), "https://search.region.example.com:9243/");
        assert_eq!(address.authorization.unwrap(), "Basic dTpw");
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for (rest, problem) in [
            ("https://u:hunter2@host?api_key=hunter2", "two sets"),
            ("https://host?hunter2", "unknown option"),
            ("https://host?cloud_id=hunter2", "both a host"),
            ("https://cloud?cloud_id=name:hunter2!", "malformed cloud id"),
            ("https://host?api_key=hunter2%0A", "control characters"),
            ("https://host?timeout=0", "positive"),
            ("http://host?ca_file=hunter2", "no TLS"),
            ("https://u:hunter2@host:port", "malformed"),
        ] {
            let error = Address::parse(&format!("elasticsearch+{rest}").into()).err().unwrap().to_string();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
        }
    }
}
