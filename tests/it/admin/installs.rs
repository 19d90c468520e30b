//! A binary that is installed outside the checkout works: `cargo test --test it -- --ignored installs`.

use std::process::Command;
use std::time::Duration;

use deltaline_testkit::{Process, Scratch};

use crate::rig::{PATIENCE, Pipeline, Result, Store};

/// The crates are in no registry, so the unpacked packages stand in for one. Both builds share their dependencies.
const INSTALL: &str = r#"
    "$CARGO" package --quiet --workspace --no-verify --allow-dirty --manifest-path "$CHECKOUT/Cargo.toml"
    mkdir .cargo && echo '[patch.crates-io]' >patch
    for package in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xzf "$package"; done
    for library in deltaline-*-"$VERSION"; do echo "${library%-$VERSION}.path = '$PWD/$library'" >>patch; done
    mv patch .cargo/config.toml
    "$CARGO" metadata --format-version 1 --manifest-path "deltaline-$VERSION/Cargo.toml" >/dev/null
    "$CARGO" install --quiet --locked --debug --root packages --path "deltaline-$VERSION"
    rm -r .cargo
    "$CARGO" install --quiet --locked --debug --root git --git "file://$CHECKOUT" --rev "$(git -C "$CHECKOUT" rev-parse HEAD)" deltaline
"#;

#[tokio::test]
#[ignore = "builds everything again"]
async fn from_the_packages_and_from_git() -> Result<()> {
    let (folder, mut shell) = (Scratch::new()?, Command::new("sh"));
    shell.current_dir(folder.path()).args(["-euc", INSTALL]).env("CARGO", env!("CARGO"));
    shell.env("CHECKOUT", env!("CARGO_MANIFEST_DIR")).env("VERSION", env!("CARGO_PKG_VERSION"));
    shell.env("CARGO_TARGET_DIR", folder.join("target")).env("CARGO_PROFILE_DEV_DEBUG", "0");
    Process::run(&mut shell, Duration::from_hours(1)).await?;
    for root in ["packages", "git"] {
        let (pipeline, store) = (Pipeline::new().await?, Store::sqlite()?);
        pipeline.insert(1..=3).await?;
        let mut sync = Command::new(folder.join(root).join("bin/deltaline"));
        sync.current_dir(pipeline.folder.path()).env_clear().args([
            "sync",
            "--exit-when-idle",
            "0",
            "--to",
            store.url(),
        ]);
        sync.args(["--source", pipeline.source.url(), "--collection", &pipeline.source.namespace("orders")]);
        Process::run(&mut sync, PATIENCE).await?;
        store.equals(&pipeline.orders).await?;
    }
    Ok(())
}
