//! Finding a CSV file's header, and with it the delimiter and the columns.

use anyhow::{Result, anyhow, bail};
use csv::{ByteRecord, ReaderBuilder, Terminator};

use crate::options::Options;
use crate::printable::printable;

/// Of those that split the header equally well, the last is taken.
const DELIMITERS: [u8; 4] = [b'|', b'\t', b';', b','];
/// What a time column is called when `--time` does not say, as [`simplify`] writes it.
const TIME_NAMES: [&str; 8] =
    ["time", "timestamp", "datetime", "date", "ts", "epoch", "timelocal", "timeiso8601"];
/// Room for a title and notes above the header.
const MOST_LINES_SEARCHED: usize = 50;
const MOST_COLUMNS_LISTED: usize = 30;

pub struct Header {
    /// From 1.
    pub line: u64,
    pub delimiter: u8,
    pub names: ByteRecord,
    pub time: usize,
    pub key: Option<usize>,
    pub cost: Option<usize>,
}

impl Header {
    /// The first of `lines` that has every column asked for.
    pub fn find<'a>(lines: impl Iterator<Item = &'a [u8]>, options: &Options) -> Result<Self> {
        // If none has, the error is about the first of the widest, the likeliest to be the header.
        let mut closest = (0, anyhow!("it holds no requests"));
        let lines = (1..).zip(lines).filter(|(_, text)| !text.trim_ascii().is_empty());
        for (line, text) in lines.take(MOST_LINES_SEARCHED) {
            let splits = DELIMITERS.map(|delimiter| (delimiter, split(text, delimiter)));
            let (delimiter, names) =
                splits.into_iter().max_by_key(|(_, names)| names.len()).unwrap_or_default();
            let width = names.iter().filter(|name| !name.trim_ascii().is_empty()).count();
            match Self::with_columns(line, delimiter, names, options) {
                Ok(header) => return Ok(header),
                Err(error) if width > closest.0 => {
                    closest = (width, error.context(format!("line {line}")));
                }
                Err(_) => {}
            }
        }
        Err(closest.1)
    }

    fn with_columns(
        line: u64,
        delimiter: u8,
        names: ByteRecord,
        options: &Options,
    ) -> Result<Self> {
        if names.as_slice().contains(&0) {
            bail!("this is not text; unpack a compressed file, or save it as CSV in UTF-8");
        }
        let named = |option, name: &Option<String>| {
            name.as_deref().map(|name| named_column(&names, option, name)).transpose()
        };
        let time = named("--time", &options.time)?.map_or_else(|| time_column(&names), Ok)?;
        let (key, cost) = (named("--key", &options.key)?, named("--cost", &options.cost)?);
        Ok(Self { line, delimiter, names, time, key, cost })
    }
}

/// The CSV dialect, for lines whose endings are already line feeds.
pub fn dialect(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(Terminator::Any(b'\n'))
        .has_headers(false)
        .flexible(true);
    builder
}

pub fn split(line: &[u8], delimiter: u8) -> ByteRecord {
    let mut reader = dialect(delimiter).from_reader(line);
    reader.byte_records().next().and_then(Result::ok).unwrap_or_default()
}

/// A field without its padding, or the quotes that padding hid from the CSV reader.
pub fn bare(field: &[u8]) -> &[u8] {
    let mut field = field.trim_ascii();
    if !field.is_ascii() {
        field = str::from_utf8(field).map_or(field, |text| text.trim().as_bytes());
    }
    match field {
        [b'"', inside @ .., b'"'] => inside,
        _ => field,
    }
}

fn named_column(names: &ByteRecord, option: &str, wanted: &str) -> Result<usize> {
    let mut found = positions(names, |name| name == wanted.as_bytes());
    let simple = simplify(wanted.as_bytes());
    if found.is_empty() && !simple.is_empty() {
        found = positions(names, |name| simplify(name) == simple);
    }
    let wanted = printable(wanted.as_bytes());
    match found[..] {
        [column] => Ok(column),
        [] => bail!("no column \"{wanted}\"; give {option} one of {}", list(names.iter())),
        [first, second, ..] => bail!(
            "{option} \"{wanted}\" could be column {} or {}; rename one of them",
            first + 1,
            second + 1
        ),
    }
}

fn time_column(names: &ByteRecord) -> Result<usize> {
    let found = positions(names, |name| TIME_NAMES.contains(&simplify(name).as_str()));
    match found[..] {
        [column] => Ok(column),
        [] => bail!(
            "neither an access log line nor a CSV header with a time column: {}; \
             for CSV, start with a header and name the column with --time",
            list(names.iter())
        ),
        _ => bail!(
            "the time could be in any of {}; choose one with --time",
            list(found.iter().map(|&column| &names[column]))
        ),
    }
}

fn positions(names: &ByteRecord, matches: impl Fn(&[u8]) -> bool) -> Vec<usize> {
    (0..names.len()).filter(|&column| matches(bare(&names[column]))).collect()
}

/// Letters and digits alone, so that `Client IP` matches `client_ip`.
fn simplify(name: &[u8]) -> String {
    String::from_utf8_lossy(name).to_lowercase().replace(|char: char| !char.is_alphanumeric(), "")
}

fn list<'a>(names: impl Iterator<Item = &'a [u8]>) -> String {
    let mut quoted = names.map(|name| format!("\"{}\"", printable(bare(name))));
    let listed = quoted.by_ref().take(MOST_COLUMNS_LISTED).collect::<Vec<_>>().join(", ");
    if quoted.next().is_some() { listed + ", …" } else { listed }
}
