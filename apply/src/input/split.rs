//! Finds the records in a file: one on each line, or spread over lines as people paste them.

use deltaline_envelope::Record;

/// Takes lines, and gives the records that they complete.
#[derive(Default)]
pub(super) struct Splitter {
    /// The lines of an object that is not closed yet.
    open: Vec<u8>,
    depth: usize,
}

impl Splitter {
    pub(super) fn open_bytes(&self) -> usize {
        self.open.len()
    }

    pub(super) fn line(&mut self, line: &[u8], records: &mut Vec<Record>) {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_end();
        // An object that has a line to itself is never inside another, so a torn one does not swallow its neighbours.
        if text.starts_with(b"{\"") && text.ends_with(b"}") {
            if let Some(record) = Record::from_line(text) {
                self.finish(records);
                return records.push(record);
            } else if serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok() {
                self.finish(records);
                return records.push(Record::from_pasted(text));
            }
        }
        self.scan(text, records);
    }

    /// Ends what is still open. It goes on as a bare message, which becomes a dead letter.
    pub(super) fn finish(&mut self, records: &mut Vec<Record>) {
        if !self.open.is_empty() {
            records.push(Record::from_pasted(std::mem::take(&mut self.open).trim_ascii()));
        }
        self.depth = 0;
    }

    fn scan(&mut self, text: &[u8], records: &mut Vec<Record>) {
        let (mut in_string, mut escaped) = (false, false);
        for (at, &byte) in text.iter().enumerate() {
            match byte {
                // Between objects, the brackets and commas of a list mean nothing.
                b'[' | b']' | b',' | b' ' | b'\t' | b'\r' if self.depth == 0 => continue,
                _ if self.depth == 0 && byte != b'{' => {
                    self.open.extend_from_slice(&text[at..]);
                    return self.finish(records);
                }
                _ if in_string => (in_string, escaped) = (escaped || byte != b'"', !escaped && byte == b'\\'),
                b'"' => in_string = true,
                b'{' => self.depth += 1,
                b'}' => self.depth -= 1,
                _ => {}
            }
            self.open.push(byte);
            if self.depth == 0 {
                self.finish(records);
            }
        }
        // No JSON string goes on past the end of its line.
        if in_string {
            self.finish(records);
        } else if self.depth > 0 {
            self.open.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(file: &str, values: &[&str]) {
        let (mut splitter, mut records) = (Splitter::default(), Vec::new());
        file.split_inclusive('\n').for_each(|line| splitter.line(line.as_bytes(), &mut records));
        splitter.finish(&mut records);
        assert_eq!(
            records.iter().map(|record| std::str::from_utf8(&record.value).unwrap()).collect::<Vec<_>>(),
            values
        );
    }

    #[test]
    fn reads_lines_however_they_were_saved() {
        check(
            "\u{feff}{\"destination\":null,\"value\":\"a\"}\r\n\r\n {\"key\":null,\"value\":{\"b\":1}}",
            &["a", "{\"b\":1}"],
        );
    }

    #[test]
    fn reads_objects_that_span_lines_or_stand_in_a_list() {
        check(
            "[\n  {\n    \"a\": \"}\\\"\"\n  },\n  {\"b\": {}}\n]\n",
            &["{\n    \"a\": \"}\\\"\"\n  }", "{\"b\": {}}"],
        );
    }

    #[test]
    fn a_bad_line_takes_no_other_with_it() {
        check(
            "{\"a\":\"tor\n{\"a\":1,\n{\"b\":2}\nplain text\n{\"c\":3}",
            &["{\"a\":\"tor", "{\"a\":1,", "{\"b\":2}", "plain text", "{\"c\":3}"],
        );
    }
}
