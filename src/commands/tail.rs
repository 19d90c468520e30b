//! `deltaline tail`

use deltaline_producer::{Config, Source};
use tokio_util::sync::CancellationToken;

use crate::arguments::Tail;
use crate::config::Tables;

pub async fn tail(arguments: Tail, tables: Tables, shutdown: CancellationToken) -> anyhow::Result<()> {
    let mut config = Config::new(arguments.collection);
    arguments.selection.configure(&mut config);
    config.format.fields = arguments.fields.rules();
    config.exit_when_idle = arguments.exit_when_idle;
    let hidden = tables.into_iter().map(|(namespace, table)| (namespace, table.redaction())).collect();
    let source = Source::connect(&arguments.source).await?;
    Ok(Box::pin(deltaline_producer::tail(source, config, arguments.existing, hidden, std::io::stdout(), shutdown))
        .await?)
}
