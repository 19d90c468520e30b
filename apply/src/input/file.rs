//! Reads files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use async_trait::async_trait;
use deltaline_envelope::{MAX_ENVELOPE_BYTES, Record};
use tokio::sync::mpsc;

use super::split::Splitter;
use super::{Delivery, Input, InputError};

const BUFFER_BYTES: usize = 256 << 10;

/// A line holds its envelope as a string, in which every byte may be escaped.
const MAX_RECORD_BYTES: u64 = 2 * MAX_ENVELOPE_BYTES as u64;

type Batches = mpsc::Sender<Result<Vec<Delivery>, InputError>>;

/// Files, read one after another to their ends.
pub struct FileInput(mpsc::Receiver<Result<Vec<Delivery>, InputError>>);

impl FileInput {
    /// Opens every file at once, so that a wrong name fails before anything is applied. `-` is standard input.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, InputError> {
        let mut files: Vec<(String, Box<dyn Read + Send>)> = Vec::new();
        for path in paths {
            let label = path.as_ref().display().to_string();
            files.push(match label.as_str() {
                "-" => ("standard input".into(), Box::new(io::stdin())),
                _ => {
                    let file = File::open(path).map_err(|cause| failed(&label, &cause))?;
                    (label, Box::new(file))
                }
            });
        }
        let (batches, receiver) = mpsc::channel(2);
        std::thread::spawn(move || {
            let outcome = files
                .into_iter()
                .try_for_each(|(label, file)| read(file, &batches).map_err(|cause| failed(&label, &cause)));
            if let Err(error) = outcome {
                let _ = batches.blocking_send(Err(error));
            }
        });
        Ok(Self(receiver))
    }
}

#[async_trait]
impl Input for FileInput {
    async fn next(&mut self) -> Result<Option<Vec<Delivery>>, InputError> {
        self.0.recv().await.transpose()
    }
}

fn failed(label: &str, cause: &io::Error) -> InputError {
    InputError(format!("cannot read {label}: {cause}"))
}

fn read(file: impl Read, batches: &Batches) -> io::Result<()> {
    let (mut reader, mut splitter) = (BufReader::with_capacity(BUFFER_BYTES, file), Splitter::default());
    let (mut line, mut records) = (Vec::new(), Vec::new());
    let send = |records: &mut Vec<Record>| {
        batches.blocking_send(Ok(records.drain(..).map(|record| Delivery { record, ack: None }).collect())).is_ok()
    };
    while reader.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut line)? > 0 {
        if (line.len() + splitter.open_bytes()) as u64 >= MAX_RECORD_BYTES {
            send(&mut records);
            return Err(io::Error::other(format!("a record is longer than {MAX_RECORD_BYTES} bytes")));
        }
        splitter.line(&line, &mut records);
        line.clear();
        line.shrink_to(BUFFER_BYTES);
        // The next read may wait for a pipe's writer, so what has been read goes first.
        if memchr::memchr(b'\n', reader.buffer()).is_none() && !send(&mut records) {
            return Ok(());
        }
    }
    splitter.finish(&mut records);
    send(&mut records);
    Ok(())
}
