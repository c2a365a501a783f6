//! Shows what each algorithm would have done to your own traffic:
//! `cargo run --release --example replay -- access.log --limit 10/min`.
//!
//! The manual is `docs/replay.md`.

mod access_log;
mod cost;
mod fault;
mod header;
mod input;
mod lines;
mod options;
mod plot;
mod printable;
mod progress;
mod report;
mod simulate;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
mod timestamp;
mod trace;

use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use rayon::prelude::*;

use crate::input::Input;
use crate::options::Options;
use crate::printable::printable;
use crate::timeline::Timeline;

fn main() -> ExitCode {
    match run(&Options::parse(), &mut io::stdout(), &mut io::stderr()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options, out: &mut impl Write, warnings: &mut impl Write) -> Result<()> {
    let algorithms = options.algorithms()?;
    let input = Input::open(options.file.as_deref())?;
    if let Some(path) = &options.plot {
        input.check_plot_path(path)?;
    }
    let name = input.name.clone();
    let trace = input.read(options).context(name.clone())?;
    // The count is in the report too, so a warning that cannot be written is no reason to stop.
    let _ = write!(warnings, "{}", trace.skipped);

    let timeline = options.plot.as_ref().map(|_| Timeline::new(&trace.requests));
    let progress = progress::replaying(algorithms.len() * trace.requests.len());
    let replay = |algorithm| {
        let (summary, admitted) = simulate::replay(algorithm, &trace, options.top, &progress);
        let panel = timeline.as_ref().map(|timeline| timeline.panel(&summary, &admitted));
        (summary, panel)
    };
    let (summaries, panels): (Vec<_>, Vec<_>) = algorithms.into_par_iter().map(replay).unzip();
    progress.finish_and_clear();

    if let Some((path, timeline)) = options.plot.as_ref().zip(timeline) {
        let panels = panels.into_iter().flatten().collect();
        let svg = timeline.into_plot(panels, &name, options).to_svg()?;
        fs::write(path, svg).with_context(|| {
            format!("cannot write {}", printable(path.as_os_str().as_encoded_bytes()))
        })?;
    }
    let report = if options.json {
        report::json(options, &trace, &summaries)
    } else {
        report::text(options, &trace, &summaries)
    };
    match out.write_all(report.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}
