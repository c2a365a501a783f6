//! The rows of a CSV file.

use std::io::{self, Read};

use anyhow::Result;
use csv::ByteRecord;

use crate::cost;
use crate::fault::Fault;
use crate::header::{Header, bare, dialect, split};
use crate::lines::{LONGEST_LINE, Lines};
use crate::timestamp::TimeReader;
use crate::trace::{Collector, Entry};

/// The one client's name when no column holds a key.
const ALL_TRAFFIC: &[u8] = b"(all traffic)";

pub fn read(
    mut lines: Lines,
    header: &Header,
    mut times: TimeReader,
    collector: &mut Collector,
) -> Result<()> {
    while lines.advance()? && lines.number() < header.line {
        // Spreadsheets state their delimiter in a `sep=` line.
        let text = lines.text();
        if !is_blank(&split(text, header.delimiter)) && !text.starts_with(b"sep=") {
            let fault = Fault::damaged("the text", text, "is above the header; remove it");
            collector.add(lines.number(), Err(fault))?;
        }
    }

    let feed = Feed { lines, pending: Vec::new(), sent: 0, row_start: None, row_size: 0 };
    let mut reader = dialect(header.delimiter).from_reader(feed);
    let mut row = ByteRecord::new();
    while reader.read_byte_record(&mut row)? {
        let line = reader.get_mut().end_row();
        if !is_blank(&row) {
            collector.add(line, entry(&row, header, &mut times))?;
        }
    }
    Ok(())
}

fn is_blank(row: &ByteRecord) -> bool {
    row.as_slice().trim_ascii().is_empty()
}

fn entry<'a>(
    row: &'a ByteRecord,
    header: &Header,
    times: &mut TimeReader,
) -> Result<Entry<'a>, Fault> {
    check_for_swallowed_rows(row, header, times)?;
    let damaged = |advice| {
        let fields: Vec<&[u8]> = row.iter().collect();
        Fault::damaged("the row", &fields.join(&header.delimiter), advice)
    };
    if row.iter().skip(header.names.len()).any(|field| !bare(field).is_empty()) {
        return Err(damaged("has more fields than the header; quote any that holds the delimiter"));
    }
    let field = |column, advice| {
        row.get(column).map(bare).filter(|field| !field.is_empty()).ok_or_else(|| damaged(advice))
    };

    let time = times.read(field(header.time, "has no time; fill it in")?)?;
    let client = match header.key {
        Some(column) => field(column, "has no key; fill it in")?,
        None => ALL_TRAFFIC,
    };
    let cost = match header.cost {
        Some(column) => cost::read(field(column, "has no cost; fill it in")?, header.delimiter)?,
        None => 1,
    };
    Ok(Entry { time, cost, client })
}

/// A quoted field may span lines, but if one of them has a time in its place, a quote was left open.
fn check_for_swallowed_rows(
    row: &ByteRecord,
    header: &Header,
    times: &TimeReader,
) -> Result<(), Fault> {
    if !row.as_slice().contains(&b'\n') {
        return Ok(());
    }
    let mut later_lines = row.iter().flat_map(|field| field.split(|&byte| byte == b'\n').skip(1));
    let swallowed = later_lines.find(|line| {
        let time = line.split(|&byte| byte == header.delimiter).nth(header.time);
        time.is_some_and(|time| times.clone().read(bare(time)).is_ok())
    });
    swallowed.map_or(Ok(()), |line| {
        Err(Fault::fatal("an open quote takes in the row", line, "below it; close the quote"))
    })
}

/// Hands the CSV reader one line at a time, so that a row's line is known and its size is bounded.
struct Feed {
    lines: Lines,
    pending: Vec<u8>,
    sent: usize,
    row_start: Option<u64>,
    row_size: usize,
}

impl Feed {
    /// The line on which the row just read began.
    fn end_row(&mut self) -> u64 {
        self.row_size = 0;
        self.row_start.take().unwrap_or(self.lines.number())
    }
}

impl Read for Feed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.sent == self.pending.len() {
            if !self.lines.advance()? {
                return Ok(0);
            }
            let text = self.lines.text();
            if text.is_empty() && self.row_start.is_none() {
                continue;
            }
            let start = *self.row_start.get_or_insert(self.lines.number());
            if self.row_size + text.len() > LONGEST_LINE {
                return Err(io::Error::other(format!(
                    "line {start}: a quoted field runs past the limit of 1 MiB; close the quote"
                )));
            }
            self.row_size += text.len() + 1;
            self.pending.clear();
            self.pending.extend_from_slice(text);
            self.pending.push(b'\n');
            self.sent = 0;
        }
        let count = (&self.pending[self.sent..]).read(buffer)?;
        self.sent += count;
        Ok(count)
    }
}
