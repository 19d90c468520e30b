//! Credentials, TLS and deadlines.

use base64::prelude::{BASE64_STANDARD, Engine};
use deltaline_apply::sink::SinkError;
use deltaline_sinks::connect;
use tokio_util::sync::CancellationToken;

use super::front::{Conduct, Front, certificate};
use super::{create, fatal, opened, read, row, store};
use crate::rig::{Result, closed_port};

#[tokio::test]
async fn credentials_go_into_the_header_of_every_request_and_into_no_error() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::start(&api).await?;
    for (url, header) in [
        (front.url.replace("//", "//me:hunter2%2F+&=@"), format!("Basic {}", BASE64_STANDARD.encode("me:hunter2/+&="))),
        (format!("{}&api_key=hunter2+/==", front.url), "ApiKey hunter2+/==".into()),
        (format!("{}&api_key=id:hunter2", front.url), format!("ApiKey {}", BASE64_STANDARD.encode("id:hunter2"))),
    ] {
        front.behave(|_| Conduct::Pass);
        opened(&url).await?;
        let seen = front.seen(|_| true);
        assert!(seen.len() > 3, "{seen:?}");
        assert!(seen.iter().all(|it| it.authorization.as_ref() == Some(&header) && !it.path.contains("hunter2")));

        front.behave(|_| Conduct::Fail(401, "security_exception"));
        assert!(!fatal(connect(url).await, "check USER:PASSWORD or api_key").contains("hunter2"));
    }
    let away = connect(format!("elasticsearch+http://me:hunter2@{}", closed_port())).await.err();
    assert!(matches!(&away, Some(SinkError::Unavailable(text)) if !text.contains("hunter2")), "{away:?}");
    Ok(())
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_when_it_is_named() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::with_tls(&api).await?;
    let trusting = |name| format!("{}&api_key=key&ca_file={}", front.url, certificate(name).display());
    for url in [front.url.clone(), trusting("other-ca.pem")] {
        let error = connect(url).await.err().map(|error| error.to_string()).unwrap_or_default();
        assert!(error.contains("UnknownIssuer"), "{error}");
    }
    fatal(connect(trusting("README.md")).await, "holds no certificate");
    assert!(front.seen(|_| true).is_empty());

    let ((sink, table), rows) = (opened(&trusting("ca.pem")).await?, [row("1", 1, Some(r#"{"_id":1}"#))]);
    create(&*sink, &table, &rows).await?;
    assert_eq!(read(&*sink, &table, &rows).await?, rows);
    assert!(front.seen(|request| request.authorization.as_deref() != Some("ApiKey key")).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_silent_server_is_given_up_at_the_timeout() -> Result<()> {
    let (_store, api) = store().await?;
    let front = Front::start(&api).await?;
    front.behave(|_| Conduct::Hold(CancellationToken::new()));
    let outcome = connect(format!("{}&timeout=0.2", front.url)).await.err();
    assert!(matches!(&outcome, Some(SinkError::Unavailable(text)) if text.contains("timed out")), "{outcome:?}");
    Ok(())
}
