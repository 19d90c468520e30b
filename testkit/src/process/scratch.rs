//! Temporary folders.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::watchdog::Watchdog;
use crate::{Error, Result};

/// A server that is being killed at the same moment may still add a file, hence the retries.
const REMOVE: &str = r#"for _ in 1 2 3 4 5; do rm -rf -- "$1" && break; sleep 1; done"#;

/// A temporary folder that is removed on drop, or when this process ends in any way.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    /// Creates an empty folder.
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("deltaline-").map_err(Error::io("create a temporary folder"))?;
        let watchdog = Watchdog::arm(REMOVE, folder.path())?;
        Ok(Self { folder, _watchdog: watchdog })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A path inside the folder.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// Writes a file inside the folder, and returns its path.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.join(name);
        std::fs::write(&path, contents).map_err(Error::io(format!("write {}", path.display())))?;
        Ok(path)
    }
}
