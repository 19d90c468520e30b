//! Keeps a database equal to what a subscription carries, until Ctrl-C.

use deltaline_apply::{Config, Worker, input};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let input = input::open([std::env::var("INPUT")?]).await?; // pubsub://PROJECT/SUBSCRIPTION, or a file
    let sink = deltaline_sinks::connect(std::env::var("DATABASE_URL")?).await?;
    let status = Worker::new(sink, Config::default()).run_until(input, tokio::signal::ctrl_c()).await?;
    println!("applied {} changes", status.applied);
    Ok(())
}
