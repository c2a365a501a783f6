//! The input as numbered lines of bounded length.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The longest line or CSV record. Web servers refuse request lines a hundredth as long.
pub const LONGEST_LINE: usize = 1 << 20;
/// How much of the input is looked at to tell its format.
const HEAD: usize = 1 << 16;

type HeadAndRest = Chain<Cursor<Vec<u8>>, Box<dyn Read>>;

pub struct Lines {
    reader: BufReader<HeadAndRest>,
    terminator: u8,
    line: Vec<u8>,
    number: u64,
}

impl Lines {
    pub fn new(bytes: impl Read + 'static) -> io::Result<Self> {
        let mut text: Box<dyn Read> = Box::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes),
        );
        let mut head = Vec::new();
        text.by_ref().take(HEAD as u64).read_to_end(&mut head)?;
        // In a file with line feeds, a lone carriage return is a stray byte and ends no line.
        let terminator =
            if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        let reader = BufReader::with_capacity(HEAD, Cursor::new(head).chain(text));
        Ok(Self { reader, terminator, line: Vec::new(), number: 0 })
    }

    /// The first lines, however many have been read.
    pub fn head(&self) -> impl Iterator<Item = &[u8]> {
        let (head, _) = self.reader.get_ref().get_ref();
        head.get_ref().split(|&byte| byte == self.terminator)
    }

    /// Moves to the next line. False at the end.
    pub fn advance(&mut self) -> io::Result<bool> {
        self.line.clear();
        let mut bounded = self.reader.by_ref().take(LONGEST_LINE as u64 + 1);
        if bounded.read_until(self.terminator, &mut self.line)? == 0 {
            return Ok(false);
        }
        self.number += 1;
        self.line.pop_if(|byte| *byte == self.terminator);
        if self.line.len() > LONGEST_LINE {
            return Err(io::Error::other(format!(
                "line {} is longer than the limit of 1 MiB; give a text file with one request a line",
                self.number
            )));
        }
        self.line.pop_if(|byte| *byte == b'\r');
        Ok(true)
    }

    /// The current line, without its ending.
    pub fn text(&self) -> &[u8] {
        &self.line
    }

    /// The current line's number, from 1.
    pub fn number(&self) -> u64 {
        self.number
    }
}
