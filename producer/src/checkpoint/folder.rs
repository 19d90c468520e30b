//! Keeps the checkpoint in a folder.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Checkpoint;
use crate::Error;

const FORMAT: u32 = 1;
const FILE: &str = "checkpoint.json";

/// A state folder that no other process can use while this value lives.
pub(crate) struct Folder {
    path: PathBuf,
    /// The system releases the lock when the process ends, however it ends.
    _lock: File,
}

#[derive(Serialize, Deserialize)]
struct Stored<C> {
    format: u32,
    /// Catches damage that still parses. It covers the values, so white space and line ends do not matter.
    checksum: String,
    checkpoint: C,
}

impl Folder {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let state = |cause| Error::State { path: path.into(), cause };
        fs::create_dir_all(path).map_err(state)?;
        let lock = File::create(path.join("lock")).map_err(state)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(state(cause)),
        }
    }

    /// Gives `None` only if no checkpoint was ever saved. A damaged one is an error, never a fresh start.
    pub(crate) fn load(&self) -> Result<Option<Checkpoint>, Error> {
        let path = self.path.join(FILE);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(|cause| Error::State { path: self.path.clone(), cause })?,
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let damaged = |problem: String| Error::DamagedCheckpoint { path: path.clone(), problem };
        let unreadable = |error: serde_json::Error| {
            damaged(format!("unreadable at line {}, column {}", error.line(), error.column()))
        };

        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let Versioned { format } = serde_json::from_slice(bytes).map_err(unreadable)?;
        if format > FORMAT {
            return Err(Error::NewerCheckpoint { path, format });
        }
        let stored: Stored<Checkpoint> = serde_json::from_slice(bytes).map_err(unreadable)?;
        if stored.checksum != checksum(&stored.checkpoint) {
            return Err(damaged("its checksum does not match".into()));
        }
        Ok(Some(stored.checkpoint))
    }

    /// Replaces the checkpoint atomically and durably. It blocks.
    pub(crate) fn save(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let write = || {
            let draft = self.path.join("checkpoint.next");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec(&Stored {
                format: FORMAT,
                checksum: checksum(checkpoint),
                checkpoint,
            })?)?;
            file.sync_all()?;
            fs::rename(draft, self.path.join(FILE))?;
            File::open(&self.path)?.sync_all()
        };
        write().map_err(|cause| Error::State { path: self.path.clone(), cause })
    }
}

fn checksum(checkpoint: &Checkpoint) -> String {
    let json = serde_json::to_vec(checkpoint).expect("a checkpoint has only text and numbers");
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&json))
}
