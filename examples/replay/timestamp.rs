//! Times, as nanoseconds since the Unix epoch.

use clap::ValueEnum;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::Offset;

use crate::fault::Fault;
use crate::printable::printable;

/// Spellings other than ISO 8601 that have only one reading.
const PATTERNS: [&str; 8] = [
    "%d/%b/%Y:%H:%M:%S%.f %z",
    "%d/%b/%Y:%H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f %z",
    "%Y-%m-%d %H:%M:%S%.f %:z",
    "%Y-%m-%d %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%d %b %Y %H:%M:%S%.f",
    "%b %d, %Y %H:%M:%S%.f",
];

/// The value is the number of decimal places from the unit down to a nanosecond.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Unit {
    S = 9,
    Ms = 6,
    Us = 3,
    Ns = 0,
}

/// A date and time of day, with its offset from UTC if it states one.
type Written = (DateTime, Option<Offset>);

#[derive(Clone)]
pub struct TimeReader {
    pattern: Option<String>,
    unit: Option<Unit>,
    /// Beside a time with an offset other than UTC's, one with none cannot be taken for UTC.
    seen_local: bool,
    seen_zoneless: bool,
    /// Neighbouring lines of a busy log share their time.
    last_text: Vec<u8>,
    last_time: Option<u64>,
}

impl TimeReader {
    pub fn new(pattern: Option<String>, unit: Option<Unit>) -> Self {
        Self {
            pattern,
            unit,
            seen_local: false,
            seen_zoneless: false,
            last_text: Vec::new(),
            last_time: None,
        }
    }

    pub fn read(&mut self, field: &[u8]) -> Result<u64, Fault> {
        if let Some(time) = self.last_time.filter(|_| field == self.last_text) {
            return Ok(time);
        }
        let text = str::from_utf8(field).map_err(|_| unreadable(field))?;
        let nanos = match Number::split(text).filter(|_| self.pattern.is_none()) {
            Some(number) => number.nanos(self.unit)?,
            None => self.calendar_nanos(text)?,
        };
        // The library's time runs from 0 to 2^63 ns.
        let time = i64::try_from(nanos).and_then(u64::try_from).map_err(|_| {
            let advice = "is outside the years 1970 to 2262; correct it, or remove the line";
            Fault::fatal("the time", field, advice)
        })?;
        field.clone_into(&mut self.last_text);
        self.last_time = Some(time);
        Ok(time)
    }

    fn calendar_nanos(&mut self, text: &str) -> Result<i128, Fault> {
        let (civil, offset) = match &self.pattern {
            Some(pattern) => by_pattern(pattern, text).map_err(|error| {
                let error = printable(error.to_string().as_bytes());
                let advice = format!("does not fit --time-format ({error}); correct either");
                Fault::damaged("the time", text.as_bytes(), &advice)
            })?,
            None => by_any_spelling(text)?,
        };
        self.seen_local |= offset.is_some_and(|offset| offset != Offset::UTC);
        self.seen_zoneless |= offset.is_none();
        if self.seen_local && self.seen_zoneless {
            let advice = "mixes times with and without an offset from UTC; give each its offset";
            return Err(Fault::fatal("the time", text.as_bytes(), advice));
        }
        let since_epoch = civil.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Ok((since_epoch - offset.unwrap_or(Offset::UTC).duration_since(Offset::UTC)).as_nanos())
    }
}

fn by_pattern(pattern: &str, text: &str) -> Result<Written, jiff::Error> {
    let parsed = strtime::parse(pattern, text)?;
    match parsed.timestamp() {
        Some(instant) => Ok((Offset::UTC.to_datetime(instant), Some(Offset::UTC))),
        None => Ok((parsed.to_datetime()?, parsed.offset())),
    }
}

fn by_any_spelling(original: &str) -> Result<Written, Fault> {
    let ambiguous = |advice| Err(Fault::fatal("the time", original.as_bytes(), advice));
    let (text, named_offset) = match original.strip_suffix(" UTC") {
        Some(text) => (text, Some(Offset::UTC)),
        None => (original, None),
    };
    // The test for a slash spares every line of a log a failed parse.
    if !text.contains('/')
        && let Ok(pieces) = Pieces::parse(text)
        && (pieces.offset().is_some() || pieces.time_zone_annotation().is_none())
    {
        let Some(time) = pieces.time() else {
            return ambiguous("is only a date; put the date and the time of day in one column");
        };
        return Ok((pieces.date().to_datetime(time), pieces.to_numeric_offset().or(named_offset)));
    }
    if starts_with_day_or_month(text) {
        return ambiguous(
            "could start with the day or the month; say which, as in \
             --time-format '%d/%m/%Y %H:%M:%S' or '%m/%d/%Y %H:%M:%S'",
        );
    }
    PATTERNS
        .iter()
        .find_map(|pattern| by_pattern(pattern, text).ok())
        .map(|(civil, offset)| (civil, offset.or(named_offset)))
        .or_else(|| {
            rfc2822::parse(original).ok().map(|time| (time.datetime(), Some(time.offset())))
        })
        .ok_or_else(|| unreadable(original.as_bytes()))
}

/// `01/02/2024 ...`, `1.2.24 ...` and the like.
fn starts_with_day_or_month(text: &str) -> bool {
    let mut parts = text.splitn(3, ['/', '.', '-']);
    let is_small = |part: &str| part.len() <= 2 && part.parse::<u8>().is_ok();
    parts.next().is_some_and(is_small) && parts.next().is_some_and(is_small) && parts.count() == 1
}

fn unreadable(field: &[u8]) -> Fault {
    let advice = "cannot be read; write it as 2025-01-29T12:00:00Z or an epoch time, or give \
                  --time-format";
    Fault::damaged("the time", field, advice)
}

/// A decimal number, kept as digits because a float would lose nanoseconds.
struct Number<'a> {
    text: &'a str,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Number<'a> {
    fn split(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) =
            unsigned.split_at(unsigned.bytes().take_while(u8::is_ascii_digit).count());
        let fraction = if rest.is_empty() { rest } else { rest.strip_prefix(['.', ','])? };
        let is_number = !whole.is_empty() && fraction.bytes().all(|digit| digit.is_ascii_digit());
        is_number.then_some(Self { text, whole, fraction })
    }

    fn nanos(&self, unit: Option<Unit>) -> Result<i128, Fault> {
        let ambiguous = |advice| Err(Fault::fatal("the time", self.text.as_bytes(), advice));
        let is_negative = self.text.starts_with('-');
        // Since 2001, epoch times in each unit have had a length of their own.
        let places = match (unit, self.whole.len()) {
            (Some(unit), _) => unit,
            (None, 10) => Unit::S,
            (None, 13) => Unit::Ms,
            (None, 16) => Unit::Us,
            (None, 19..) => Unit::Ns,
            (None, _) if is_negative => Unit::S,
            (None, _) => {
                return ambiguous(
                    "is no epoch time from 2001 to 2262, so its unit is unclear; \
                     give --time-unit s, ms, us or ns",
                );
            }
        } as usize;
        if self.whole.len() <= 3 && self.fraction.len() == 3 && self.text.contains(',') {
            return ambiguous("could have a decimal or a thousands comma; write a decimal point");
        }
        let fraction = self.fraction.bytes().chain(std::iter::repeat(b'0')).take(places);
        let nanos = self.whole.bytes().chain(fraction).fold(0_u64, |sum, digit| {
            sum.saturating_mul(10).saturating_add(u64::from(digit - b'0'))
        });
        Ok(if is_negative { -i128::from(nanos) } else { nanos.into() })
    }
}
