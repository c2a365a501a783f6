//! Apache and nginx access logs: `client identity user [time] "request" ...`.

use std::net::IpAddr;

use anyhow::Result;

use crate::fault::Fault;
use crate::lines::Lines;
use crate::timestamp::TimeReader;
use crate::trace::{Collector, Entry};

pub fn is_log_line(line: &[u8]) -> bool {
    client_and_time(line).is_some()
}

pub fn read(mut lines: Lines, mut times: TimeReader, collector: &mut Collector) -> Result<()> {
    while lines.advance()? {
        let line = lines.text().trim_ascii();
        if line.is_empty() {
            continue;
        }
        let entry = match client_and_time(line) {
            Some((client, time)) => times.read(time).map(|time| Entry { time, cost: 1, client }),
            None => Err(Fault::damaged(
                "the text",
                line,
                "is no log line; it should start CLIENT - - [TIME] \"REQUEST\"",
            )),
        };
        collector.add(lines.number(), entry)?;
    }
    Ok(())
}

/// Nothing after the request's opening quote is read, so no stray byte there can matter.
fn client_and_time(line: &[u8]) -> Option<(&[u8], &[u8])> {
    // A client picks its user name and can put brackets in it, but servers escape its quotes.
    let close = memchr::memchr_iter(b']', line).find(|&at| match &line[at + 1..] {
        [b' ' | b'\t', rest @ ..] => {
            let rest = rest.trim_ascii_start();
            // Apache writes an empty user name as "", and the time follows it.
            rest.starts_with(b"\"") && !rest.starts_with(b"\"\" [")
        }
        _ => false,
    })?;
    let open = memchr::memrchr(b'[', &line[..close])?;
    Some((client(&line[..open])?, &line[open + 1..close]))
}

/// The first field, unless a virtual host or a syslog prefix stands before the address.
fn client(before_time: &[u8]) -> Option<&[u8]> {
    let mut fields = before_time.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let (_user, _identity) = (fields.next_back()?, fields.next_back()?);
    // A list of forwarded addresses starts with the client's.
    let mut fields = fields.map(|field| field.strip_suffix(b",").unwrap_or(field));
    let first = fields.next()?;
    let client = match fields.clone().find(|field| is_address(field)) {
        Some(later) if !is_address(first) => later,
        _ => first,
    };
    // As in the library's keys, an IPv4-mapped address is the same client as its IPv4 form.
    Some(client.strip_prefix(b"::ffff:").filter(|rest| is_address(rest)).unwrap_or(client))
}

fn is_address(field: &[u8]) -> bool {
    str::from_utf8(field).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
}
