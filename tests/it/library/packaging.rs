//! What a service gets by depending on the library.

use std::process::Command;

use deltaline_testkit::Process;

use crate::rig::{PATIENCE, Result};

#[test]
fn the_manual_begins_with_the_quickstart() {
    let (_, code) = include_str!("../../../examples/quickstart.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../../README.md").contains(code));
    let first_block = include_str!("../../../docs/library.md").split("```").nth(1);
    assert_eq!(first_block, Some(format!("rust\n{code}").as_str()));
}

#[tokio::test]
async fn no_driver_comes_unasked() -> Result<()> {
    const DRIVERS: [&str; 4] = ["libsqlite3-sys", "mongodb", "sqlx-mysql", "sqlx-postgres"];
    for (package, features, expected) in [
        ("deltaline-apply", "", None),
        ("deltaline-sinks", "", None),
        ("deltaline-sinks", "postgres", Some("sqlx-postgres")),
        ("deltaline-sinks", "sqlite", Some("libsqlite3-sys")),
    ] {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["tree", "--frozen", "--edges=no-dev", "--prefix=none"]);
        let tree = Process::run(cargo.args(["--package", package, "--features", features]), PATIENCE).await?.stdout;
        let is_listed = |name: &&str| tree.lines().any(|line| line.split(' ').next() == Some(name));
        let drivers: Vec<_> = DRIVERS.into_iter().filter(is_listed).collect();
        assert_eq!(drivers, expected.as_slice(), "{package} with {features:?}");
    }
    Ok(())
}
